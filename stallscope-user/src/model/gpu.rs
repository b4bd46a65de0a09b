//! GPUs, who holds them, and their activity.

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
