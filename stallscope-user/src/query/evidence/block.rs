//! The evidence from a job's block reads.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnose::BlockEvidence;
use crate::model::{DeviceId, DeviceKind, IoStats, KernelWork, LimitUnit, Op, ReadLimit};
use crate::query::{
    figures::{per_second, share},
    summary::Summary,
};
use crate::store::{Job, Store, Subject};

/// The kernel grants a limit in slices of time, and a reader does not use every one in full.
const REACHED: f64 = 0.85;

/// Also gives the disk that takes most of the reads' time.
pub fn block(store: &Store, summary: &Summary, job: &Job) -> (BlockEvidence, Option<DeviceId>) {
    let (catalog, scope, totals) = (store.catalog(), store.scope(), store.totals());
    let (mut reads, mut disks, mut tops) =
        (IoStats::default(), BTreeMap::<DeviceId, u64>::new(), BTreeSet::new());
    let mut bytes = BTreeMap::<DeviceId, u64>::new();
    for (cell, stats, counted) in scope.cells(&totals.counts, Subject::Selected, Op::Read) {
        if scope.judged().is_in(cell.owner, job) {
            counted.add(stats, &mut reads);
            tops.insert(cell.top.disk());
            *disks.entry(cell.device.disk()).or_default() += stats.device_ns.sum;
            *bytes.entry(cell.device.disk()).or_default() += stats.request_bytes.sum;
        }
    }
    disks.retain(|_, device_ns| *device_ns != 0);
    let device_share =
        |id: &DeviceId| share(disks.get(id).copied().unwrap_or(0), reads.device_ns.sum);
    let hottest = disks.keys().copied().max_by_key(|id| disks[id]);
    // The disk that it only loads its libraries from holds none of its data.
    let holds_data = |id: &&DeviceId| Some(**id) == hottest || bytes[id] >= reads.bytes / 100;
    let data_disks = disks.keys().filter(holds_data).count();
    let main = hottest.and_then(|id| catalog.device(id));
    let settings = || tops.iter().filter_map(|id| Some(&catalog.device(*id)?.settings));

    let mut others = BTreeMap::new();
    for (cell, stats) in &totals.counts.io {
        if Some(cell.device.disk()) == hottest
            && !scope.judged().is_in(cell.owner, job)
            && cell.owner.kernel_work().is_none_or(|(work, _)| work != KernelWork::Throttled)
        {
            *others.entry(cell.owner).or_insert(0) += stats.device_ns.sum;
        }
    }
    let others_ns: u64 = others.values().sum();
    let neighbour = others.iter().max_by_key(|(_, device_ns)| **device_ns).map(|(id, _)| {
        let all_ns = others_ns + hottest.map_or(0, |id| disks[&id]);
        (catalog.name(*id).to_owned(), id.pid(), share(others_ns, all_ns))
    });
    let slow_path = summary.devices.iter().find_map(|row| {
        Some((row.name.clone(), row.nvme.as_ref()?.slower_by?, device_share(&row.id)))
    });
    let job_cgroups: BTreeSet<_> =
        job.ranks.iter().filter_map(|rank| catalog.cgroup(*rank)).collect();
    let mut throttled = summary.kernel_io.iter().filter(|row| row.kind == KernelWork::Throttled);
    let block = BlockEvidence {
        bytes_per_s: per_second(reads.bytes, totals.duration_ns()),
        mean_bytes: reads.bytes.checked_div(reads.ios()),
        unaligned: share(reads.unaligned, reads.ios_with_sector()),
        requests_per_io: share(reads.requests(), reads.ios()),
        queued: share(reads.queue_ns.sum, reads.latency_ns.sum),
        in_scheduler: share(reads.layers.scheduler_ns, reads.latency_ns.sum),
        throttled: share(reads.layers.throttle_ns, reads.latency_ns.sum),
        is_throttled_unseen: throttled
            .any(|row| row.cgroup.as_deref().is_some_and(|path| job_cgroups.contains(path))),
        is_nvme: main.is_some_and(|device| device.nvme.is_some()),
        scheduler: main
            .and_then(|device| Some((device.name.clone(), device.settings.scheduler.clone()?))),
        limit: reached_limit(store, job),
        chunk_bytes: settings().find_map(|settings| settings.chunk_bytes),
        hottest: hottest
            .filter(|_| main.is_some_and(|device| device.kind != DeviceKind::Path))
            .map(|id| (catalog.device_name(id).to_owned(), device_share(&id), data_disks)),
        neighbour,
        slow_path,
    };
    (block, hottest)
}

/// With the name of its disk.
fn reached_limit(store: &Store, job: &Job) -> Option<(ReadLimit, String)> {
    let (catalog, totals) = (store.catalog(), store.totals());
    let is_reached = |limit: &&ReadLimit| {
        let mut reads = IoStats::default();
        for (cell, stats) in &totals.counts.io {
            // Without its probe, what a limit has held back shows as the kernel's own I/O.
            let is_own = store.scope().judged().is_in(cell.owner, job)
                || cell.owner.kernel_work().is_some_and(|(work, _)| work == KernelWork::Throttled);
            if is_own && cell.op == Op::Read && cell.device.disk() == limit.device {
                reads.merge_bios(stats);
            }
        }
        let used = if limit.unit == LimitUnit::Bytes { reads.bytes } else { reads.ios() };
        per_second(used, totals.duration_ns()) >= REACHED * limit.per_s as f64
    };
    let ranks = job.ranks.iter().filter_map(|rank| catalog.process(*rank));
    let limit = ranks.flat_map(|facts| &facts.read_limits).find(is_reached)?;
    Some((limit.clone(), catalog.device_name(limit.device).to_owned()))
}
