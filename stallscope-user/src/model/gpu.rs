//! GPUs, who holds them, and their activity.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stallscope_common::OwnerId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: Option<String>,
    pub name: Option<String>,
    /// Why its utilization is not being measured.
    pub problem: Option<String>,
}

/// One sighting of a process's context on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuContext {
    pub gpu: u32,
    pub owner: OwnerId,
    pub seen_ns: u64,
    pub mig_instance: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The driver's coarse per-process figures showed it running kernels here.
    pub seen_working: bool,
    /// The process's CPU time so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
}

/// Where Linux's ephemeral ports begin. gloo and NCCL listen on those, and stores do not.
pub const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// A process's TCP connections between two ephemeral ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peers {
    /// Those that it listens on.
    pub ports: BTreeSet<u16>,
    /// Those on its own host that it has connected to.
    pub local_ports: BTreeSet<u16>,
    pub other_hosts: u32,
}

/// A signal's mean over a time range. Samples of one signal never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    pub gpu: u32,
    pub signal: GpuSignal,
    pub start_ns: u64,
    pub end_ns: u64,
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuSignal {
    /// The share of time in which a kernel ran, in thousandths.
    Utilization,
    /// The share of time in which memory was read or written, in thousandths.
    MemoryActivity,
    /// The share of multiprocessors at work, in thousandths.
    SmActivity,
    /// Bytes a second, to the GPU.
    PcieRx,
    /// Bytes a second, from the GPU.
    PcieTx,
}
