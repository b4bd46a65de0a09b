//! What `doctor` prints.

use std::io::{self, Write};

use serde::Serialize;

use super::{fabric, units::printable};
use crate::model::{Check, CheckStatus, Device, DeviceId, DeviceKind, Examination, NvmeFacts};

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    host: &'a str,
    kernel: &'a str,
    checks: &'a [Check],
    mounts: Vec<MountRow<'a>>,
    /// The NVMe namespaces that no mount uses.
    unmounted: Vec<Stack<'a>>,
}

#[derive(Serialize)]
struct MountRow<'a> {
    path: &'a str,
    filesystem: &'a str,
    source: &'a str,
    device: Option<Stack<'a>>,
}

/// A device and all that is below it.
#[derive(Serialize)]
struct Stack<'a> {
    #[serde(skip)]
    device: &'a Device,
    name: &'a str,
    kind: DeviceKind,
    transport: &'a Option<String>,
    model: &'a Option<String>,
    nvme: &'a Option<NvmeFacts>,
    lower: Vec<Stack<'a>>,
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

    fn add_lines(&self, depth: usize, lines: &mut Vec<String>) {
        let description = match (self.kind, self.nvme) {
            (DeviceKind::Path, Some(facts)) => fabric::connection(self.transport, facts),
            _ => fabric::description(self.device),
        };
        lines.push(format!(
            "{:indent$}└ {}  {}",
            "",
            self.name,
            description.join(", "),
            indent = 2 * depth
        ));
        self.lower.iter().for_each(|lower| lower.add_lines(depth + 1, lines));
    }
}

fn report(node: &Examination) -> Report<'_> {
    let mounts = node.mounts.iter().map(|mount| MountRow {
        path: &mount.path,
        filesystem: &mount.filesystem,
        source: &mount.source,
        device: mount.device.and_then(|id| Stack::new(node, id)),
    });
    let mounts: Vec<MountRow> = mounts.collect();
    let is_unmounted = |device: &Device| {
        let is_namespace = device.nvme.is_some() && device.kind != DeviceKind::Path;
        is_namespace
            && !mounts
                .iter()
                .filter_map(|mount| mount.device.as_ref())
                .any(|stack| stack.has(&device.name))
    };
    let unmounted = node
        .devices
        .iter()
        .filter(|(_, device)| is_unmounted(device))
        .filter_map(|(id, _)| Stack::new(node, *id))
        .collect();
    Report {
        schema: 1,
        host: &node.host,
        kernel: &node.kernel,
        checks: &node.checks,
        mounts,
        unmounted,
    }
}

pub fn write_json(output: &mut dyn Write, node: &Examination) -> io::Result<()> {
    super::json::write_pretty(output, &report(node))
}

pub fn write_text(output: &mut dyn Write, node: &Examination) -> io::Result<()> {
    let report = report(node);
    let mut lines = vec![format!("{} (Linux {})", report.host, report.kernel), String::new()];
    for check in report.checks {
        let status = match check.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Missing => "missing",
            CheckStatus::Failed => "FAILED",
            CheckStatus::Unknown => "unknown",
        };
        lines.push(format!("{status:<8} {:<14} {}", check.name, check.finding));
        for (label, text) in [("Costs", check.cost), ("Fix", check.fix.as_deref())] {
            lines.extend(text.map(|text| format!("{:24}{label}: {text}", "")));
        }
    }
    lines.extend([String::new(), "Mounts".into()]);
    for mount in &report.mounts {
        lines.push(format!("{}  {}", mount.path, mount.filesystem));
        match &mount.device {
            Some(stack) => stack.add_lines(1, &mut lines),
            None => lines.push(format!(
                "  └ {}  not a block device: its waits are traced, but no requests",
                mount.source
            )),
        }
    }
    if !report.unmounted.is_empty() {
        lines.push("Not mounted".into());
        report.unmounted.iter().for_each(|stack| stack.add_lines(1, &mut lines));
    }
    lines.iter().try_for_each(|line| writeln!(output, "{}", printable(line.trim_end())))
}
