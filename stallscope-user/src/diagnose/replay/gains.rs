//! How far a thread is ahead of its recorded self, in each of the experiments.

use std::ops::{Index, IndexMut};

use crate::model::{Access, SECOND_NS, WaitTarget};

/// Each experiment removes some delays. Those past the named ones remove a single mount or peer.
pub type Experiment = usize;
pub const DATA: Experiment = 0;
pub const STORAGE: Experiment = 1;
pub const NETWORK: Experiment = 2;
pub const WRITES: Experiment = 3;
pub const UPLOADS: Experiment = 4;
pub const CPU: Experiment = 5;
/// `DATA`, and the sleeps that nothing explains.
pub const DATA_OR_UNKNOWN: Experiment = 6;
pub const ALL: Experiment = 7;
/// The pauses between two requests to a peer.
pub const BACK_OFF: Experiment = 8;
/// What workers do before their first batch, and the waits for them to exit.
pub const WORKER_STARTS: Experiment = 9;
/// These remove only a `PART` of their delays, and so show what a partial remedy saves.
pub const PART_OF_READS: Experiment = 10;
pub const PART_OF_WRITES: Experiment = 11;
pub const PART_OF_CPU: Experiment = 12;
/// Small, so that the gain stays in proportion to it.
pub const PART: f64 = 0.125;
const NAMED: usize = 13;
const TARGETS: usize = 24;

/// A mount or a peer that has not been waited on for this long gives way to another.
const TARGET_KEPT_NS: u64 = 10 * SECOND_NS;

/// In seconds.
#[derive(Clone, Copy)]
pub struct Gains([f64; NAMED + TARGETS]);

impl Default for Gains {
    fn default() -> Self {
        Self([0.0; _])
    }
}

impl Index<Experiment> for Gains {
    type Output = f64;

    fn index(&self, experiment: Experiment) -> &f64 {
        &self.0[experiment]
    }
}

impl IndexMut<Experiment> for Gains {
    fn index_mut(&mut self, experiment: Experiment) -> &mut f64 {
        &mut self.0[experiment]
    }
}

impl Gains {
    pub fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
    }

    pub fn add(&mut self, experiments: impl IntoIterator<Item = Experiment>, seconds: f64) {
        experiments.into_iter().for_each(|experiment| self[experiment] += seconds);
    }

    pub fn remove_computing(&mut self, seconds: f64) {
        self.add([CPU, ALL], seconds);
        self[PART_OF_CPU] += PART * seconds;
    }

    /// After a wait of `seconds` for a thread with the gains of `waker`. The wait shrinks by as
    /// much as that one is further ahead, and never grows.
    pub fn after_wait(&self, waker: &Self, seconds: f64) -> Self {
        self.zip(waker, |own, wakers| wakers.clamp(own, own + seconds))
    }
}

/// The mounts and peers that have an experiment, each with when it was last waited on.
#[derive(Default)]
pub struct Targets([Option<(WaitTarget, u64)>; TARGETS]);

impl Targets {
    /// Those that remove a wait, and the one among them that has just passed to this target.
    pub fn experiments(
        &mut self,
        (target, access): (WaitTarget, Access),
        now_ns: u64,
    ) -> (impl Iterator<Item = Experiment> + use<>, Option<Experiment>) {
        let known = self.0.iter().position(|slot| slot.is_some_and(|(held, _)| held == target));
        let own = known.or_else(|| {
            let is_free = |slot: &Option<(_, u64)>| {
                slot.is_none_or(|(_, used_ns)| used_ns + TARGET_KEPT_NS < now_ns)
            };
            self.0.iter().position(is_free)
        });
        if let Some(index) = own {
            self.0[index] = Some((target, now_ns));
        }
        let (class, writes) = match target {
            WaitTarget::Peer(_) => (NETWORK, UPLOADS),
            _ => (STORAGE, WRITES),
        };
        let narrow = [own.map(|index| NAMED + index), (access == Access::Write).then_some(writes)];
        let all =
            [DATA, class, DATA_OR_UNKNOWN, ALL].into_iter().chain(narrow.into_iter().flatten());
        (all, narrow[0].filter(|_| known.is_none()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Experiment, WaitTarget)> {
        (NAMED..).zip(&self.0).filter_map(|(experiment, slot)| Some((experiment, slot.as_ref()?.0)))
    }
}
