//! Gathers the measurements that advice rests on.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    figures::{Percentiles, per_second, share},
    rows::{advice::AdviceRow, jobs::JobRow, time::Breakdown},
    summary::Summary,
    verdict::cpu_use,
};
use crate::diagnose::{
    BlockEvidence, Evidence, Judged, NetworkEvidence, PhaseKind, ThreadShares, WaitEvidence,
    WaitTimes, advise,
};
use crate::model::{Access, DeviceId, DeviceKind, IoStats, KernelWork, Op, WaitStats, WaitTarget};
use crate::store::{Job, Store, Subject};

pub fn advice_for(
    store: &Store,
    summary: &Summary,
    job: &Job,
    row: &JobRow,
    judged: &Judged,
) -> Vec<AdviceRow> {
    let evidence = gather_evidence(store, summary, job, row, judged);
    evidence.iter().flat_map(advise).map(AdviceRow::from).collect()
}

/// None if the job has no verdict.
fn gather_evidence(
    store: &Store,
    summary: &Summary,
    job: &Job,
    row: &JobRow,
    judged: &Judged,
) -> Option<Evidence> {
    let (catalog, verdict) = (store.catalog(), &row.verdict);
    let savings = judged.judgement.filter(|_| verdict.data_stall.is_some())?;
    // A loader that is swamped in one phase and idle in the next is neither on average.
    let slice = judged.costliest_phase();
    let target = verdict.waits_on.as_ref().map(|on| on.target);
    // A job on NFS reads its libraries from some disk, which says nothing of its stall.
    let on_disk = target.filter(|target| catalog.is_on_block_device(*target));
    let (block, is_over_fabric) = on_disk.map(|_| block(store, summary, job)).unwrap_or_default();
    let (startups, others): (Vec<_>, Vec<_>) =
        row.phases.iter().partition(|phase| phase.kind == PhaseKind::Startup);
    let startup_s: f64 = startups.iter().map(|phase| phase.stalled_s()).sum();
    let shares = |Breakdown { threads, running, cpu_wait, idle, .. }| ThreadShares {
        threads,
        running,
        cpu_wait,
        idle,
    };
    let pools = job.ranks.iter().flat_map(|rank| catalog.cpu_pools(*rank));
    let gpus = summary.gpus.iter().filter(|gpu| job.gpus.contains(&gpu.index));
    let mount = target.and_then(|target| catalog.mount(target));
    Some(Evidence {
        cause: verdict.cause,
        savings,
        is_conclusive: verdict.clears_storage().is_some()
            && !verdict.shared_gpu
            && startup_s < summary.duration_s / 20.0,
        target: verdict.waits_on.as_ref().map(|on| on.name.clone()),
        is_remote: is_over_fabric
            || matches!(target, Some(WaitTarget::Peer(_)))
            || mount.is_some_and(|mount| mount.is_remote()),
        has_phases: others.len() > 1,
        loader: Breakdown::of_loader(&slice.time)
            .filter(|_| slice.time.unaided < slice.length / 2.0)
            .map(shares),
        trainer: Breakdown::of_trainer(&slice.time).map(shares).unwrap_or_default(),
        cpu_use: cpu_use(slice),
        cpu_limit: pools.min_by(|one, other| one.cpus().total_cmp(&other.cpus())).cloned(),
        waits: waits(store, job),
        amplification: row.page_cache.amplification,
        block,
        network: network(summary, target),
        pcie_bytes_per_s: gpus.filter_map(|gpu| gpu.pcie_rx_bytes_per_s).sum::<u64>() as f64,
    })
}

fn waits(store: &Store, job: &Job) -> WaitEvidence {
    let (scope, totals) = (store.scope(), store.totals());
    let (mut all, mut reads, mut metadata_ns, mut synchronous_ns) = (WaitStats::default(), 0, 0, 0);
    let is_own = |owner| scope.judged().is_in(owner, job);
    for (cell, stats) in totals.counts.waits.iter().filter(|(cell, _)| is_own(cell.owner)) {
        match cell.access {
            Access::Write => continue,
            Access::Metadata => metadata_ns += stats.wait_ns.sum,
            Access::Read | Access::Fault => synchronous_ns += stats.wait_ns.sum,
            Access::AsyncRead => {}
        }
        reads += if cell.access == Access::Metadata { 0 } else { stats.wait_ns.count() };
        all.merge(stats);
    }
    WaitEvidence {
        metadata: share(metadata_ns, all.wait_ns.sum),
        synchronous: share(synchronous_ns, all.wait_ns.sum),
        times_ns: Percentiles::of(&all.wait_ns)
            .map(|Percentiles { p50, max, mean, .. }| WaitTimes { p50, max, mean }),
        mean_bytes: all.sized_bytes.checked_div(all.sized).filter(|_| 2 * all.sized > reads),
        files_per_s: per_second(all.files, totals.duration_ns()),
        reads_per_file: share(reads, all.files),
    }
}

/// Also says whether most of the reads' time is on a fabric.
fn block(store: &Store, summary: &Summary, job: &Job) -> (BlockEvidence, bool) {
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
        sequential: share(reads.sequential, reads.ios_with_sector()),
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
        read_ahead_bytes: settings().filter_map(|settings| settings.read_ahead_bytes).max(),
        chunk_bytes: settings().find_map(|settings| settings.chunk_bytes),
        hottest: hottest
            .filter(|_| main.is_some_and(|device| device.kind != DeviceKind::Path))
            .map(|id| (catalog.device_name(id).to_owned(), device_share(&id), data_disks)),
        neighbour,
        slow_path,
    };
    (block, main.is_some_and(|device| device.is_over_fabric()))
}

fn network(summary: &Summary, target: Option<WaitTarget>) -> NetworkEvidence {
    let health = &summary.health;
    let links = health.links.iter().filter_map(|link| Some((link.name.clone(), link.utilization?)));
    let mounts = summary.mounts.iter().filter(|mount| Some(mount.target) == target);
    let calls = mounts.flat_map(|mount| mount.rpc.iter().flatten());
    let (calls, repeats) =
        calls.fold((0, 0), |(calls, repeats), row| (calls + row.calls, repeats + row.retransmits));
    // A handful of segments says nothing.
    let segments = health.tcp_segments.unwrap_or(0).max(1000);
    NetworkEvidence {
        fullest_link: links.max_by(|(_, one), (_, other)| one.total_cmp(other)),
        retransmitted: share(health.tcp_retransmits.unwrap_or(0), segments)
            .max(share(repeats, calls.max(100))),
    }
}
