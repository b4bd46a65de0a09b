//! The report's devices.

use serde::Serialize;

use crate::{
    analysis::{Analysis, Operations, Subject, Totals, figures::rounded},
    model::{DeviceId, DeviceKind},
};

#[derive(Serialize)]
pub struct DeviceRow {
    pub name: String,
    pub kernel_name: String,
    pub host: String,
    pub kind: DeviceKind,
    pub transport: Option<String>,
    pub model: Option<String>,
    pub lower: Vec<String>,
    /// Null for a device that is not given requests itself.
    pub busy: Option<f64>,
    pub queue_depth: f64,
    pub in_flight: u64,
    #[serde(flatten)]
    pub io: Operations,
}

pub fn rows(analysis: &Analysis, totals: &Totals) -> Vec<DeviceRow> {
    let Analysis { catalog, scope, header, .. } = analysis;
    let row = |&id: &DeviceId| {
        let device = catalog.devices.get(&id)?;
        let io = Operations::new(scope, totals, Subject::Device(id));
        let in_flight =
            catalog.in_flight.ios.iter().filter(|(on, _)| **on == id || on.disk() == id);
        Some(DeviceRow {
            name: device.name.clone(),
            kernel_name: device.kernel_name.clone(),
            host: header.host.clone(),
            kind: device.kind,
            transport: device.transport.clone(),
            model: device.model.clone(),
            lower: device
                .lower
                .iter()
                .map(|lower| catalog.device_name(*lower).to_owned())
                .collect(),
            busy: analysis.busy(totals, id).map(rounded),
            queue_depth: rounded(
                io.present().fold(0.0, |sum, (_, figures)| sum + figures.queue_depth),
            ),
            in_flight: in_flight.map(|(_, count)| count).sum(),
            io,
        })
    };
    let mut rows: Vec<DeviceRow> = scope.devices.iter().filter_map(row).collect();
    rows.sort_by(|one, other| {
        (one.lower.is_empty(), &one.name).cmp(&(other.lower.is_empty(), &other.name))
    });
    rows
}
