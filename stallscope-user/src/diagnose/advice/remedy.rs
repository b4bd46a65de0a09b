//! Each piece of advice, with the measurement that calls for it. Shares run from 0 to 1.

use strum::IntoStaticStr;

use super::{
    evidence::{MemoryEvidence, ReadAhead, ReadEvidence, ThreadShares, WaitTimes},
    queueing::Queueing,
};
use crate::model::{CpuPool, LimitUnit, ReadLimit};

#[derive(Clone)]
pub struct Advice {
    pub remedy: Remedy,
    pub gain: Gain,
}

/// The share of wall-clock time that a remedy saves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gain {
    About(f64),
    /// It depends on something that a trace cannot show, and may be nothing.
    AtMost(f64),
    Unknown,
}

impl Gain {
    pub fn most(self) -> Option<f64> {
        match self {
            Self::About(gain) | Self::AtMost(gain) => Some(gain),
            Self::Unknown => None,
        }
    }

    pub fn expected(self) -> Option<f64> {
        self.most().filter(|_| matches!(self, Self::About(_)))
    }
}

/// Whether the target of the reads could take more of them at once.
#[derive(Clone)]
pub struct Room {
    pub target: Option<String>,
    pub queueing: Queueing,
}

/// A variant's name is its id in JSON.
#[derive(Clone, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Remedy {
    MoreWorkers {
        from: u64,
        to: u64,
        are_threads: bool,
        loader: Option<ThreadShares>,
        has_phases: bool,
        cpu_use: f64,
        /// None if it does not wait for reads.
        room: Option<Room>,
    },
    PersistentWorkers {
        replaced: u64,
        idle: f64,
    },
    UseProcesses {
        threads: u64,
        to: u64,
    },
    FewerThreads {
        from: u64,
        to: u64,
        workers: u64,
        cpus: f64,
    },
    Lock {
        readers: u64,
        room: Room,
    },
    /// For each worker.
    Prefetch {
        to: Option<u64>,
        times: WaitTimes,
    },
    AsyncReads {
        to: u64,
        room: Room,
    },
    Shards {
        metadata: f64,
        mean_file_bytes: Option<u64>,
        target: Option<String>,
    },
    RequestSize {
        from: u64,
        to: u64,
    },
    Alignment {
        unaligned: f64,
    },
    ReadAhead {
        from: ReadAhead,
        to: u64,
        target: Option<String>,
    },
    LessReadAhead {
        from: Option<ReadAhead>,
        to: u64,
        fetched: u64,
        target: Option<String>,
    },
    DirectIo {
        amplification: f64,
    },
    /// For the checkpoints if `writes`. `speedup` is what the storage would need.
    CacheTier {
        reads: Box<ReadEvidence>,
        is_nvme: bool,
        writes: bool,
        speedup: Option<f64>,
    },
    Scheduler {
        disk: String,
        name: String,
        queued: f64,
    },
    StripeSize {
        chunk: u64,
        requests: f64,
    },
    HotDevice {
        disk: String,
        share: f64,
        disks: usize,
    },
    Neighbour {
        name: String,
        pid: Option<u32>,
        share: f64,
        room: Room,
    },
    /// With the name of its disk, and what to raise it to.
    Throttle {
        held: Option<f64>,
        limit: Option<(ReadLimit, String, u64)>,
    },
    MemoryLimit {
        memory: MemoryEvidence,
        to: u64,
    },
    RateLimit {
        paused: f64,
        speedup: f64,
        reads: Box<ReadEvidence>,
    },
    SlowPath {
        path: String,
        factor: f64,
    },
    FullLink {
        link: String,
        used: f64,
        speedup: f64,
    },
    Retransmits {
        share: f64,
    },
    Decoding {
        cut: f64,
        running: f64,
        has_loader: bool,
        hot_code: Option<String>,
    },
    /// `to` is None if it is others that fill the CPUs.
    MoreCpus {
        to: Option<u64>,
        cpu_wait: f64,
        limit: Option<CpuPool>,
    },
    /// `rarer` is how many times less often they have to come.
    AsyncCheckpoints {
        idle: f64,
        rarer: Option<f64>,
        target: Option<String>,
    },
    FasterStart {
        lost_s: f64,
        reads: Box<ReadEvidence>,
        are_small: bool,
    },
    PinnedMemory {
        idle: f64,
    },
    Gpudirect {
        rate: u64,
        size: u64,
    },
    NotStorage {
        saving: f64,
    },
    SlowNode {
        hosts: Vec<String>,
        read_us: [Option<f64>; 2],
    },
}

impl Remedy {
    /// The setting that it changes, what that is now, and what it should be.
    pub fn change(&self) -> Option<(&'static str, Option<f64>, f64)> {
        let counts = |name, from: Option<u64>, to: u64| {
            Some((name, from.map(|from| from as f64), to as f64))
        };
        match *self {
            Self::MoreWorkers { from, to, are_threads: false, .. } => {
                counts("num_workers", Some(from), to)
            }
            Self::MoreWorkers { from, to, .. } => counts("loader_threads", Some(from), to),
            Self::UseProcesses { to, .. } => counts("num_workers", None, to),
            Self::FewerThreads { from, to, .. } => counts("OMP_NUM_THREADS", Some(from), to),
            Self::Prefetch { to, .. } => counts("prefetch_factor", None, to?),
            Self::AsyncReads { to, .. } => counts("reads_in_flight", Some(1), to),
            Self::RequestSize { from, to } => counts("read_bytes", Some(from), to),
            Self::ReadAhead { ref from, to, .. } => {
                counts("read_ahead_kb", Some(from.bytes >> 10), to >> 10)
            }
            Self::LessReadAhead { ref from, to, .. } => {
                counts("read_ahead_kb", from.as_ref().map(|from| from.bytes >> 10), to >> 10)
            }
            Self::Throttle { limit: Some((ReadLimit { unit, per_s, .. }, _, to)), .. } => {
                counts(if unit == LimitUnit::Bytes { "rbps" } else { "riops" }, Some(per_s), to)
            }
            Self::MemoryLimit { ref memory, to } => {
                counts("memory_bytes", Some(memory.limit.bytes), to)
            }
            Self::MoreCpus { to, ref limit, .. } => {
                Some(("cpus", limit.as_ref().map(CpuPool::cpus), to? as f64))
            }
            Self::RateLimit { speedup, .. } | Self::FullLink { speedup, .. } => {
                Some(("speed", Some(1.0), speedup))
            }
            Self::CacheTier { speedup, .. } => Some(("speed", Some(1.0), speedup?)),
            Self::AsyncCheckpoints { rarer, .. } => {
                Some(("checkpoint_interval", Some(1.0), rarer?))
            }
            Self::Decoding { cut, .. } => Some(("cpu_time", Some(1.0), 1.0 - cut)),
            _ => None,
        }
    }
}
