//! Who submits I/O.

use serde::{Deserialize, Serialize};
use stallscope_common::{DeviceId, KernelWork, OwnerId};

use super::thread::CpuPool;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Process(ProcessFacts),
    Kernel {
        work: KernelWork,
        /// The cgroup that the I/O is charged to.
        cgroup: Option<String>,
        /// That cgroup is a selected one, or below one.
        selected: bool,
    },
}

impl Owner {
    /// A process that has exited, or a cgroup that is gone, can no longer be asked.
    pub fn keep_known(&mut self, earlier: &Self) {
        match (self, earlier) {
            (Self::Process(new), Self::Process(old)) => {
                new.is_shell_job |= old.is_shell_job;
                if new.cgroup.is_none() {
                    (new.cgroup, new.other_cgroups) =
                        (old.cgroup.clone(), old.other_cgroups.clone());
                }
                if new.cpu_pools.is_empty() {
                    new.cpu_pools = old.cpu_pools.clone();
                    new.memory_limit = old.memory_limit.clone();
                    new.read_limits = old.read_limits.clone();
                }
            }
            (new @ Self::Kernel { cgroup: None, .. }, old) => *new = old.clone(),
            _ => {}
        }
    }

    pub fn process(&self) -> Option<&ProcessFacts> {
        match self {
            Self::Process(facts) => Some(facts),
            Self::Kernel { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessFacts {
    pub pid: u32,
    /// Its PID inside its container.
    pub namespace_pid: Option<u32>,
    pub comm: String,
    /// The process that forked it, or the nearest ancestor still known.
    pub parent: OwnerId,
    pub started_unix_ns: u64,
    pub exited_ns: Option<u64>,
    /// By `--pid`, `--cgroup` or a COMMAND.
    pub selected: bool,
    pub cgroup: Option<String>,
    /// On version 1, its paths in other hierarchies, where they differ.
    pub other_cgroups: Vec<String>,
    /// It leads a process group in its parent's session, as a command typed at a shell does.
    pub is_shell_job: bool,
    /// Empty if it exited before it could be asked.
    pub cpu_pools: Vec<CpuPool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<MemoryLimit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read_limits: Vec<ReadLimit>,
}

/// The tightest over a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub cgroup: String,
    pub id: u64,
    pub bytes: u64,
}

/// A cgroup's limit on the reads from one disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadLimit {
    pub cgroup: String,
    pub device: DeviceId,
    pub unit: LimitUnit,
    pub per_s: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitUnit {
    Bytes,
    Ios,
}
