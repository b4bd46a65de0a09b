//! Adds the samples to each interval, and keeps the child out of the trace.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, Weak},
    thread,
};

use stallscope_common::{
    Process,
    process_flags::{EXITED, IN_CGROUP},
};

use super::{
    protocol::CHILD_NAME,
    sampler::{Sampler, Shared, lock},
};
use crate::model::{Interval, OwnerId};
use crate::source::{bpf::c_text, clock::Clock};

/// Dropping it ends the sampling, and waits for nothing.
pub struct PythonFeed {
    shared: Arc<Mutex<Shared>>,
    children: BTreeSet<OwnerId>,
    tracer_pid: u32,
}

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
        // A child has the name of the thread that made it, which tells it from the COMMAND.
        let named = thread::Builder::new().name(CHILD_NAME.into());
        named.spawn(move || Sampler::run(&weak, clock)).expect("a thread can be started");
        Self { shared, children: BTreeSet::new(), tracer_pid: std::process::id() }
    }

    pub fn sampled(&self) -> Sampled {
        Sampled(Arc::downgrade(&self.shared))
    }

    /// Takes note of a new or changed process. A job's new worker is sampled from here on, however
    /// long the interval is. The sampler's child is returned without what would select it.
    pub fn screen(&mut self, process: &Process) -> Process {
        let Process { id, parent, flags, .. } = *process;
        if parent.pid() == Some(self.tracer_pid) && c_text(&process.comm) == CHILD_NAME {
            self.children.insert(id);
        }
        if self.children.contains(&id) {
            return Process { parent: OwnerId::UNKNOWN, flags: flags & !IN_CGROUP, ..*process };
        }
        let sampled = &mut lock(&self.shared).processes;
        if flags & EXITED != 0 {
            sampled.remove(&id);
        } else if sampled.contains(&parent) {
            sampled.insert(id);
        }
        *process
    }

    pub fn collect(&mut self, interval: &mut Interval, is_known: impl Fn(OwnerId) -> bool) {
        // The kernel side watches every child of the tracer.
        interval.threads.retain(|thread, _| !self.children.contains(&thread.owner));
        interval.stretches.retain(|stretch| !self.children.contains(&stretch.thread.owner));
        self.children.retain(|id| is_known(*id));
        let found = std::mem::take(&mut lock(&self.shared).found);
        interval.merge(Interval {
            end_ns: interval.end_ns,
            clock_step_ms: interval.clock_step_ms,
            ..found
        });
    }
}
