//! What removing a delay saves, in whole or in part, and whether more requests at once would help.

use super::{
    evidence::Evidence,
    queueing::Queueing,
    remedy::{Advice, Gain, Remedy, Room},
};

/// Within the model's error, a smaller gain is none.
pub const WORTHWHILE: f64 = 0.05;
/// A stage that only just keeps up still stalls the job whenever its times vary.
pub const HEADROOM: f64 = 1.3;
/// One stream that is this fast may be all that its link or its disk can carry.
pub const FAST_STREAM_BYTES_PER_S: f64 = 100e6;

pub fn gaining(gain: Gain, remedy: Remedy) -> Option<Advice> {
    (gain.most() >= Some(WORTHWHILE)).then_some(Advice { remedy, gain })
}

/// For a remedy that is called for, but of whose effect no measurement says anything.
pub fn unquantified(stall: f64, remedy: Remedy) -> Option<Advice> {
    (stall >= WORTHWHILE).then_some(Advice { remedy, gain: Gain::Unknown })
}

pub fn about_if(is_sure: bool, gain: f64) -> Gain {
    if is_sure { Gain::About(gain) } else { Gain::AtMost(gain) }
}

/// How many times as fast the job runs once it saves `gain`.
pub fn speedup(gain: f64) -> f64 {
    1.0 / (1.0 - gain).max(0.02)
}

/// A delay on the path to the trainer, in shares of wall-clock time.
#[derive(Clone, Copy)]
pub struct Delay {
    /// Of removing all of it.
    pub saving: f64,
    time: f64,
}

impl Delay {
    pub fn new(saving: f64, time: f64) -> Self {
        Self { saving, time: time.min(1.0).max(saving).max(1e-9) }
    }

    /// What removing a part of it saves.
    pub fn cut_by(self, part: f64) -> f64 {
        (part.clamp(0.0, 1.0) * self.time).min(self.saving)
    }

    /// The part whose removal saves as much as removing all.
    pub fn part_to_cut(self) -> f64 {
        1.0 - (1.0 - self.saving / self.time) / HEADROOM
    }

    /// The same as a factor. None if only removing all of it will do.
    pub fn speedup_needed(self) -> Option<f64> {
        Some(self.part_to_cut()).filter(|part| *part < 0.95).map(speedup)
    }
}

impl Evidence {
    /// The waits for reads from storage.
    pub(super) fn reading(&self) -> Delay {
        self.delay_of_reads(self.savings.storage - self.savings.writes)
    }

    /// The same with those for downloads.
    pub(super) fn fetching(&self) -> Delay {
        let downloading = self.savings.network - self.savings.uploads;
        self.delay_of_reads(self.reading().saving.max(downloading))
    }

    fn delay_of_reads(&self, saving: f64) -> Delay {
        let time = self.savings.reading.max(self.savings.ceaseless_reads);
        match self.reads.saving.filter(|own| *own < saving) {
            Some(own) => Delay::new(own, time * own / saving),
            None => Delay::new(saving, time),
        }
    }

    pub(super) fn room(&self) -> Room {
        Room { target: self.reads.target.clone(), queueing: self.reads.queueing }
    }

    /// More requests at once would only queue.
    pub(super) fn is_saturated(&self) -> bool {
        let is_crowded = self.block.neighbour.as_ref().is_some_and(|(.., share)| *share >= 0.5)
            && matches!(self.reads.queueing, Queueing::Unknown { .. });
        let is_full = self.reads.queueing.is_saturated() || self.block.queued >= 0.5;
        self.fetching().saving >= WORTHWHILE && (is_full || is_crowded || self.is_at_a_limit())
    }

    /// Whether to expect that more requests at once take no longer each. One request at a time
    /// cannot show that. But NVMe and network stores are built for many, and a slow stream there
    /// waits for round trips.
    pub(super) fn has_room(&self) -> bool {
        let reads = &self.reads;
        let is_slow_stream = match (reads.peer, reads.mean_bytes.zip(reads.times_ns)) {
            (Some(peer), _) => peer.until_first_byte >= 0.5,
            (_, Some((bytes, times))) => {
                1e9 * bytes as f64 <= FAST_STREAM_BYTES_PER_S * times.mean as f64
            }
            _ => true,
        };
        self.fetching().saving < WORTHWHILE
            || matches!(reads.queueing, Queueing::SideBySide { .. })
            || reads.queueing.is_one_at_a_time()
                && (reads.is_remote || self.block.is_nvme)
                && is_slow_stream
    }

    pub(super) fn has_slack(&self) -> bool {
        self.loader.as_ref().is_some_and(|loader| loader.idle >= 0.4)
    }
}
