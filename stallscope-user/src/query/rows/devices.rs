//! The report's devices.

use serde::Serialize;

use super::nvme::{self, NvmeRow};
use crate::model::{DeviceId, DeviceKind};
use crate::query::{
    codes,
    figures::{Operations, rounded, share},
};
use crate::store::{Store, Subject, Totals};

#[derive(Serialize)]
pub struct DeviceRow {
    #[serde(skip)]
    pub id: DeviceId,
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
    pub failures: Vec<FailureRow>,
    pub nvme: Option<NvmeRow>,
    #[serde(flatten)]
    pub io: Operations,
}

#[derive(Serialize)]
pub struct FailureRow {
    pub requests: u64,
    /// Null if a retry or another path made up for it.
    pub error: Option<&'static str>,
    pub nvme_status: Option<String>,
}

/// The share of `totals` in which a device had a request. None if it takes none itself, or if over
/// a hundredth of its requests went to the overflow map, which keeps no start times.
pub fn busy(store: &Store, totals: &Totals, device: DeviceId) -> Option<f64> {
    store.totals().counts.busy_ns.get(&device)?;
    let cells = totals.counts.io.iter().filter(|(cell, _)| cell.device.disk() == device);
    let aggregated: u64 = cells.clone().map(|(_, stats)| stats.aggregated_requests).sum();
    if aggregated != 0 && 100 * aggregated > cells.map(|(_, stats)| stats.requests()).sum() {
        return None;
    }
    let busy_ns = totals.counts.busy_ns.get(&device).copied().unwrap_or(0);
    Some(share(busy_ns, totals.duration_ns()).min(1.0))
}

fn failures(totals: &Totals, id: DeviceId) -> Vec<FailureRow> {
    let own = totals.counts.failures.iter().filter(|(failure, _)| failure.device == id);
    let rows = own.map(|(failure, &requests)| FailureRow {
        requests,
        error: codes::block_error(failure.status),
        nvme_status: failure.nvme_status.map(codes::nvme_status),
    });
    rows.collect()
}

pub fn rows(store: &Store, totals: &Totals) -> Vec<DeviceRow> {
    let (catalog, scope, header) = (store.catalog(), store.scope(), store.header());
    let row = |&id: &DeviceId| {
        let device = catalog.device(id)?;
        let io = Operations::new(store, totals, Subject::Device(id));
        let in_flight =
            catalog.in_flight.ios.iter().filter(|(on, _)| **on == id || on.disk() == id);
        let queue_depth = io.present().fold(0.0, |sum, (_, figures)| sum + figures.queue_depth);
        Some(DeviceRow {
            id,
            name: device.name.clone(),
            kernel_name: device.kernel_name.clone(),
            host: header.host.clone(),
            kind: device.kind,
            transport: device.transport.clone(),
            model: device.model.clone(),
            lower: device.lower.iter().map(|id| catalog.device_name(*id).to_owned()).collect(),
            busy: busy(store, totals, id).map(rounded),
            queue_depth: rounded(queue_depth),
            in_flight: in_flight.map(|(_, count)| count).sum(),
            failures: failures(totals, id),
            nvme: nvme::row(store, totals, id, device),
            io,
        })
    };
    let mut rows: Vec<DeviceRow> = scope.devices.iter().filter_map(row).collect();
    rows.sort_by(|one, other| {
        (one.lower.is_empty(), &one.name).cmp(&(other.lower.is_empty(), &other.name))
    });
    rows
}
