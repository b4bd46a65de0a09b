//! Advice for a job that runs into a limit which someone has set.

use super::{
    evidence::Evidence,
    prediction::{Delay, HEADROOM, WORTHWHILE, gaining, speedup},
    remedy::{Advice, Gain, Remedy},
};

/// A link carries no more than this share of its speed as data.
const FULL_LINK: f64 = 0.85;
/// Less of the reads' time is not what limits them.
const NOTABLE: f64 = 0.25;

impl Evidence {
    pub(super) fn is_at_a_limit(&self) -> bool {
        self.throttled().is_some() || self.full_link().is_some() || self.backs_off()
    }

    /// The part of the reads' time that a cgroup adds, or all of it if that was not measured.
    fn throttled(&self) -> Option<f64> {
        let block = &self.block;
        let is_limited = block.is_throttled_unseen || block.limit.is_some();
        Some(block.throttled).filter(|share| *share >= NOTABLE).or(is_limited.then_some(1.0))
    }

    fn full_link(&self) -> Option<&(String, f64)> {
        self.network
            .fullest_link
            .as_ref()
            .filter(|(_, used)| self.reads.is_remote && *used >= FULL_LINK)
    }

    fn backs_off(&self) -> bool {
        self.savings.back_off >= WORTHWHILE.max(NOTABLE * self.savings.network)
    }
}

pub fn throttle(evidence: &Evidence) -> Option<Advice> {
    let gain = evidence.reading().cut_by(evidence.throttled()?);
    let held = Some(evidence.block.throttled).filter(|share| *share >= NOTABLE);
    let limit = evidence.block.limit.clone().map(|(limit, disk)| {
        let to = two_digits(limit.per_s as f64 * speedup(gain) * HEADROOM);
        (limit, disk, to)
    });
    gaining(Gain::About(gain), Remedy::Throttle { held, limit })
}

pub fn memory_limit(evidence: &Evidence) -> Option<Advice> {
    let memory = evidence.memory.clone().filter(|memory| memory.refetched >= NOTABLE)?;
    let gain = evidence.reading().cut_by(memory.refetched * (1.0 - evidence.reads.metadata));
    // The job's own memory may take all of the present limit.
    let to =
        (memory.limit.bytes + memory.data_bytes.max(memory.limit.bytes)).next_multiple_of(1 << 20);
    gaining(Gain::About(gain), Remedy::MemoryLimit { memory, to })
}

pub fn rate_limit(evidence: &Evidence) -> Option<Advice> {
    let paused = Some(evidence.savings.back_off).filter(|_| evidence.backs_off())?;
    let reads = Box::new(evidence.reads.clone());
    gaining(
        Gain::About(paused),
        Remedy::RateLimit { paused, speedup: speedup(paused) * HEADROOM, reads },
    )
}

pub fn full_link(evidence: &Evidence) -> Option<Advice> {
    let ((link, used), Delay { saving, .. }) = (evidence.full_link()?.clone(), evidence.fetching());
    // The store behind the link may be the next limit.
    gaining(Gain::AtMost(saving), Remedy::FullLink { link, used, speedup: speedup(saving) })
}

/// Rounded up.
fn two_digits(value: f64) -> u64 {
    let whole = value.ceil() as u64;
    whole.checked_next_multiple_of(10u64.pow(whole.max(10).ilog10() - 1)).unwrap_or(whole)
}
