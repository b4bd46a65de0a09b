//! What the replay finds of a trainer's time.

use std::ops::Range;

use super::chain::Chain;
use crate::diagnose::sums::{Largest, additive};
use crate::model::{Access, OwnerId, WaitTarget};

additive! {
    /// Of a trainer's sleeps, in seconds. Its own waits on storage and its pauses are not among them.
    Replayed {
        /// All that the replay has seen end.
        followed: f64,
        /// What each experiment takes off those.
        data: f64,
        storage: f64,
        network: f64,
        writes: f64,
        uploads: f64,
        cpu: f64,
        data_or_unknown: f64,
        all: f64,
        back_off: f64,
        worker_starts: f64,
        /// The time of each delay on the path to the trainer, with the part that its GPU's work hides.
        reading: f64,
        writing: f64,
        computing: f64,
        /// What is left of the waits for its own helpers, and of those for other ranks.
        for_helpers: f64,
        for_ranks: f64,
        /// Waits for its loader that are not for Python's lock, and so show that it does not poll.
        for_batches: f64,
        /// Sleeps that no thread ended. The wait for a GPU can be one.
        timed_out: f64,
        /// Pauses between two requests to a peer, which may be waits for the GPU too.
        backing_off: f64,
    }
}

/// Where a trainer's gains come from, in seconds.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// What each would save alone.
    pub targets: Largest<WaitTarget>,
    pub chains: Largest<Chain>,
}

impl Origins {
    pub fn merge(&mut self, other: &Self, share: f64) {
        other
            .targets
            .iter()
            .for_each(|(target, seconds)| self.targets.add(target, share * seconds));
        other.chains.iter().for_each(|(chain, seconds)| self.chains.add(chain, share * seconds));
    }

    /// The heaviest to a target that fits. The targets are tried by what they would save alone.
    pub fn chain(&self, fits: impl Fn(WaitTarget) -> bool) -> Option<Chain> {
        let chains = || self.chains.iter().filter(|(chain, _)| fits(chain.target));
        let mut targets = self.targets.iter().map(|(target, _)| target);
        let target = targets.find(|target| chains().any(|(chain, _)| chain.target == *target));
        let to_it = || chains().filter(|(chain, _)| target.is_none_or(|own| own == chain.target));
        // Each short-lived reader has a chain of its own, so the operation is chosen by their sum.
        let mut accesses = Largest::default();
        to_it().for_each(|(chain, seconds)| accesses.add(chain.access, seconds));
        let (access, _) = accesses.iter().next()?;
        to_it().map(|(chain, _)| chain).find(|chain| chain.access == access)
    }
}

/// For a time range of one process's trainer.
#[derive(Default)]
pub struct Credit {
    pub process: OwnerId,
    pub span: Range<u64>,
    pub replayed: Replayed,
    /// The seconds of it that the trainer itself waited on storage.
    pub own_storage: Option<(f64, Access)>,
    pub origins: Origins,
    /// The trainer slept until another rank had arrived, as it does with gloo.
    pub is_collective: bool,
}
