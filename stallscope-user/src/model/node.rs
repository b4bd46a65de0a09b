//! What `doctor` finds, and what `serve` says of itself.

use std::collections::BTreeMap;

use serde::Serialize;
use stallscope_common::DeviceId;

use super::{device::Device, wait::Mount};

pub struct Examination {
    pub host: String,
    pub kernel: String,
    pub checks: Vec<Check>,
    pub mounts: Vec<Mount>,
    pub devices: BTreeMap<DeviceId, Device>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: CheckStatus,
    pub finding: String,
    /// What a trace lacks as a result.
    pub cost: Option<&'static str>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    /// Tracing works without it.
    Missing,
    /// Tracing does not.
    Failed,
    /// It takes privileges to find out.
    Unknown,
}

/// The tracer's own cost, without the time that its kernel programs take of other processes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_ns: u64,
    pub resident_bytes: Option<u64>,
}
