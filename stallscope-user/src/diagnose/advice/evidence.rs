//! The measurements that advice rests on.

use crate::diagnose::stalls::judgement::{Cause, Judgement};
use crate::model::CpuPool;

#[derive(Clone, Default)]
pub struct Evidence {
    pub cause: Cause,
    pub savings: Judgement,
    /// Nothing unseen could make the job wait for storage after all.
    pub is_conclusive: bool,
    /// The mount, device or peer that it waits on most.
    pub target: Option<String>,
    pub is_remote: bool,
    /// `loader` and `trainer` are then those of the worst.
    pub has_phases: bool,
    /// None if the trainer loads for itself.
    pub loader: Option<ThreadShares>,
    pub trainer: ThreadShares,
    /// Of the CPU time that the job may have.
    pub cpu_use: f64,
    /// The tightest. None if only the node limits it.
    pub cpu_limit: Option<CpuPool>,
    pub waits: WaitEvidence,
    pub amplification: Option<f64>,
    pub block: BlockEvidence,
    pub network: NetworkEvidence,
    pub pcie_bytes_per_s: f64,
}

/// Of the mean thread's time.
#[derive(Clone, Copy, Default)]
pub struct ThreadShares {
    pub threads: f64,
    pub running: f64,
    pub cpu_wait: f64,
    pub idle: f64,
}

impl ThreadShares {
    pub fn busy(&self) -> f64 {
        1.0 - self.idle
    }
}

#[derive(Clone, Copy)]
pub struct WaitTimes {
    pub p50: u64,
    pub max: u64,
    pub mean: u64,
}

/// The job's waits for reads and metadata.
#[derive(Clone, Default)]
pub struct WaitEvidence {
    /// Shares of their time.
    pub metadata: f64,
    pub synchronous: f64,
    pub times_ns: Option<WaitTimes>,
    pub mean_bytes: Option<u64>,
    pub files_per_s: f64,
    pub reads_per_file: f64,
}

/// The job's block reads, and the devices that they pass.
#[derive(Clone, Default)]
pub struct BlockEvidence {
    pub bytes_per_s: f64,
    pub mean_bytes: Option<u64>,
    /// Shares of the I/Os.
    pub sequential: f64,
    pub unaligned: f64,
    pub requests_per_io: f64,
    /// Shares of their latency.
    pub queued: f64,
    pub in_scheduler: f64,
    pub throttled: f64,
    /// The kernel refused the probe that times it.
    pub is_throttled_unseen: bool,
    pub is_nvme: bool,
    pub scheduler: Option<(String, String)>,
    pub read_ahead_bytes: Option<u64>,
    pub chunk_bytes: Option<u64>,
    /// With its share of the job's device time, and the number of disks.
    pub hottest: Option<(String, f64, usize)>,
    /// The name and PID of the heaviest, and the share of the disks' time that all of them take.
    pub neighbour: Option<(String, Option<u32>, f64)>,
    /// With its factor, and its share of the job's device time.
    pub slow_path: Option<(String, f64, f64)>,
}

#[derive(Clone, Default)]
pub struct NetworkEvidence {
    pub fullest_link: Option<(String, f64)>,
    /// Of TCP segments or NFS calls.
    pub retransmitted: f64,
}
