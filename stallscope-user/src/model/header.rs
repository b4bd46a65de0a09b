//! What holds for a whole trace.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use stallscope_common::DeviceId;
use strum::IntoStaticStr;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// stallscope's version.
    pub release: String,
    pub host: String,
    pub kernel: String,
    pub started_unix_ns: u64,
    /// The most by which the wall clock may have been off. None if nothing synchronised it.
    pub clock_error_ns: Option<u64>,
    pub interval_ns: u64,
    pub selection: Selection,
    /// The kernel throttles, but refused the probe for that.
    pub misses_throttling: bool,
    /// The names of the `Source`s that could not start. The first interval's notes say why.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sources_off: BTreeSet<String>,
    /// The intervals have `stretches`. Those of format version 1 do not.
    pub has_stretches: bool,
    /// The kernel programs that were loaded at the start.
    pub probes: Vec<String>,
    /// The process that writes the recording. It is never among the selected.
    pub recorder_pid: Option<u32>,
}

impl Header {
    pub fn is_off(&self, source: Source) -> bool {
        self.sources_off.contains(<&str>::from(source))
    }
}

/// Something that is observed, and that can be off while the rest runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Block,
    Throttle,
    Sched,
    IoUring,
    Nvme,
    NvmeTarget,
    Gpu,
    Cuda,
    Python,
    Node,
}

/// The processes and devices that a user asks for, of a live trace or of a recording.
#[derive(Clone, Default)]
pub struct Selectors {
    pub pids: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    pub gpus: Vec<String>,
    pub jobs: Vec<String>,
    pub pods: Vec<String>,
    pub containers: Vec<String>,
    pub devices: Vec<String>,
    /// They are for several runs, each with its own job or device, so not all need to fit.
    pub one_suffices: bool,
}

/// The selectors that depend on conclusions. The others are in `ProcessFacts::selected`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// No process selector was given.
    pub every_process: bool,
    /// `--pid` or a COMMAND was.
    pub has_trees: bool,
    pub gpus: BTreeSet<u32>,
    /// Each as NAMESPACE/NAME.
    pub pods: Vec<String>,
    /// Slurm jobs that only their ranks' environment tells.
    pub jobs: Vec<String>,
    /// Empty for all devices.
    pub devices: BTreeSet<DeviceId>,
    /// The selectors as a user would say them.
    pub description: String,
}
