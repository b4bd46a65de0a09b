//! Where the time of processes and of a job's threads went, and what the page cache served.

use serde::Serialize;

use crate::diagnose::{RankTime, Slice, Spent};
use crate::model::{Access, Activity, WaitCell, WaitStats, WaitTarget};
use crate::query::figures::{rounded, seconds};
use crate::store::{Job, Store, Subject, Totals};

/// Summed over a process's threads.
#[derive(Serialize)]
pub struct ProcessTime {
    pub running_s: f64,
    pub cpu_wait_s: f64,
    pub device_s: f64,
    pub filesystem_s: f64,
    pub socket_s: f64,
    pub unknown_s: f64,
    pub sleeps: u64,
    pub preemptions: u64,
}

impl ProcessTime {
    pub fn blocked_s(&self) -> f64 {
        self.device_s + self.filesystem_s + self.socket_s
    }

    pub fn new(activity: &Activity) -> Self {
        Self {
            running_s: seconds(activity.running_ns),
            cpu_wait_s: seconds(activity.queued_ns),
            device_s: seconds(activity.device_ns),
            filesystem_s: seconds(activity.filesystem_ns),
            socket_s: seconds(activity.socket_ns),
            unknown_s: seconds(activity.unknown_ns),
            sleeps: activity.sleeps,
            preemptions: activity.preemptions,
        }
    }
}

/// Shares of the mean thread's time.
#[derive(Clone, Default, Serialize)]
pub struct Breakdown {
    pub threads: f64,
    pub running: f64,
    pub cpu_wait: f64,
    pub device: f64,
    pub filesystem: f64,
    pub socket: f64,
    pub other: f64,
    pub idle: f64,
    pub sleeps_per_s: f64,
    pub preemptions_per_s: f64,
}

impl Breakdown {
    pub fn of_loader(time: &RankTime) -> Option<Self> {
        Self::new(time.readers, time.reader_time, time.watched)
    }

    pub fn of_trainer(time: &RankTime) -> Option<Self> {
        Self::new(time.trainer, time.watched, time.watched)
    }

    pub fn switches_per_s(&self) -> f64 {
        self.sleeps_per_s + self.preemptions_per_s
    }

    /// `spent` is of threads whose lives add up to `thread_time`, within `length` seconds.
    fn new(spent: Spent, thread_time: f64, length: f64) -> Option<Self> {
        let mean = spent * (1.0 / thread_time.max(spent.active()));
        (thread_time > 0.0).then(|| Self {
            threads: (10.0 * thread_time / length).round() / 10.0,
            running: rounded(mean.running),
            cpu_wait: rounded(mean.queued),
            device: rounded(mean.device),
            filesystem: rounded(mean.filesystem),
            socket: rounded(mean.socket),
            other: rounded(mean.other),
            idle: rounded((1.0 - mean.active()).max(0.0)),
            sleeps_per_s: mean.sleeps.round(),
            preemptions_per_s: mean.preemptions.round(),
        })
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Caching {
    pub asked_bytes: u64,
    pub fetched_bytes: u64,
    /// Of the bytes asked for.
    pub cached: Option<f64>,
    /// Bytes fetched for each byte asked for.
    pub amplification: Option<f64>,
}

impl Caching {
    /// Of the threads that load the job's data.
    pub fn of(store: &Store, totals: &Totals, job: &Job, slice: &Slice) -> Self {
        let (scope, time) = (store.scope(), &slice.time);
        let mut reading = time.readers;
        reading += time.trainer * (time.unaided / slice.length.max(1e-9)).round();
        let waits = scope.keyed_waits(&totals.counts, Subject::Selected);
        let waits = waits.filter(|(cell, _)| scope.judged().is_in(cell.owner, job));
        let bytes = [reading.asked_bytes, reading.fetched_bytes, reading.filled_bytes];
        Self::new(store, bytes.map(|bytes| bytes as u64), waits)
    }

    /// The kernel counts neither what mmap, libaio and io_uring ask for, nor what some filesystems
    /// fetch past the page cache. The waits tell whether any of that went on.
    pub fn new<'a>(
        store: &Store,
        [asked_bytes, fetched_bytes, filled_bytes]: [u64; 3],
        waits: impl Iterator<Item = (&'a WaitCell, &'a WaitStats)>,
    ) -> Self {
        const READ_AHEAD_BYTES: u64 = 128 << 10;
        let (mut uncounted, mut remote_reads) = (0, 0);
        for (cell, stats) in waits {
            // Lustre reads ahead in threads of its own.
            let is_lustre =
                store.catalog().mount(cell.target).is_some_and(|own| own.filesystem == "lustre");
            match (cell.access, cell.target) {
                (Access::Read, _) if is_lustre => uncounted += asked_bytes / READ_AHEAD_BYTES,
                (Access::Fault | Access::AsyncRead, _) | (_, WaitTarget::Peer(_)) => {
                    uncounted += stats.wait_ns.count()
                }
                (Access::Read, WaitTarget::Filesystem(_)) => remote_reads += stats.wait_ns.count(),
                _ => {}
            }
        }
        // Any program faults a little. A read that had to wait fetched about a page, or more.
        let is_known = asked_bytes != 0
            && uncounted * READ_AHEAD_BYTES <= asked_bytes / 20
            && fetched_bytes >= 2048 * remote_reads;
        // Direct reads pass the page cache by. What else was asked for came from pipes and sockets.
        let is_direct = 2 * filled_bytes < fetched_bytes;
        let amplification =
            (is_known && !is_direct).then(|| fetched_bytes as f64 / asked_bytes as f64);
        let cached = amplification.map(|fetched| rounded((1.0 - fetched).max(0.0)));
        Self { asked_bytes, fetched_bytes, cached, amplification: amplification.map(rounded) }
    }
}
