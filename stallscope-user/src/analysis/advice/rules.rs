//! Each piece of advice, with the measurement that calls for it. A gain is the part of the stall
//! that the measure addresses.

use super::{Advice, Clues};
use crate::{
    analysis::{Cause, figures::rounded, summary::Breakdown},
    units::{self, bytes, time_ns},
};

/// Within the model's error, a smaller gain is none.
const WORTHWHILE: f64 = 0.05;
const SMALL_READ_BYTES: u64 = 32 << 10;

/// The easiest first.
pub const RULES: [fn(&Clues) -> Option<Advice>; 22] = [
    throttle,
    neighbour,
    slow_path,
    more_workers,
    prefetch,
    scheduler,
    read_ahead,
    direct_io,
    more_cpus,
    async_checkpoints,
    full_link,
    retransmits,
    hot_device,
    request_size,
    alignment,
    async_reads,
    shards,
    decoding,
    cache_tier,
    stripe_size,
    gpudirect,
    not_storage,
];

fn percent(share: f64) -> String {
    units::percent(Some(share))
}

fn gaining(
    id: &'static str,
    gain: f64,
    action: impl Into<String>,
    evidence: String,
) -> Option<Advice> {
    (gain >= WORTHWHILE).then(|| Advice {
        id,
        action: action.into(),
        evidence,
        expected_gain: Some(rounded(gain)),
    })
}

/// For a measure that is called for, but whose effect no measurement gives.
fn untold(
    id: &'static str,
    stall: f64,
    action: impl Into<String>,
    evidence: String,
) -> Option<Advice> {
    gaining(id, stall, action, evidence).map(|advice| Advice { expected_gain: None, ..advice })
}

impl Clues {
    fn reading(&self) -> f64 {
        self.savings.storage - self.savings.writes
    }

    fn fetching(&self) -> f64 {
        self.reading().max(self.savings.network)
    }

    fn full_link(&self) -> Option<&(String, f64)> {
        self.network.fullest_link.as_ref().filter(|(_, used)| self.is_remote && *used >= 0.85)
    }

    /// More requests at once would only queue.
    fn is_saturated(&self) -> bool {
        let block = &self.block;
        let is_crowded = block.neighbour.as_ref().is_some_and(|(_, share)| *share >= 0.5);
        self.fetching() >= WORTHWHILE
            && (block.queued >= 0.5
                || is_crowded
                || block.is_throttled_unseen
                || self.full_link().is_some())
    }

    fn has_slack(&self) -> bool {
        self.loader.as_ref().is_some_and(|loader| loader.idle >= 0.4)
    }

    fn read_bytes(&self) -> Option<u64> {
        self.block.mean_bytes.or(self.waits.mean_bytes)
    }
}

fn more_workers(clues: &Clues) -> Option<Advice> {
    if clues.has_slack() || clues.is_saturated() {
        return None;
    }
    let state = match &clues.loader {
        Some(loader) => format!(
            "the loader ({}) is busy {} of the time",
            units::plural(loader.threads.round() as u64, "thread"),
            percent(1.0 - loader.idle)
        ),
        None => "the trainer loads its own data".into(),
    };
    let when = if clues.has_phases { "in the worst phase " } else { "" };
    let evidence =
        format!("{when}{state}, and the job uses {} of its CPUs", percent(clues.cpu_use));
    gaining("more_workers", clues.savings.more_workers, "Give the loader more workers", evidence)
}

fn prefetch(clues: &Clues) -> Option<Advice> {
    let times =
        clues.waits.times_ns.filter(|times| clues.has_slack() && times.max >= 10 * times.p50)?;
    let evidence = format!(
        "the loader has slack, but its waits reach {} against a median of {}",
        time_ns(times.max),
        time_ns(times.p50)
    );
    gaining(
        "prefetch",
        clues.fetching(),
        format!("Prefetch enough batches to last {}", time_ns(times.max)),
        evidence,
    )
}

fn async_reads(clues: &Clues) -> Option<Advice> {
    let synchronous = Some(clues.waits.synchronous)
        .filter(|&share| share >= 0.5 && !clues.has_slack() && !clues.is_saturated())?;
    let evidence = format!("{} of the waiting is for one read at a time", percent(synchronous));
    gaining(
        "async_reads",
        clues.fetching() * synchronous,
        "Keep several reads in flight for each worker, with io_uring, libaio or threads",
        evidence,
    )
}

fn shards(clues: &Clues) -> Option<Advice> {
    let waits = &clues.waits;
    let are_small = waits.files_per_s >= 50.0
        && waits.reads_per_file <= 2.0
        && clues.read_bytes().is_some_and(|size| size <= 4 * SMALL_READ_BYTES);
    let addressed = if are_small { waits.metadata.midpoint(1.0) } else { waits.metadata };
    let evidence = format!(
        "{} of the waiting on {} is for opens and lookups",
        percent(waits.metadata),
        clues.place
    );
    gaining(
        "shards",
        clues.reading() * addressed,
        "Pack the small files into large shards",
        evidence,
    )
    .filter(|_| addressed >= 0.25)
}

fn request_size(clues: &Clues) -> Option<Advice> {
    let size = clues.read_bytes().filter(|&size| size < SMALL_READ_BYTES)?;
    let gain = clues.reading()
        * (1.0 - clues.waits.metadata)
        * (1.0 - size as f64 / (4 * SMALL_READ_BYTES) as f64);
    gaining(
        "request_size",
        gain,
        format!("Read at least {} at a time", bytes(4 * SMALL_READ_BYTES)),
        format!("the mean read is {}", bytes(size)),
    )
}

fn alignment(clues: &Clues) -> Option<Advice> {
    let unaligned = Some(clues.block.unaligned).filter(|&share| share >= 0.25)?;
    untold(
        "alignment",
        clues.reading(),
        "Align reads to 4 KiB",
        format!("{} of the reads begin or end within a block of 4 KiB", percent(unaligned)),
    )
}

fn read_ahead(clues: &Clues) -> Option<Advice> {
    let block = &clues.block;
    let window =
        block.read_ahead_bytes.filter(|&window| window < 2 << 20 && block.sequential >= 0.7)?;
    block.mean_bytes.filter(|&size| size <= window.max(4096) && 2 * size >= window)?;
    let evidence = format!(
        "{} of the reads are sequential, and read-ahead is {}",
        percent(block.sequential),
        bytes(window)
    );
    gaining(
        "read_ahead",
        clues.reading() * block.sequential,
        "If the reads are buffered, raise the device's read_ahead_kb",
        evidence,
    )
}

fn direct_io(clues: &Clues) -> Option<Advice> {
    let factor = clues.amplification.filter(|&factor| factor >= 2.0)?;
    let evidence = format!("{factor:.1} bytes are fetched for each byte that is asked for");
    gaining(
        "direct_io",
        clues.reading() * (1.0 - 1.0 / factor),
        "Use direct I/O or POSIX_FADV_RANDOM, or lower the read-ahead",
        evidence,
    )
}

fn cache_tier(clues: &Clues) -> Option<Advice> {
    let times = clues.waits.times_ns?;
    let is_slow_disk = !clues.block.is_nvme && times.p50 >= 1_000_000 && !clues.is_saturated();
    if !(clues.is_remote || is_slow_disk) {
        return None;
    }
    let evidence = format!("the mean wait on {} is {}", clues.place, time_ns(times.mean));
    gaining(
        "cache_tier",
        clues.fetching(),
        "Stage the data on local NVMe, or put a cache tier before it",
        evidence,
    )
}

fn scheduler(clues: &Clues) -> Option<Advice> {
    let (block, in_scheduler) = (&clues.block, clues.block.in_scheduler);
    let (disk, scheduler) =
        block.scheduler.as_ref().filter(|(_, name)| name != "none" && in_scheduler >= 0.25)?;
    let evidence =
        format!("reads spend {} of their time queued under {scheduler}", percent(in_scheduler));
    gaining(
        "scheduler",
        clues.reading() * in_scheduler,
        format!("Try the I/O scheduler `none` on {disk}"),
        evidence,
    )
}

fn stripe_size(clues: &Clues) -> Option<Advice> {
    let block = &clues.block;
    let chunk =
        block.chunk_bytes.filter(|&chunk| chunk < 256 << 10 && block.requests_per_io >= 4.0)?;
    let evidence = format!(
        "chunks of {} cut each read into {:.0} requests",
        bytes(chunk),
        block.requests_per_io
    );
    untold("stripe_size", clues.reading(), "Stripe in larger chunks", evidence)
}

fn hot_device(clues: &Clues) -> Option<Advice> {
    let (disk, share, disks) = clues
        .block
        .hottest
        .as_ref()
        .filter(|(_, share, disks)| *disks > 1 && *share >= 1.6 / *disks as f64)?;
    let evidence = format!("{disk} takes {} of the device time of {disks} disks", percent(*share));
    gaining(
        "hot_device",
        clues.reading() * (share - 1.0 / *disks as f64),
        format!("Check {disk}, or spread the data more evenly"),
        evidence,
    )
}

fn neighbour(clues: &Clues) -> Option<Advice> {
    let (name, share) = clues.block.neighbour.as_ref().filter(|(_, share)| *share >= 0.3)?;
    let evidence = format!("others take {} of the disk's time", percent(*share));
    gaining("neighbour", clues.reading() * share, format!("Move or limit {name}"), evidence)
}

fn throttle(clues: &Clues) -> Option<Advice> {
    let (gain, evidence) = match clues.block.throttled {
        share if share >= 0.25 => {
            (share, format!("reads are held back for {} of their time", percent(share)))
        }
        _ if clues.block.is_throttled_unseen => {
            (1.0, "the kernel holds the cgroup's I/O back".into())
        }
        _ => return None,
    };
    gaining("throttle", clues.reading() * gain, "Raise the I/O limit of the job's cgroup", evidence)
}

fn slow_path(clues: &Clues) -> Option<Advice> {
    let (path, factor, share) = clues.block.slow_path.as_ref()?;
    let evidence = format!("it is {factor:.1} times as slow as its fastest sibling");
    gaining(
        "slow_path",
        clues.reading() * share * (1.0 - 1.0 / factor),
        format!("Mend or disconnect the path {path}"),
        evidence,
    )
}

fn full_link(clues: &Clues) -> Option<Advice> {
    let (link, used) = clues.full_link()?;
    gaining(
        "full_link",
        clues.fetching(),
        "Add bandwidth, or fetch fewer bytes",
        format!("{link} is {} full", percent(*used)),
    )
}

fn retransmits(clues: &Clues) -> Option<Advice> {
    let share =
        Some(clues.network.retransmitted).filter(|&share| clues.is_remote && share >= 0.005)?;
    untold(
        "retransmits",
        clues.fetching(),
        "Look for packet loss on the way to the storage",
        format!("{:.1}% of what this node sends is sent again", 100.0 * share),
    )
}

fn decoding(clues: &Clues) -> Option<Advice> {
    let Breakdown { running, cpu_wait, .. } = *clues.loader.as_ref().unwrap_or(&clues.trainer);
    // Its wait for a CPU shrinks too only if it is the job itself that fills them.
    let own = if clues.cpu_use >= 0.8 { 1.0 } else { running / (running + cpu_wait).max(1e-9) };
    let evidence = format!(
        "{} runs {} of the time",
        if clues.loader.is_some() { "the loader" } else { "the trainer, which loads for itself," },
        percent(running)
    );
    gaining(
        "decoding",
        clues.savings.cpu * own,
        "Make decoding cheaper: store decoded samples, or decode on the GPU",
        evidence,
    )
}

fn more_cpus(clues: &Clues) -> Option<Advice> {
    let time = Some(clues.loader.as_ref().unwrap_or(&clues.trainer))
        .filter(|time| time.cpu_wait >= 0.15)?;
    let evidence = format!(
        "the loader waits for a CPU {} of the time; its limit is {}",
        percent(time.cpu_wait),
        clues.cpu_limit
    );
    gaining("more_cpus", clues.savings.cpu, "Give the job more CPUs", evidence)
}

fn async_checkpoints(clues: &Clues) -> Option<Advice> {
    let evidence =
        format!("the GPU idles {} of the time for writes", percent(clues.savings.writes));
    gaining(
        "async_checkpoints",
        clues.savings.writes,
        "Write checkpoints in the background",
        evidence,
    )
}

/// Only data that reaches the GPU as it was read can pass the CPU by.
fn gpudirect(clues: &Clues) -> Option<Advice> {
    let (block, rate) = (&clues.block, clues.block.bytes_per_s);
    let is_undecoded = (rate / 2.0..=rate * 2.0).contains(&clues.pcie_bytes_per_s);
    let size = block
        .mean_bytes
        .filter(|&size| size >= 512 << 10 && block.is_nvme && rate >= 1e9 && is_undecoded)?;
    let evidence = format!(
        "{} in reads of {} goes on to the GPU at about the same rate",
        units::rate(rate as u64),
        bytes(size)
    );
    untold(
        "gpudirect",
        clues.savings.cpu.max(clues.reading()),
        "Try GPUDirect Storage, which leaves out the copy through host memory",
        evidence,
    )
}

fn not_storage(clues: &Clues) -> Option<Advice> {
    let savings = &clues.savings;
    let is_cleared = clues.is_conclusive
        && matches!(clues.cause, Cause::Compute | Cause::Cpu | Cause::Other)
        && savings.storage + savings.network + savings.unexplained < WORTHWHILE;
    is_cleared.then(|| Advice {
        id: "not_storage",
        action: "Faster storage will not help".into(),
        evidence: format!("instant storage would save {}", percent(savings.storage)),
        expected_gain: None,
    })
}
