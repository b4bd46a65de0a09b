//! What the NVML threads send to the reader.

use std::collections::BTreeMap;

use crate::model::{Gpu, GpuContext, GpuSample};

/// Times are on `CLOCK_MONOTONIC`.
pub enum Report {
    Unavailable(String),
    Inventory(BTreeMap<u32, Gpu>),
    Reading(u32, Reading),
    /// NVML has been closed, until a process uses a GPU again.
    Released,
}

#[derive(Default)]
pub struct Reading {
    pub samples: Vec<GpuSample>,
    /// By PID. The owners are not filled in.
    pub contexts: Vec<(u32, GpuContext)>,
    pub throttle_reasons: Option<u64>,
    /// Why there is no utilization.
    pub problem: Option<String>,
    pub notes: Vec<String>,
    /// No more readings will follow.
    pub is_last: bool,
}
