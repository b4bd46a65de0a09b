//! When each remedy is called for. A gain is the part of the stall that it addresses.

use std::cmp::Reverse;

use super::{
    evidence::{BlockEvidence, Evidence, ThreadShares, WaitEvidence},
    remedy::{Advice, Remedy},
};
use crate::diagnose::stalls::judgement::Cause;

/// Within the model's error, a smaller gain is none.
const WORTHWHILE: f64 = 0.05;
const SMALL_READ_BYTES: u64 = 32 << 10;

/// The easiest first.
pub const RULES: [fn(&Evidence) -> Option<Advice>; 23] = [
    throttle,
    neighbour,
    slow_path,
    more_workers,
    prefetch,
    pinned_memory,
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

/// The largest gain first and, among equal ones, the easiest.
pub fn advise(evidence: &Evidence) -> Vec<Advice> {
    let mut advice = Vec::from_iter(RULES.iter().filter_map(|rule| rule(evidence)));
    advice.sort_by_key(|item| Reverse(item.gain.map(|gain| (100.0 * gain).round() as i64)));
    advice
}

fn gaining(gain: f64, remedy: Remedy) -> Option<Advice> {
    (gain >= WORTHWHILE).then_some(Advice { remedy, gain: Some(gain) })
}

/// For a remedy that is called for, but whose effect no measurement gives.
fn unquantified(stall: f64, remedy: Remedy) -> Option<Advice> {
    (stall >= WORTHWHILE).then_some(Advice { remedy, gain: None })
}

impl Evidence {
    fn reading(&self) -> f64 {
        self.savings.storage - self.savings.writes
    }

    fn fetching(&self) -> f64 {
        self.reading().max(self.savings.network - self.savings.uploads)
    }

    fn full_link(&self) -> Option<&(String, f64)> {
        self.network.fullest_link.as_ref().filter(|(_, used)| self.is_remote && *used >= 0.85)
    }

    /// More requests at once would only queue.
    fn is_saturated(&self) -> bool {
        let block = &self.block;
        let is_crowded = block.neighbour.as_ref().is_some_and(|(.., share)| *share >= 0.5);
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

fn more_workers(evidence: &Evidence) -> Option<Advice> {
    let Evidence { loader, has_phases, cpu_use, savings, .. } = *evidence;
    gaining(savings.more_workers, Remedy::MoreWorkers { loader, has_phases, cpu_use })
        .filter(|_| !evidence.has_slack() && !evidence.is_saturated())
}

fn prefetch(evidence: &Evidence) -> Option<Advice> {
    let times = evidence.waits.times_ns.filter(|times| times.max >= 10 * times.p50)?;
    gaining(evidence.fetching(), Remedy::Prefetch(times)).filter(|_| evidence.has_slack())
}

fn async_reads(evidence: &Evidence) -> Option<Advice> {
    let synchronous = evidence.waits.synchronous;
    gaining(evidence.fetching() * synchronous, Remedy::AsyncReads { synchronous })
        .filter(|_| synchronous >= 0.5 && !evidence.has_slack() && !evidence.is_saturated())
}

fn shards(evidence: &Evidence) -> Option<Advice> {
    let WaitEvidence { metadata, files_per_s, reads_per_file, .. } = evidence.waits;
    let are_small = files_per_s >= 50.0
        && reads_per_file <= 2.0
        && evidence.read_bytes().is_some_and(|size| size <= 4 * SMALL_READ_BYTES);
    let addressed = if are_small { metadata.midpoint(1.0) } else { metadata };
    let remedy = Remedy::Shards { metadata, target: evidence.target.clone() };
    gaining(evidence.reading() * addressed, remedy).filter(|_| addressed >= 0.25)
}

fn request_size(evidence: &Evidence) -> Option<Advice> {
    let mean = evidence.read_bytes().filter(|&size| size < SMALL_READ_BYTES)?;
    let (wanted, for_data) = (4 * SMALL_READ_BYTES, 1.0 - evidence.waits.metadata);
    let gain = evidence.reading() * for_data * (1.0 - mean as f64 / wanted as f64);
    gaining(gain, Remedy::RequestSize { mean, wanted })
}

fn alignment(evidence: &Evidence) -> Option<Advice> {
    let unaligned = Some(evidence.block.unaligned).filter(|&share| share >= 0.25)?;
    unquantified(evidence.reading(), Remedy::Alignment { unaligned })
}

fn read_ahead(evidence: &Evidence) -> Option<Advice> {
    let BlockEvidence { sequential, read_ahead_bytes, mean_bytes, .. } = evidence.block;
    let window = read_ahead_bytes.filter(|&window| window < 2 << 20 && sequential >= 0.7)?;
    mean_bytes.filter(|&size| size <= window.max(4096) && 2 * size >= window)?;
    gaining(evidence.reading() * sequential, Remedy::ReadAhead { sequential, window })
}

fn direct_io(evidence: &Evidence) -> Option<Advice> {
    let amplification = evidence.amplification.filter(|&factor| factor >= 2.0)?;
    gaining(evidence.reading() * (1.0 - 1.0 / amplification), Remedy::DirectIo { amplification })
}

fn cache_tier(evidence: &Evidence) -> Option<Advice> {
    let times = evidence.waits.times_ns?;
    let is_slow_disk =
        !evidence.block.is_nvme && times.p50 >= 1_000_000 && !evidence.is_saturated();
    let remedy = Remedy::CacheTier { mean_ns: times.mean, target: evidence.target.clone() };
    gaining(evidence.fetching(), remedy).filter(|_| evidence.is_remote || is_slow_disk)
}

fn scheduler(evidence: &Evidence) -> Option<Advice> {
    let (block, queued) = (&evidence.block, evidence.block.in_scheduler);
    let (disk, name) =
        block.scheduler.clone().filter(|(_, name)| name != "none" && queued >= 0.25)?;
    gaining(evidence.reading() * queued, Remedy::Scheduler { disk, name, queued })
}

fn stripe_size(evidence: &Evidence) -> Option<Advice> {
    let requests = evidence.block.requests_per_io;
    let chunk = evidence.block.chunk_bytes.filter(|&chunk| chunk < 256 << 10 && requests >= 4.0)?;
    unquantified(evidence.reading(), Remedy::StripeSize { chunk, requests })
}

fn hot_device(evidence: &Evidence) -> Option<Advice> {
    let (disk, share, disks) = evidence.block.hottest.clone()?;
    let gain = evidence.reading() * (share - 1.0 / disks as f64);
    gaining(gain, Remedy::HotDevice { disk, share, disks })
        .filter(|_| disks > 1 && share >= 1.6 / disks as f64)
}

fn neighbour(evidence: &Evidence) -> Option<Advice> {
    let (name, pid, share) =
        evidence.block.neighbour.clone().filter(|(.., share)| *share >= 0.3)?;
    gaining(evidence.reading() * share, Remedy::Neighbour { name, pid, share })
}

fn throttle(evidence: &Evidence) -> Option<Advice> {
    let held = Some(evidence.block.throttled).filter(|&share| share >= 0.25);
    let addressed = held.or(evidence.block.is_throttled_unseen.then_some(1.0))?;
    gaining(evidence.reading() * addressed, Remedy::Throttle { held })
}

fn slow_path(evidence: &Evidence) -> Option<Advice> {
    let (path, factor, share) = evidence.block.slow_path.clone()?;
    gaining(evidence.reading() * share * (1.0 - 1.0 / factor), Remedy::SlowPath { path, factor })
}

fn full_link(evidence: &Evidence) -> Option<Advice> {
    let (link, used) = evidence.full_link()?.clone();
    gaining(evidence.fetching(), Remedy::FullLink { link, used })
}

fn retransmits(evidence: &Evidence) -> Option<Advice> {
    let share = Some(evidence.network.retransmitted).filter(|&share| share >= 0.005)?;
    unquantified(evidence.fetching(), Remedy::Retransmits { share }).filter(|_| evidence.is_remote)
}

fn decoding(evidence: &Evidence) -> Option<Advice> {
    let ThreadShares { threads, running, cpu_wait, .. } =
        evidence.loader.unwrap_or(evidence.trainer);
    // Its wait for a CPU shrinks too only if it is the job itself that fills them.
    let own = if evidence.cpu_use >= 0.8 { 1.0 } else { running / (running + cpu_wait).max(1e-9) };
    let has_loader = evidence.loader.is_some();
    // The CPU work on the chain may be someone else's, such as a helper of the trainer.
    let most = (running + cpu_wait) * threads.max(1.0);
    gaining((evidence.savings.cpu * own).min(most), Remedy::Decoding { running, has_loader })
}

fn more_cpus(evidence: &Evidence) -> Option<Advice> {
    let cpu_wait = evidence.loader.unwrap_or(evidence.trainer).cpu_wait;
    let remedy = Remedy::MoreCpus { cpu_wait, limit: evidence.cpu_limit.clone() };
    gaining(evidence.savings.cpu, remedy).filter(|_| cpu_wait >= 0.15)
}

fn async_checkpoints(evidence: &Evidence) -> Option<Advice> {
    let idle = evidence.savings.writes + evidence.savings.uploads;
    gaining(idle, Remedy::AsyncCheckpoints { idle })
}

fn pinned_memory(evidence: &Evidence) -> Option<Advice> {
    let idle = evidence.savings.pageable;
    gaining(idle, Remedy::PinnedMemory { idle })
}

/// Only data that reaches the GPU as it was read can pass the CPU by.
fn gpudirect(evidence: &Evidence) -> Option<Advice> {
    let BlockEvidence { bytes_per_s: rate, mean_bytes, is_nvme, .. } = evidence.block;
    let is_undecoded = (rate / 2.0..=rate * 2.0).contains(&evidence.pcie_bytes_per_s);
    let size =
        mean_bytes.filter(|&size| size >= 512 << 10 && is_nvme && rate >= 1e9 && is_undecoded)?;
    let stall = evidence.savings.cpu.max(evidence.reading());
    unquantified(stall, Remedy::Gpudirect { rate: rate as u64, size })
}

fn not_storage(evidence: &Evidence) -> Option<Advice> {
    let savings = &evidence.savings;
    let is_cleared = evidence.is_conclusive
        && matches!(evidence.cause, Cause::Compute | Cause::Cpu | Cause::Other)
        && savings.data + savings.unexplained < WORTHWHILE;
    is_cleared
        .then_some(Advice { remedy: Remedy::NotStorage { saving: savings.storage }, gain: None })
}
