//! What is kept of a job for a time range. All of it is in seconds, and adds up.

use super::cuda::CudaTime;
use crate::diagnose::{
    replay::credit::{Origins, Replayed},
    sums::{Delays, Largest, additive, seconds},
    v1::ceilings::Ceilings,
};
use crate::model::{Access, Activity, OwnerId, WaitTarget};

additive! {
    /// A thread's time. The rest was idle.
    Spent {
        running: f64,
        queued: f64,
        device: f64,
        filesystem: f64,
        socket: f64,
        /// In sleeps of a set length, or of unknown cause, or for a helper thread.
        other: f64,
        /// Part of `other`.
        paused: f64,
        /// Idle, but too briefly to have run out of work: for example, waiting for Python's lock.
        contending: f64,
        /// As brief, in waits for a helper thread.
        briefly_helped: f64,
        /// Part of `contending`, in which Python's lock did not come in time.
        switch_timeouts: f64,
        /// Part of `device` and `filesystem`.
        writing: f64,
        sleeps: f64,
        preemptions: f64,
        deliveries: f64,
        asked_bytes: f64,
        fetched_bytes: f64,
        filled_bytes: f64,
    }
}

impl Spent {
    pub fn of(activity: &Activity) -> Self {
        Self {
            running: seconds(activity.running_ns),
            queued: seconds(activity.queued_ns),
            device: seconds(activity.device_ns),
            filesystem: seconds(activity.filesystem_ns),
            socket: seconds(activity.socket_ns),
            other: seconds(activity.unknown_ns)
                + seconds(activity.paused_ns)
                + seconds(activity.helped_ns),
            paused: seconds(activity.paused_ns),
            contending: 0.0,
            briefly_helped: 0.0,
            switch_timeouts: 0.0,
            writing: seconds(activity.writing_ns),
            sleeps: activity.sleeps as f64,
            preemptions: activity.preemptions as f64,
            deliveries: activity.deliveries as f64,
            asked_bytes: activity.asked_bytes as f64,
            fetched_bytes: activity.fetched_bytes as f64,
            filled_bytes: activity.filled_bytes as f64,
        }
    }

    pub fn storage(&self) -> f64 {
        self.device + self.filesystem
    }

    pub fn cpu(&self) -> f64 {
        self.running + self.queued
    }

    pub fn active(&self) -> f64 {
        self.cpu() + self.storage() + self.socket + self.other
    }
}

additive! {
    /// How a loader is divided into processes and threads. Each is multiplied by the time for which it held.
    Layout {
        /// The processes that hand data to the rank.
        workers: f64,
        /// 1 if threads of one process take turns at computing, and their number.
        turn_time: f64,
        turn_threads: f64,
        /// The workers that compute in a pool of threads, all those threads, and their CPU time.
        pools: f64,
        pool_threads: f64,
        pool_running: f64,
    }
}

additive! {
    /// One rank's threads, and those of the loader that feeds it.
    RankTime {
        /// The time for which its threads were watched.
        watched: f64,
        trainer: Spent,
        /// The time for which the trainer read its own data, with no loader.
        unaided: f64,
        /// Summed over the threads that do the loader's work, whose time is `reader_time`.
        readers: Spent,
        reader_time: f64,
        /// What the slowest stage of the loader would still need, without each delay.
        floors: Delays,
        replayed: Replayed,
        /// The time of the loader's thread that waits longest for data, by what it spends it on.
        most_blocked: Delays,
        /// The same among the threads that never pause.
        saturated: Delays,
        /// The time in which too many wake-ups were lost.
        lossy: f64,
        /// In place of those four, in a recording without stretches.
        v1: Ceilings,
        /// What the job's CPU work needs, given all the CPUs that it may use.
        cpu_floor: f64,
        /// The longest wait on storage among the other threads of the rank itself.
        inner_wait: f64,
        /// The time that the other ranks' GPUs idled for want of input.
        starved_elsewhere: f64,
        /// The time that its GPU only spun for other ranks, and what each experiment takes off that.
        spun: f64,
        of_other_ranks: Replayed,
        /// The same for the job's mean rank.
        mean_spun: f64,
        /// More such time, if ranks that seem independent do wait for each other.
        maybe_in_turn: f64,
        cuda: CudaTime,
        layout: Layout,
    }
}

impl RankTime {
    /// The time for which the trainer waited for input.
    pub fn starved(&self) -> f64 {
        (self.watched - self.trainer.active()).max(0.0)
    }

    /// What stands in for the GPU's busy time where that is not known.
    pub fn working(&self) -> f64 {
        let Self { trainer, replayed, .. } = self;
        let asleep = trainer.paused + replayed.timed_out + replayed.for_helpers;
        (trainer.cpu() + if self.v1.length > 0.0 { trainer.other } else { asleep })
            .clamp(0.0, self.watched)
    }
}

/// At each window it follows the rank whose GPU was idlest, since the others wait for that one.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub start_ns: u64,
    pub end_ns: u64,
    pub length: f64,
    /// The time for which the GPU's activity is known, and the part in which it worked.
    pub covered: f64,
    pub busy: f64,
    /// The time in which even the busiest other rank's GPU idled.
    pub others_idle: f64,
    /// The time in which it waited on storage or a peer at all.
    pub loading: f64,
    pub time: RankTime,
    /// By rank and GPU.
    pub idle: Largest<(OwnerId, Option<u32>)>,
    pub waits: Largest<(WaitTarget, Access)>,
    pub origins: Origins,
    /// The GPU has yet to do its first work.
    pub is_startup: bool,
}

impl Slice {
    pub fn merge(&mut self, next: &Self) {
        if self.length == 0.0 {
            (self.start_ns, self.is_startup) = (next.start_ns, next.is_startup);
        }
        self.end_ns = next.end_ns;
        self.length += next.length;
        self.covered += next.covered;
        self.busy += next.busy;
        self.others_idle += next.others_idle;
        self.loading += next.loading;
        self.time += next.time;
        self.idle.merge(&next.idle);
        self.waits.merge(&next.waits);
        self.origins.merge(&next.origins, 1.0);
    }

    pub fn sum<'a>(slices: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        slices.into_iter().for_each(|slice| sum.merge(slice));
        sum
    }

    /// Turns some of the GPU's busy time into a wait for other ranks.
    pub fn wait_for_ranks(&mut self, gains: Replayed) {
        let spun = gains.all + gains.for_ranks;
        self.busy -= spun * self.covered / self.length;
        self.time.spun += spun;
        self.time.mean_spun += spun;
        self.time.of_other_ranks += gains;
    }

    pub fn idle_share(&self) -> Option<f64> {
        (self.covered > 0.0).then(|| (1.0 - self.busy / self.covered).clamp(0.0, 1.0))
    }

    /// The time for which the trainer waits for writes and uploads, its own or another thread's.
    pub fn writing(&self) -> f64 {
        let RankTime { trainer, replayed, of_other_ranks: others, .. } = self.time;
        trainer.writing + replayed.writes + replayed.uploads + others.writes + others.uploads
    }

    pub fn fetched_bytes(&self) -> f64 {
        self.time.trainer.fetched_bytes + self.time.readers.fetched_bytes
    }
}
