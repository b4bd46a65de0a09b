//! The samples that held a job up for some time, summed up.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use crate::model::{FrameId, OwnerId};

/// Of one tally. The lightest are left out, and their time goes to no code.
const SITES_KEPT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doing {
    Running,
    Storage,
    Network,
    /// It waits for the GIL, which the thread with this stack holds.
    Lock(FrameId),
    Sleeping,
}

/// What the trainer does meanwhile. The later, the likelier it only waits for a busy GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// It waits for a loader, storage or the network.
    Input,
    /// It runs Python, or waits to.
    Python,
    /// It runs without the GIL, as both an operator and a spinning wait do.
    Native,
    /// It sleeps for a set time, and may be polling.
    Pause,
    /// It synchronizes, or sleeps until a device wakes it.
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub is_trainer: bool,
    /// The innermost.
    pub frame: FrameId,
    pub doing: Doing,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub seconds: f64,
    pub samples: f64,
}

impl Weight {
    pub fn add(&mut self, other: Self, factor: f64) {
        self.seconds += factor * other.seconds;
        self.samples += factor * other.samples;
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub span: Range<u64>,
    /// The seconds of it in which the job was sampled.
    pub covered: f64,
    /// The seconds in which any rank waited for input. They come from the wake-ups, not the samples.
    pub input: f64,
    /// The seconds of all samples by rank, with those that `sites` has left out.
    pub classes: BTreeMap<(Class, OwnerId), f64>,
    pub sites: BTreeMap<Site, Weight>,
}

impl Tally {
    /// Leaves the span as it is.
    pub fn add(&mut self, other: &Self, factor: f64) {
        self.covered += factor * other.covered;
        self.input += factor * other.input;
        for (key, seconds) in &other.classes {
            *self.classes.entry(*key).or_default() += factor * seconds;
        }
        for (site, weight) in &other.sites {
            self.sites.entry(*site).or_default().add(*weight, factor);
        }
    }

    pub fn trim(&mut self) {
        let mut sites = Vec::from_iter(std::mem::take(&mut self.sites));
        sites.sort_by_key(|(_, weight)| Reverse((1e6 * weight.seconds) as u64));
        self.sites = sites.into_iter().take(SITES_KEPT).collect();
    }

    /// Of each rank.
    pub fn seconds(&self, class: Class) -> impl Iterator<Item = f64> {
        self.classes.iter().filter(move |((own, _), _)| *own == class).map(|(_, seconds)| *seconds)
    }
}
