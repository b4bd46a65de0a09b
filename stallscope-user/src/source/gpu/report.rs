//! What the NVML threads send to the reader.

use std::collections::BTreeMap;

use nvml_wrapper::error::NvmlError;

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

/// One of NVML's errors in words.
pub fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::DriverNotLoaded => "NVIDIA's kernel driver is not loaded".into(),
        NvmlError::LibRmVersionMismatch => {
            "driver and library version mismatch. Reboot, or pass the matching --nvml-lib".into()
        }
        NvmlError::FailedToLoadSymbol(symbol) => {
            format!("the NVML library lacks a symbol ({symbol})")
        }
        NvmlError::GpuLost => "the GPU is lost; see dmesg for an Xid".into(),
        NvmlError::NoPermission => "no permission to open /dev/nvidia*".into(),
        NvmlError::NotSupported => {
            "the driver does not report it for this GPU, as under MIG".into()
        }
        other => format!("NVML says: {other}"),
    }
}
