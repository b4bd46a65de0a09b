//! Predicts the experiment: how long the same work would take without each delay.

use serde::Serialize;

use super::slice::{Slice, additive};

/// Under this share of idle time, the GPU is the limit.
pub const IDLE_THRESHOLD: f64 = 0.1;
const EXPLAINS: f64 = 2.0 / 3.0;
/// Less of the GPU's signal than this gives no verdict.
const FEWEST_SECONDS: f64 = 1.0;
/// The model's measured error, rounded up; see docs/verdict.md.
const MARGIN: f64 = 0.05;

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
        storage: f64,
        /// Part of `storage`.
        writes: f64,
        network: f64,
        cpu: f64,
        other: f64,
        /// What a loader with enough threads would save, on the CPUs that it has.
        more_workers: f64,
        unexplained: f64,
        /// The most that is lost if other ranks starve while this one spins for them.
        in_turn: f64,
    }
}

impl Judgement {
    pub fn of(slice: &Slice) -> Option<Self> {
        let idle = slice.idle_share()?;
        let time = slice.time * (1.0 / slice.length);
        let (trainer, busy) = (time.trainer, 1.0 - idle);
        let starved = time.starved();
        let own_io = trainer.storage() + trainer.socket;
        // Without a delay the job runs at the pace of the next slowest part: the GPU, the
        // trainer's own chain of work, or the loader.
        let saving = |own: f64, loader_floor: f64, ceiling: f64| {
            let needed = busy.max(1.0 - starved - own).max(loader_floor);
            (1.0 - needed).min(own + ceiling).max(0.0)
        };
        // Decoding and a trainer's own code look alike when one thread does both.
        let decoding = time.unaided * (idle - own_io - starved).clamp(0.0, trainer.running);
        let storage = saving(
            trainer.storage(),
            time.floors.storage.max(time.cpu_floor),
            time.ceilings.storage,
        );
        let held_up = (own_io + trainer.queued + decoding + starved.min(time.ceiling)).min(idle);
        let other = (idle - held_up).min(trainer.running + trainer.other);
        let own_reads = time.unaided * (own_io - trainer.writing) + decoding;
        let waits = trainer.storage() + time.ceilings.storage;
        Some(Self {
            idle,
            storage,
            writes: storage
                * ((trainer.writing + time.ceiling_for_writes) / waits.max(1e-9)).min(1.0),
            network: saving(
                trainer.socket,
                time.floors.network.max(time.cpu_floor),
                time.ceilings.network,
            ),
            cpu: saving(trainer.queued + decoding, time.floors.cpu, time.ceilings.cpu),
            other,
            more_workers: saving(own_reads, time.cpu_floor, time.ceiling),
            unexplained: idle - held_up - other,
            in_turn: time.starved_elsewhere.min(busy),
        })
    }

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
        match largest {
            _ if self.idle < IDLE_THRESHOLD => Cause::Compute,
            Some((cause, saving)) if saving >= EXPLAINS * self.idle => cause,
            _ if self.unexplained >= EXPLAINS * self.idle => Cause::Unknown,
            _ => Cause::Mixed,
        }
    }

    /// Ranks that are late in turn, more briefly than a GPU's samples, each look busy.
    pub fn may_starve_in_turn(&self) -> bool {
        self.idle < IDLE_THRESHOLD && self.in_turn >= IDLE_THRESHOLD
    }

    /// Idle time that nothing explains may be this delay's after all. And reading takes CPU time,
    /// which is not told from decoding.
    pub fn range(&self, saving: f64) -> [f64; 2] {
        let highest = saving + MARGIN + self.unexplained + self.cpu.min(MARGIN);
        let unseen = if self.may_starve_in_turn() { self.in_turn } else { 0.0 };
        [(saving - MARGIN).max(0.0), highest.min(self.idle).max(saving) + unseen]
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
