//! What removing each delay would save, and which cause that names.

use serde::Serialize;

use super::slice::Slice;
use crate::diagnose::sums::additive;

/// Under this share of idle time, the GPU is the limit.
pub const IDLE_THRESHOLD: f64 = 0.1;
const EXPLAINS: f64 = 2.0 / 3.0;
/// Less of the GPU's signal than this gives no verdict.
const FEWEST_SECONDS: f64 = 1.0;
/// The model's measured error, rounded up; see docs/verdict.md.
const MARGIN: f64 = 0.05;
/// By how much two measurements of one job's idle share differ.
const IDLE_NOISE: f64 = 0.02;
/// As much time in doubt as would count as a stall.
const DOUBTFUL: f64 = IDLE_THRESHOLD;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Compute,
    Storage,
    Cpu,
    Network,
    Other,
    Mixed,
    #[default]
    Unknown,
}

/// What the trainer spends the GPU's idle time on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrainerLimit {
    Copies,
    Launches,
}

/// Why there is no cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    NoGpuSignal,
    /// The `sched` source is off.
    NoThreadTimes,
    TooShort,
    /// The idlest rank's threads were not watched.
    Untraced,
    /// The trainer waits, but not for anything that was seen.
    Unexplained,
}

additive! {
    /// Shares of wall-clock time. The savings overlap, so they need not add up to `idle`.
    Judgement {
        idle: f64,
        /// Storage and the network together.
        data: f64,
        storage: f64,
        /// Part of `storage`.
        writes: f64,
        network: f64,
        /// Part of `network`.
        uploads: f64,
        cpu: f64,
        other: f64,
        /// Part of `other`: waits for the work of other ranks.
        for_ranks: f64,
        /// Parts of `other` too: copies to the GPU, and work that is mostly launches of kernels.
        copy: f64,
        launching: f64,
        /// Part of `copy`.
        pageable: f64,
        /// 1 where the copies were measured.
        sees_cuda: f64,
        /// The part of `idle` in which the mean rank's GPU looks busy, but only spins for the others.
        mean_spun: f64,
        /// More idle time, if ranks that seem independent do wait for each other.
        maybe_in_turn: f64,
        /// What a loader with enough threads would save, on the CPUs that it has.
        more_workers: f64,
        /// Part of `network`: the pauses between two requests.
        back_off: f64,
        /// What workers that stayed alive would save.
        worker_starts: f64,
        /// What threads that take turns would save as processes.
        turns: f64,
        /// The time of each delay on the path to the trainer. Removing a part of the delay saves
        /// that part of this time, until something else limits the job.
        reading: f64,
        writing: f64,
        computing: f64,
        unexplained: f64,
        /// The most that is lost if other ranks starve while this one spins for them.
        in_turn: f64,
        /// What `data` would grow by if the slowest stage that was seen set no limit after all,
        /// and the trainer only spun.
        beyond_floor: f64,
        /// What it would shrink by if the trainer's work could no longer overlap with the GPU's.
        overlap: f64,
        /// The time that a thread of the loader which never pauses spends on reads.
        ceaseless_reads: f64,
        /// The time in which too many events were lost.
        lossy: f64,
        /// 1 where it comes from a replay.
        replayed: f64,
    }
}

impl Judgement {
    pub fn savings(&self) -> [(Cause, f64); 4] {
        [
            (Cause::Other, self.other),
            (Cause::Cpu, self.cpu),
            (Cause::Network, self.network),
            (Cause::Storage, self.storage),
        ]
    }

    pub fn cause(&self) -> Cause {
        let largest =
            self.savings().into_iter().max_by(|(_, one), (_, other)| one.total_cmp(other));
        // Where cheaper decoding would do as well as faster reads, the reads are the question.
        let for_data = [(Cause::Storage, self.storage), (Cause::Network, self.network)];
        let explains =
            |(_, saving): &(Cause, f64)| self.replayed > 0.5 && *saving >= EXPLAINS * self.idle;
        let for_data = for_data
            .into_iter()
            .filter(explains)
            .max_by(|(_, one), (_, other)| one.total_cmp(other));
        match for_data.or(largest) {
            _ if self.idle < IDLE_THRESHOLD => Cause::Compute,
            Some((cause, saving)) if saving >= EXPLAINS * self.idle => cause,
            _ if self.unexplained >= EXPLAINS * self.idle => Cause::Unknown,
            _ => Cause::Mixed,
        }
    }

    /// Whether the GPUs look much busier than they are.
    pub fn is_mostly_spinning(&self) -> bool {
        self.replayed > 0.5 && self.mean_spun >= (self.idle / 3.0).max(MARGIN)
    }

    pub fn trainer_limit(&self) -> Option<TrainerLimit> {
        let limits = [(TrainerLimit::Copies, self.copy), (TrainerLimit::Launches, self.launching)];
        let mostly = limits.into_iter().find(|(_, share)| *share > self.other / 2.0);
        mostly.filter(|_| self.other >= MARGIN).map(|(limit, _)| limit)
    }

    /// Ranks that are late in turn, more briefly than a GPU's samples, each look busy.
    pub fn may_starve_in_turn(&self) -> bool {
        self.idle < IDLE_THRESHOLD && self.in_turn >= IDLE_THRESHOLD
    }

    /// The GPU is busy, but perhaps only on batches that were read before.
    pub fn may_be_draining(&self) -> bool {
        self.idle < IDLE_THRESHOLD && self.ceaseless_reads >= 0.5
    }

    /// Whether enough is in doubt that a small saving proves nothing.
    pub fn is_in_doubt(&self) -> bool {
        self.unexplained + self.beyond_floor + self.maybe_in_turn >= DOUBTFUL || self.lossy > 0.0
    }

    /// Idle time that nothing explains may be this delay's after all. And reading takes CPU time,
    /// which is not told from decoding.
    pub fn range(&self, saving: f64) -> [f64; 2] {
        let highest = saving + MARGIN + self.unexplained + self.beyond_floor + self.cpu.min(MARGIN);
        let unseen = if self.may_starve_in_turn() { self.in_turn } else { self.maybe_in_turn };
        let idle = (self.idle + self.replayed * IDLE_NOISE).min(1.0);
        [(saving - MARGIN - self.overlap).max(0.0), highest.min(idle).max(saving) + unseen]
    }
}

impl Doubt {
    pub fn about(slice: &Slice, judgement: Option<&Judgement>) -> Option<Self> {
        match judgement {
            None => Some(Self::NoGpuSignal),
            Some(_) if slice.covered < FEWEST_SECONDS => Some(Self::TooShort),
            Some(judgement) if judgement.cause() != Cause::Unknown => None,
            Some(_) if slice.time.watched < slice.length / 2.0 => Some(Self::Untraced),
            Some(_) => Some(Self::Unexplained),
        }
    }
}
