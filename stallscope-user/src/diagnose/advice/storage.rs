//! Advice on the storage itself, and on checkpoints.

use super::{
    evidence::{BlockEvidence, Evidence, ReadEvidence},
    prediction::{Delay, HEADROOM, WORTHWHILE, about_if, gaining, speedup, unquantified},
    queueing::Queueing,
    remedy::{Advice, Gain, Remedy},
};
use crate::diagnose::stalls::judgement::Cause;

/// What a read takes on local NVMe.
const NVME_LATENCY_NS: f64 = 1e5;
const NVME_BYTES_PER_NS: f64 = 2.0;

impl Evidence {
    fn writing(&self) -> Delay {
        Delay::new(self.savings.writes + self.savings.uploads, self.savings.writing)
    }

    /// The writes take much longer than the job waits for them.
    fn writes_in_background(&self) -> bool {
        self.savings.writing > HEADROOM * self.writing().saving
    }
}

pub fn cache_tier(evidence: &Evidence) -> Option<Advice> {
    let (reads, is_nvme, delay) = (&evidence.reads, evidence.block.is_nvme, evidence.fetching());
    let times = reads.times_ns?;
    let on_nvme_ns = NVME_LATENCY_NS + reads.mean_bytes.unwrap_or(0) as f64 / NVME_BYTES_PER_NS;
    let is_nvme = is_nvme && !reads.is_remote;
    let gain = match is_nvme {
        true if reads.queueing.is_saturated() => delay.saving,
        true => return None,
        // A wait for a peer is for any part of a download.
        false if reads.peer.is_some() => delay.saving,
        false if reads.is_remote || times.mean as f64 >= 4.0 * on_nvme_ns => {
            delay.cut_by(1.0 - on_nvme_ns / times.mean as f64)
        }
        false => return None,
    };
    let (reads, speedup) = (Box::new(reads.clone()), delay.speedup_needed());
    gaining(Gain::About(gain), Remedy::CacheTier { reads, is_nvme, writes: false, speedup })
}

/// In the background, a write hides behind the training until the next, if that is long enough.
pub fn async_checkpoints(evidence: &Evidence) -> Option<Advice> {
    let (idle, target) = (evidence.writing().saving, evidence.write_target.clone());
    let rarer = Some(idle * speedup(idle)).filter(|factor| *factor > 1.0);
    gaining(Gain::About(idle), Remedy::AsyncCheckpoints { idle, rarer, target })
        .filter(|_| !evidence.writes_in_background())
}

/// For checkpoints that take longer than the training between them.
pub fn faster_checkpoints(evidence: &Evidence) -> Option<Advice> {
    let delay = Some(evidence.writing())
        .filter(|own| evidence.writes_in_background() || own.saving > 0.5)?;
    let reads =
        Box::new(ReadEvidence { target: evidence.write_target.clone(), ..ReadEvidence::default() });
    let remedy =
        Remedy::CacheTier { reads, is_nvme: false, writes: true, speedup: delay.speedup_needed() };
    gaining(Gain::About(delay.saving), remedy)
}

pub fn scheduler(evidence: &Evidence) -> Option<Advice> {
    let (block, queued) = (&evidence.block, evidence.block.in_scheduler);
    let (disk, name) =
        block.scheduler.clone().filter(|(_, name)| name != "none" && queued >= 0.25)?;
    // The requests may only move to the disk's own queue.
    gaining(
        Gain::AtMost(evidence.reading().cut_by(queued)),
        Remedy::Scheduler { disk, name, queued },
    )
    .filter(|_| !evidence.reads.queueing.is_saturated())
}

pub fn stripe_size(evidence: &Evidence) -> Option<Advice> {
    let requests = evidence.block.requests_per_io;
    let chunk = evidence.block.chunk_bytes.filter(|&chunk| chunk < 256 << 10 && requests >= 4.0)?;
    unquantified(evidence.reading().saving, Remedy::StripeSize { chunk, requests })
}

pub fn hot_device(evidence: &Evidence) -> Option<Advice> {
    let (disk, share, disks) = evidence.block.hottest.clone()?;
    let gain = evidence.reading().cut_by(share - 1.0 / disks as f64);
    gaining(Gain::AtMost(gain), Remedy::HotDevice { disk, share, disks })
        .filter(|_| disks > 1 && share >= 1.6 / disks as f64)
}

pub fn neighbour(evidence: &Evidence) -> Option<Advice> {
    let (name, pid, share) =
        evidence.block.neighbour.clone().filter(|(.., share)| *share >= 0.3)?;
    let is_queued = evidence.reads.queueing.is_saturated() || evidence.block.queued >= 0.5;
    let is_harmless = !is_queued && matches!(evidence.reads.queueing, Queueing::SideBySide { .. });
    let gain = about_if(is_queued, evidence.reading().cut_by(share));
    gaining(gain, Remedy::Neighbour { name, pid, share, room: evidence.room() })
        .filter(|_| !is_harmless)
}

pub fn slow_path(evidence: &Evidence) -> Option<Advice> {
    let (path, factor, share) = evidence.block.slow_path.clone()?;
    let gain = evidence.reading().cut_by(share * (1.0 - 1.0 / factor));
    gaining(Gain::About(gain), Remedy::SlowPath { path, factor })
}

pub fn retransmits(evidence: &Evidence) -> Option<Advice> {
    let share = Some(evidence.network.retransmitted).filter(|&share| share >= 0.005)?;
    unquantified(evidence.fetching().saving, Remedy::Retransmits { share })
        .filter(|_| evidence.reads.is_remote)
}

/// Only data that reaches the GPU as it was read can pass the CPU by.
pub fn gpudirect(evidence: &Evidence) -> Option<Advice> {
    let BlockEvidence { bytes_per_s: rate, mean_bytes, is_nvme, .. } = evidence.block;
    let is_undecoded = (rate / 2.0..=rate * 2.0).contains(&evidence.pcie_bytes_per_s);
    let size =
        mean_bytes.filter(|&size| size >= 512 << 10 && is_nvme && rate >= 1e9 && is_undecoded)?;
    let stall = evidence.savings.cpu.max(evidence.reading().saving);
    unquantified(stall, Remedy::Gpudirect { rate: rate as u64, size })
}

pub fn not_storage(evidence: &Evidence) -> Option<Advice> {
    let savings = &evidence.savings;
    let is_cleared = evidence.is_conclusive
        && matches!(evidence.cause, Cause::Compute | Cause::Cpu | Cause::Other)
        && savings.data + savings.unexplained < WORTHWHILE;
    let remedy = Remedy::NotStorage { saving: savings.storage };
    is_cleared.then_some(Advice { remedy, gain: Gain::Unknown })
}
