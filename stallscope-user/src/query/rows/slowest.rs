//! The report's slowest commands, with what a vendor needs to find each in its own logs.

use serde::Serialize;

use crate::model::{Cell, DeviceKind, Op, SlowIo, timestamp};
use crate::query::{
    codes,
    figures::{microseconds, seconds},
};
use crate::store::{SLOWEST_KEPT, Store, Totals};

#[derive(Serialize)]
pub struct SlowRow {
    pub ended_at: String,
    pub offset_s: f64,
    pub host: String,
    pub pid: Option<u32>,
    pub comm: String,
    /// The disk or path that served it.
    pub device: String,
    pub op: Op,
    pub bytes: u32,
    pub latency_us: u64,
    pub device_us: Option<u64>,
    pub lba: Option<u64>,
    pub nqn: Option<String>,
    pub nsid: Option<u32>,
    pub address: Option<String>,
    pub retries: u8,
    pub status: String,
}

/// Of all users of the devices that are shown.
pub fn rows(store: &Store, totals: &Totals) -> Vec<SlowRow> {
    let shown = totals.slowest.iter().filter(|(device, _)| store.scope().devices.contains(device));
    let mut all: Vec<&(Cell, SlowIo)> = shown.flat_map(|(_, slowest)| slowest).collect();
    all.sort_by_key(|(_, io)| std::cmp::Reverse(io.latency_ns));
    all.into_iter().filter_map(|(cell, io)| row(store, cell, io)).take(SLOWEST_KEPT).collect()
}

fn row(store: &Store, cell: &Cell, io: &SlowIo) -> Option<SlowRow> {
    let (catalog, header, request) = (store.catalog(), store.header(), io.request?);
    let nvme =
        catalog.device(request.device).and_then(|device| device.nvme.clone()).unwrap_or_default();
    // The sector of a device above is no address on the disk.
    let disk = catalog
        .device(io.device.disk())
        .filter(|disk| io.device.disk() == request.device || disk.kind == DeviceKind::Namespace);
    let block_bytes = disk.and_then(|disk| disk.settings.logical_block_bytes);
    let status = request.nvme_status.filter(|&status| status != 0).map(codes::nvme_status);
    Some(SlowRow {
        ended_at: timestamp(header.started_unix_ns + io.ended_ns),
        offset_s: seconds(io.ended_ns),
        host: header.host.clone(),
        pid: cell.owner.pid().filter(|&pid| pid != 0),
        comm: catalog.name(cell.owner).to_owned(),
        device: catalog.device_name(request.device).to_owned(),
        op: cell.op,
        bytes: io.bytes,
        latency_us: microseconds(io.latency_ns),
        device_us: io.device_ns.map(microseconds),
        lba: block_bytes
            .filter(|_| io.bytes != 0)
            .and_then(|bytes| io.sector.checked_div(bytes / 512)),
        nqn: nvme.nqn,
        nsid: nvme.nsid,
        address: nvme.address,
        retries: request.retries,
        status: status.unwrap_or_else(|| codes::block_error(io.status).unwrap_or("success").into()),
    })
}
