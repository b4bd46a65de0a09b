//! `doctor`'s findings, in the shape of their JSON.

use serde::Serialize;

use super::summary::SCHEMA;
use crate::model::{Check, Device, DeviceId, DeviceKind, Examination, NvmeFacts};

#[derive(Serialize)]
pub struct DoctorReport<'a> {
    pub schema: u32,
    pub host: &'a str,
    pub kernel: &'a str,
    pub checks: &'a [Check],
    pub mounts: Vec<MountStack<'a>>,
    /// The NVMe namespaces that no mount uses.
    pub unmounted: Vec<Stack<'a>>,
}

#[derive(Serialize)]
pub struct MountStack<'a> {
    pub path: &'a str,
    pub filesystem: &'a str,
    pub source: &'a str,
    pub device: Option<Stack<'a>>,
}

/// A device and all that is below it.
#[derive(Serialize)]
pub struct Stack<'a> {
    #[serde(skip)]
    pub device: &'a Device,
    pub name: &'a str,
    pub kind: DeviceKind,
    pub transport: &'a Option<String>,
    pub model: &'a Option<String>,
    pub nvme: &'a Option<NvmeFacts>,
    pub lower: Vec<Stack<'a>>,
}

impl<'a> Stack<'a> {
    fn new(node: &'a Examination, id: DeviceId) -> Option<Self> {
        let device = node.devices.get(&id)?;
        let Device { name, kind, transport, model, nvme, lower, .. } = device;
        let lower = lower.iter().filter_map(|id| Self::new(node, *id)).collect();
        Some(Self { device, name, kind: *kind, transport, model, nvme, lower })
    }

    fn has(&self, name: &str) -> bool {
        self.name == name || self.lower.iter().any(|lower| lower.has(name))
    }
}

pub fn doctor_report(node: &Examination) -> DoctorReport<'_> {
    let mounts = node.mounts.iter().map(|mount| MountStack {
        path: &mount.path,
        filesystem: &mount.filesystem,
        source: &mount.source,
        device: mount.device.and_then(|id| Stack::new(node, id)),
    });
    let mounts: Vec<MountStack> = mounts.collect();
    let is_namespace = |device: &Device| device.nvme.is_some() && device.kind != DeviceKind::Path;
    let namespaces = node.devices.iter().filter(|(_, device)| is_namespace(device));
    let mut unmounted = Vec::from_iter(namespaces.filter_map(|(id, _)| Stack::new(node, *id)));
    for mounted in mounts.iter().filter_map(|mount| mount.device.as_ref()) {
        unmounted.retain(|namespace| !mounted.has(namespace.name));
    }
    let Examination { host, kernel, checks, .. } = node;
    DoctorReport { schema: SCHEMA, host, kernel, checks, mounts, unmounted }
}
