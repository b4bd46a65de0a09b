//! The measurements that advice rests on.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::{
        Analysis, Cause, Percentiles, Subject, Summary,
        jobs::Job,
        stalls::{Judgement, PhaseKind, Slice},
        summary::{Breakdown, JobRow, PhaseRow},
    },
    model::{Access, CpuPool, DeviceId, DeviceKind, IoStats, KernelWork, Op, Place, WaitStats},
};

#[derive(Clone, Default)]
pub struct Clues {
    pub cause: Cause,
    pub savings: Judgement,
    /// Nothing unseen could make the job wait for storage after all.
    pub is_conclusive: bool,
    /// The mount, device or peer that it waits on most.
    pub place: String,
    pub is_remote: bool,
    /// `loader` and `trainer` are then those of the worst.
    pub has_phases: bool,
    /// None if the trainer loads for itself.
    pub loader: Option<Breakdown>,
    pub trainer: Breakdown,
    /// Of the CPU time that the job may have.
    pub cpu_use: f64,
    pub cpu_limit: String,
    pub waits: Waits,
    pub amplification: Option<f64>,
    pub block: Block,
    pub network: Network,
    pub pcie_bytes_per_s: f64,
}

/// The job's waits for reads and metadata.
#[derive(Clone, Default)]
pub struct Waits {
    /// Shares of their time.
    pub metadata: f64,
    pub synchronous: f64,
    pub times_ns: Option<Percentiles>,
    pub mean_bytes: Option<u64>,
    pub files_per_s: f64,
    pub reads_per_file: f64,
}

/// The job's block reads, and the devices that they pass.
#[derive(Clone, Default)]
pub struct Block {
    pub bytes_per_s: f64,
    pub mean_bytes: Option<u64>,
    /// Shares of the I/Os.
    pub sequential: f64,
    pub unaligned: f64,
    pub requests_per_io: f64,
    /// Shares of their latency.
    pub queued: f64,
    pub in_scheduler: f64,
    pub throttled: f64,
    /// The kernel refused the probe that times it.
    pub is_throttled_unseen: bool,
    pub is_nvme: bool,
    pub scheduler: Option<(String, String)>,
    pub read_ahead_bytes: Option<u64>,
    pub chunk_bytes: Option<u64>,
    /// With its share of the job's device time, and the number of disks.
    pub hottest: Option<(String, f64, usize)>,
    /// The heaviest, and the share of the disks' time that all of them take.
    pub neighbour: Option<(String, f64)>,
    /// With its factor, and its share of the job's device time.
    pub slow_path: Option<(String, f64, f64)>,
}

#[derive(Clone, Default)]
pub struct Network {
    pub fullest_link: Option<(String, f64)>,
    /// Of TCP segments or NFS calls.
    pub retransmitted: f64,
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

impl Clues {
    /// `slice` is the phase in which the job lost most.
    pub fn new(
        analysis: &Analysis,
        summary: &Summary,
        job: &Job,
        row: &JobRow,
        slice: &Slice,
        savings: Judgement,
    ) -> Self {
        let (catalog, verdict, load) = (&analysis.catalog, &row.verdict, &slice.load);
        let place = verdict.waits_on.as_ref().map(|on| on.place);
        // A job on NFS reads its libraries from some disk, which says nothing of its stall.
        let on_disk = place.filter(|place| catalog.is_on_block_device(*place));
        let (block, is_over_fabric) =
            on_disk.map(|_| block(analysis, summary, job)).unwrap_or_default();
        let stalled_s = |phase: &PhaseRow| phase.duration_s * phase.verdict.stall().unwrap_or(0.0);
        let starts_slowly = row
            .phases
            .iter()
            .filter(|phase| phase.kind == PhaseKind::Startup)
            .map(stalled_s)
            .sum::<f64>()
            >= summary.duration_s / 20.0;
        let pools = job.ranks.iter().flat_map(|rank| catalog.cpu_pools(*rank));
        let gpus = summary.gpus.iter().filter(|gpu| job.gpus.contains(&gpu.index));
        Self {
            cause: verdict.cause,
            savings,
            is_conclusive: !(verdict.partial
                || verdict.shared_gpu
                || verdict.reads_beside_busy_gpu
                || verdict.may_starve_in_turn
                || starts_slowly),
            place: verdict.waits_on.as_ref().map_or("storage".into(), |on| on.name.clone()),
            is_remote: is_over_fabric
                || matches!(place, Some(Place::Peer(_)))
                || place
                    .and_then(|place| catalog.mount(place))
                    .is_some_and(|mount| mount.is_remote()),
            has_phases: row.phases.iter().filter(|phase| phase.kind != PhaseKind::Startup).count()
                > 1,
            loader: Breakdown::new(load.readers, load.reader_time, load.watched)
                .filter(|_| load.unaided < slice.length / 2.0),
            trainer: Breakdown::new(load.trainer, load.watched, load.watched).unwrap_or_default(),
            cpu_use: (load.cpu_floor / slice.length).min(1.0),
            cpu_limit: match pools.min_by(|one, other| one.cpus().total_cmp(&other.cpus())) {
                Some(pool @ CpuPool::Quota { cgroup, .. }) => {
                    format!("the quota of {cgroup}, {} CPUs", pool.cpus())
                }
                Some(pool) => {
                    format!("its affinity, {}", crate::units::plural(pool.cpus() as u64, "CPU"))
                }
                None => "the node".into(),
            },
            waits: waits(analysis, job),
            amplification: row.page_cache.amplification,
            block,
            network: network(summary, place),
            pcie_bytes_per_s: gpus.filter_map(|gpu| gpu.pcie_rx_bytes_per_s).sum::<u64>() as f64,
        }
    }
}

fn waits(analysis: &Analysis, job: &Job) -> Waits {
    let Analysis { scope, totals, .. } = analysis;
    let (mut all, mut reads, mut metadata_ns, mut synchronous_ns) = (WaitStats::default(), 0, 0, 0);
    for (cell, stats) in
        totals.counts.waits.iter().filter(|(cell, _)| scope.ties.is_in(cell.owner, job))
    {
        match cell.access {
            Access::Write => continue,
            Access::Metadata => metadata_ns += stats.wait_ns.sum,
            Access::Read | Access::Fault => synchronous_ns += stats.wait_ns.sum,
            Access::AsyncRead => {}
        }
        reads += if cell.access == Access::Metadata { 0 } else { stats.wait_ns.count() };
        all.merge(stats);
    }
    Waits {
        metadata: share(metadata_ns, all.wait_ns.sum),
        synchronous: share(synchronous_ns, all.wait_ns.sum),
        times_ns: Percentiles::of(&all.wait_ns),
        mean_bytes: all.sized_bytes.checked_div(all.sized).filter(|_| 2 * all.sized > reads),
        files_per_s: 1e9 * share(all.files, totals.duration_ns()),
        reads_per_file: share(reads, all.files),
    }
}

/// Also says whether most of the reads' time is on a fabric.
fn block(analysis: &Analysis, summary: &Summary, job: &Job) -> (Block, bool) {
    let Analysis { catalog, scope, totals, .. } = analysis;
    let (mut reads, mut disks, mut tops) =
        (IoStats::default(), BTreeMap::<DeviceId, u64>::new(), BTreeSet::new());
    let mut bytes = BTreeMap::<DeviceId, u64>::new();
    for (cell, stats, counted) in scope.keyed_cells(&totals.counts, Subject::Selected) {
        if cell.op == Op::Read && scope.ties.is_in(cell.owner, job) {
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
    let main = hottest.and_then(|id| catalog.devices.get(&id));
    let settings = || tops.iter().filter_map(|id| Some(&catalog.devices.get(id)?.settings));

    let mut others = BTreeMap::new();
    for (cell, stats) in
        totals.counts.io.iter().filter(|(cell, _)| Some(cell.device.disk()) == hottest)
    {
        if !scope.ties.is_in(cell.owner, job)
            && cell.owner.kernel_work().is_none_or(|(work, _)| work != KernelWork::Throttled)
        {
            *others.entry(cell.owner).or_insert(0) += stats.device_ns.sum;
        }
    }
    let others_ns: u64 = others.values().sum();
    let neighbour = others.iter().max_by_key(|(_, device_ns)| **device_ns).map(|(id, _)| {
        let pid = id.pid().map_or(String::new(), |pid| format!(" (PID {pid})"));
        (
            format!("{}{pid}", catalog.name(*id)),
            share(others_ns, others_ns + hottest.map_or(0, |id| disks[&id])),
        )
    });
    let slow_path = summary.devices.iter().find_map(|row| {
        Some((row.name.clone(), row.nvme.as_ref()?.slower_by?, device_share(&row.id)))
    });
    let job_cgroups: BTreeSet<_> =
        job.ranks.iter().filter_map(|rank| catalog.cgroup(*rank)).collect();
    let mut throttled = summary.kernel_io.iter().filter(|row| row.kind == KernelWork::Throttled);
    let block = Block {
        bytes_per_s: 1e9 * share(reads.bytes, totals.duration_ns()),
        mean_bytes: reads.bytes.checked_div(reads.ios()),
        sequential: share(reads.sequential, reads.placed_ios()),
        unaligned: share(reads.unaligned, reads.placed_ios()),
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

fn network(summary: &Summary, place: Option<Place>) -> Network {
    let health = &summary.health;
    let links = health.links.iter().filter_map(|link| Some((link.name.clone(), link.utilization?)));
    let calls = summary
        .mounts
        .iter()
        .filter(|mount| Some(mount.place) == place)
        .flat_map(|mount| mount.rpc.iter().flatten());
    let (calls, repeats) =
        calls.fold((0, 0), |(calls, repeats), row| (calls + row.calls, repeats + row.retransmits));
    // A handful of segments says nothing.
    let segments = health.tcp_segments.unwrap_or(0).max(1000);
    Network {
        fullest_link: links.max_by(|(_, one), (_, other)| one.total_cmp(other)),
        retransmitted: share(health.tcp_retransmits.unwrap_or(0), segments)
            .max(share(repeats, calls.max(100))),
    }
}
