//! Where the time of threads goes.

use serde::{Deserialize, Serialize};
use stallscope_common::OwnerId;

use super::maps::counters;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub owner: OwnerId,
    pub tid: u32,
}

impl ThreadId {
    pub fn is_main(self) -> bool {
        self.owner.pid() == Some(self.tid)
    }
}

// `stallscope_common::Thread` and its `State` describe the fields.
counters! {
    /// One thread's sums; the rest of its time was idle. A sleep that turns out to be for a
    /// socket or io_uring counts in full when it ends, so the times can exceed their interval.
    Activity {
        running_ns,
        queued_ns,
        device_ns,
        filesystem_ns,
        socket_ns,
        unknown_ns,
        paused_ns,
        helped_ns,
        /// Part of `device_ns` and `filesystem_ns`.
        writing_ns,
        asked_bytes,
        fetched_bytes,
        /// The part of `fetched_bytes` that went into the page cache.
        filled_bytes,
        sleeps,
        preemptions,
        deliveries,
        /// 1 in the interval in which the thread ends.
        exits,
    }
}

/// A limit on the CPUs that a process can use. Processes with equal pools share them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuPool {
    /// The first and last of each run of CPUs in its affinity.
    Affinity(Vec<(u32, u32)>),
    Quota {
        cgroup: String,
        millicpus: u64,
    },
}

impl CpuPool {
    pub fn cpus(&self) -> f64 {
        match self {
            Self::Affinity(runs) => {
                runs.iter().map(|(first, last)| f64::from(last.saturating_sub(*first)) + 1.0).sum()
            }
            Self::Quota { millicpus, .. } => *millicpus as f64 / 1000.0,
        }
    }
}
