//! The evidence from a job's waits for reads.

use std::collections::BTreeSet;

use crate::diagnose::{
    MemoryEvidence, PeerEvidence, Queueing, ReadAhead, ReadAheadSetting, ReadEvidence, WaitTimes,
};
use crate::model::{Access, DeviceId, Server, WaitCell, WaitStats, WaitTarget, device_number};
use crate::query::{
    figures::{Percentiles, per_second, share},
    rows::waits::{WaitsOn, sum_transfers},
};
use crate::store::{Job, Store};

/// On one mount or device, or on all peers, since one store has many addresses.
pub fn reads(store: &Store, job: &Job, target: WaitTarget, disk: Option<DeviceId>) -> ReadEvidence {
    let (catalog, totals) = (store.catalog(), store.totals());
    let is_peer = matches!(target, WaitTarget::Peer(_));
    let is_own = |cell: &WaitCell| {
        (cell.target == target || is_peer && matches!(cell.target, WaitTarget::Peer(_)))
            && cell.access != Access::Write
            && store.scope().judged().is_in(cell.owner, job)
    };
    let sum = |is_wanted: fn(Access) -> bool| {
        let mut sum = WaitStats::default();
        let own =
            totals.counts.waits.iter().filter(|(cell, _)| is_own(cell) && is_wanted(cell.access));
        own.for_each(|(_, stats)| sum.merge(stats));
        sum
    };
    let (all, data) = (sum(|_| true), sum(|access| access != Access::Metadata));
    let part = |is_wanted| share(sum(is_wanted).wait_ns.sum, all.wait_ns.sum);
    let moved = sum_transfers(totals, |cell| is_own(cell) && cell.access != Access::Metadata);
    let is_most = |count: u64| 2 * count > data.wait_ns.count();
    let filled = moved.bytes.checked_div(moved.fills).filter(|_| is_most(2 * moved.fills));
    let asked = data.sized_bytes.checked_div(data.sized).filter(|_| is_most(data.sized));
    let server = disk.map(Server::Disk).or(Server::of(target));
    let runs = server.and_then(|server| totals.counts.request_runs.get(&server));
    let is_over_fabric =
        disk.and_then(|id| catalog.device(id)).is_some_and(|own| own.is_over_fabric());
    ReadEvidence {
        target: Some(WaitsOn::new(store, job, (target, Access::Read)).name),
        is_remote: is_peer
            || is_over_fabric
            || catalog.mount(target).is_some_and(|own| own.is_remote()),
        saving: None,
        queueing: runs.map(|runs| Queueing::of(runs)).unwrap_or_default(),
        metadata: part(|access| access == Access::Metadata),
        faults: part(|access| access == Access::Fault),
        synchronous: part(|access| matches!(access, Access::Read | Access::Fault)),
        in_small_files: (moved.files != 0)
            .then(|| share(moved.small_file_ns, all.wait_ns.sum).min(1.0)),
        mean_file_bytes: moved.file_bytes.checked_div(moved.files),
        times_ns: Percentiles::of(&all.wait_ns)
            .map(|Percentiles { p50, max, mean, .. }| WaitTimes { p50, max, mean }),
        mean_bytes: filled.or(asked).filter(|_| !is_peer),
        scattered: filled.map(|_| share(moved.scattered_fills, moved.fills)),
        read_ahead: read_ahead(store, target, disk),
        amplification: None,
        peer: is_peer.then(|| PeerEvidence {
            bytes_per_s: per_second(moved.bytes, totals.duration_ns()) as u64,
            requests_per_s: per_second(moved.requests, totals.duration_ns()),
            first_byte_ns: moved.first_byte_ns.checked_div(moved.requests),
            until_first_byte: share(moved.first_byte_ns, all.wait_ns.sum),
        }),
    }
}

fn read_ahead(store: &Store, target: WaitTarget, disk: Option<DeviceId>) -> Option<ReadAhead> {
    let mount = store.catalog().mount(target);
    if let Some(device) = mount.map_or(disk, |mount| mount.device) {
        let device = store.catalog().device(device.disk())?;
        let setting = ReadAheadSetting::Disk(device.kernel_name.clone());
        return Some(ReadAhead { bytes: device.settings.read_ahead_bytes?, setting });
    }
    let id = device_number(target.filesystem()?);
    let setting = ReadAheadSetting::Bdi { major: id >> 20, minor: id & 0xf_ffff };
    Some(ReadAhead { bytes: mount?.read_ahead_bytes?, setting })
}

/// None unless a memory limit pushes the job's data out of the page cache.
pub fn memory(store: &Store, job: &Job, reads: &ReadEvidence) -> Option<MemoryEvidence> {
    let (catalog, totals) = (store.catalog(), store.totals());
    let is_own = |owner| store.scope().judged().is_in(owner, job);
    let limit = job.ranks.iter().find_map(|rank| catalog.process(*rank)?.memory_limit.clone())?;
    let refaulted = *totals.counts.refaulted_bytes.get(&limit.id)?;
    let filled = sum_transfers(totals, |cell| {
        is_own(cell.owner) && !matches!(cell.target, WaitTarget::Peer(_))
    });
    let files = totals.files.keys().filter(|key| !key.is_directory && is_own(key.owner));
    let files = BTreeSet::from_iter(files.map(|key| &key.path)).len() as u64;
    Some(MemoryEvidence {
        limit,
        refetched: share(refaulted, filled.bytes).min(1.0),
        data_bytes: files.saturating_mul(reads.mean_file_bytes.unwrap_or(0)).min(1 << 50),
    })
}
