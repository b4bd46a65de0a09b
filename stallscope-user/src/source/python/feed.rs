//! Adds the samples to each interval.

use std::{
    sync::{Arc, Mutex, Weak},
    thread,
};

use stallscope_common::{Process, process_flags::EXITED};

use super::sampler::{Sampler, Shared, lock};
use crate::model::{Interval, OwnerId};
use crate::source::{clock::Clock, helpers::PYTHON_HELPER};

/// Dropping it ends the sampling, and waits for nothing.
pub struct PythonFeed(Arc<Mutex<Shared>>);

/// Where the jobs' processes are named.
pub struct Sampled(Weak<Mutex<Shared>>);

impl Sampled {
    /// Each is sampled until it exits.
    pub fn add(&self, processes: impl Iterator<Item = OwnerId>) {
        if let Some(shared) = self.0.upgrade() {
            let mut processes = processes.collect();
            lock(&shared).processes.append(&mut processes);
        }
    }
}

impl PythonFeed {
    pub fn start(clock: Clock) -> Self {
        let shared = Arc::default();
        let weak = Arc::downgrade(&shared);
        let named = thread::Builder::new().name(PYTHON_HELPER.into());
        named.spawn(move || Sampler::run(&weak, clock)).expect("a thread can be started");
        Self(shared)
    }

    pub fn sampled(&self) -> Sampled {
        Sampled(Arc::downgrade(&self.0))
    }

    /// A job's new worker is sampled from here on, however long the interval is.
    pub fn note_change(&self, process: &Process) {
        let sampled = &mut lock(&self.0).processes;
        if process.flags & EXITED != 0 {
            sampled.remove(&process.id);
        } else if sampled.contains(&process.parent) {
            sampled.insert(process.id);
        }
    }

    pub fn forget(&self, id: OwnerId) {
        lock(&self.0).processes.remove(&id);
    }

    pub fn collect(&self, interval: &mut Interval) {
        interval.add_findings(std::mem::take(&mut lock(&self.0).found));
    }
}
