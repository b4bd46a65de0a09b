//! Each piece of advice, with the measurement that calls for it. Shares run from 0 to 1.

use strum::IntoStaticStr;

use super::evidence::{ThreadShares, WaitTimes};
use crate::model::CpuPool;

#[derive(Clone)]
pub struct Advice {
    pub remedy: Remedy,
    /// The share of wall-clock time that it addresses. None where no measurement says.
    pub gain: Option<f64>,
}

/// A variant's name is its id in JSON.
#[derive(Clone, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Remedy {
    MoreWorkers { loader: Option<ThreadShares>, has_phases: bool, cpu_use: f64 },
    Prefetch(WaitTimes),
    AsyncReads { synchronous: f64 },
    Shards { metadata: f64, target: Option<String> },
    RequestSize { mean: u64, wanted: u64 },
    Alignment { unaligned: f64 },
    ReadAhead { sequential: f64, window: u64 },
    DirectIo { amplification: f64 },
    CacheTier { mean_ns: u64, target: Option<String> },
    Scheduler { disk: String, name: String, queued: f64 },
    StripeSize { chunk: u64, requests: f64 },
    HotDevice { disk: String, share: f64, disks: usize },
    Neighbour { name: String, pid: Option<u32>, share: f64 },
    Throttle { held: Option<f64> },
    SlowPath { path: String, factor: f64 },
    FullLink { link: String, used: f64 },
    Retransmits { share: f64 },
    Decoding { running: f64, has_loader: bool },
    MoreCpus { cpu_wait: f64, limit: Option<CpuPool> },
    AsyncCheckpoints { idle: f64 },
    PinnedMemory { idle: f64 },
    Gpudirect { rate: u64, size: u64 },
    NotStorage { saving: f64 },
    SlowNode { hosts: Vec<String>, read_us: [Option<f64>; 2] },
}
