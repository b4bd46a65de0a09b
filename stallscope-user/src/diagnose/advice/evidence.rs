//! The measurements that advice rests on.

use super::queueing::Queueing;
use crate::diagnose::stalls::judgement::{Cause, Judgement};
use crate::model::{CpuPool, MemoryLimit, ReadLimit};

#[derive(Clone, Default)]
pub struct Evidence {
    pub cause: Cause,
    pub savings: Judgement,
    /// Nothing unseen could make the job wait for storage after all.
    pub is_conclusive: bool,
    /// `loader` and `trainer` are then those of the worst.
    pub has_phases: bool,
    /// None if the trainer loads for itself.
    pub loader: Option<ThreadShares>,
    pub trainer: ThreadShares,
    pub layout: LoaderLayout,
    pub steps_per_s: Option<f64>,
    pub cpus: CpuEvidence,
    /// The costliest function that runs on the path to the trainer, and its place.
    pub hot_code: Option<String>,
    /// Of the mount, device or peer whose reads cost most.
    pub reads: ReadEvidence,
    pub block: BlockEvidence,
    pub network: NetworkEvidence,
    pub write_target: Option<String>,
    pub memory: Option<MemoryEvidence>,
    pub startup: Option<StartupEvidence>,
    pub pcie_bytes_per_s: f64,
}

/// Of one rank.
#[derive(Clone, Copy, Default)]
pub struct LoaderLayout {
    /// 0 if the loader is threads of the rank.
    pub workers: u64,
    /// Those that began after an earlier one had exited.
    pub replaced_workers: u64,
    /// Of one process, that compute one at a time.
    pub threads_in_turn: u64,
    /// The workers that compute in a pool of threads, and the size of one.
    pub pools: u64,
    pub pool_threads: u64,
    /// The pools' share of the rank's CPU time.
    pub in_pools: f64,
    /// Its readers take turns at a lock.
    pub has_lock: bool,
}

#[derive(Clone, Default)]
pub struct CpuEvidence {
    /// The share of the CPU time that the job may have which it uses.
    pub used: f64,
    /// The tightest. None if it is not known.
    pub limit: Option<CpuPool>,
    /// Those that share it.
    pub ranks: u64,
}

#[derive(Clone)]
pub struct MemoryEvidence {
    pub limit: MemoryLimit,
    /// The share of what it fetched that the limit had pushed out before.
    pub refetched: f64,
    /// At least the size of the files that it reads.
    pub data_bytes: u64,
}

#[derive(Clone)]
pub struct StartupEvidence {
    pub lost_s: f64,
    /// Of the job's time in the trace.
    pub share: f64,
    pub reads: ReadEvidence,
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

/// The job's waits for reads and metadata on one target.
#[derive(Clone, Default)]
pub struct ReadEvidence {
    pub target: Option<String>,
    pub is_remote: bool,
    /// What it alone would save, if others would save something too.
    pub saving: Option<f64>,
    pub queueing: Queueing,
    /// Shares of their time.
    pub metadata: f64,
    pub faults: f64,
    pub synchronous: f64,
    /// Of the time of those for data. None if the files' sizes are not known.
    pub in_small_files: Option<f64>,
    pub mean_file_bytes: Option<u64>,
    pub times_ns: Option<WaitTimes>,
    /// What one wait for data brings.
    pub mean_bytes: Option<u64>,
    /// None unless most of them fill the page cache. The share of those that skip pages.
    pub scattered: Option<f64>,
    pub read_ahead: Option<ReadAhead>,
    pub amplification: Option<f64>,
    pub peer: Option<PeerEvidence>,
}

#[derive(Clone)]
pub struct ReadAhead {
    pub bytes: u64,
    /// The mount's device number, by which /sys/class/bdi knows it, or its disk's name.
    pub setting: ReadAheadSetting,
}

#[derive(Clone)]
pub enum ReadAheadSetting {
    Bdi { major: u32, minor: u32 },
    Disk(String),
}

#[derive(Clone, Copy, Default)]
pub struct PeerEvidence {
    pub bytes_per_s: u64,
    pub requests_per_s: f64,
    pub first_byte_ns: Option<u64>,
    /// The times to the first byte, against the time for which threads waited. Over 1, a thread
    /// has several requests in flight.
    pub until_first_byte: f64,
}

/// The job's block reads, and the devices that they pass.
#[derive(Clone, Default)]
pub struct BlockEvidence {
    pub bytes_per_s: f64,
    pub mean_bytes: Option<u64>,
    /// A share of the I/Os.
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
    /// One that the reads reach, and the name of its disk.
    pub limit: Option<(ReadLimit, String)>,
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
