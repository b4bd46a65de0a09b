//! NVMe: what sysfs says of a controller, what happens to it, and the target's side.

use serde::{Deserialize, Serialize};
use stallscope_common::{DeviceId, Op};

use super::histogram::Histogram;

/// Of a namespace, a path or a controller. Each has only some of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NvmeFacts {
    pub controller: Option<String>,
    pub controller_id: Option<u16>,
    pub nsid: Option<u32>,
    pub serial: Option<String>,
    pub firmware: Option<String>,
    pub nqn: Option<String>,
    pub host_nqn: Option<String>,
    pub address: Option<String>,
    /// The controller's, or `removed`.
    pub state: Option<String>,
    pub ana_state: Option<String>,
    pub io_policy: Option<String>,
}

impl NvmeFacts {
    /// The state of a device that is gone.
    pub const REMOVED: &str = "removed";

    pub fn is_removed(&self) -> bool {
        self.state.as_deref() == Some(Self::REMOVED)
    }

    /// Whether the kernel would send I/O down this path.
    pub fn is_usable(&self) -> bool {
        self.state.as_deref() == Some("live")
            && self.ana_state.as_deref().is_none_or(|state| state.ends_with("optimized"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at_ns: u64,
    pub device: DeviceId,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A path gave requests back. The status is the first one's.
    Failover {
        requests: u64,
        nvme_status: Option<u16>,
    },
    /// The first word of the completion.
    AsyncEvent(u32),
    /// None for a device that has just appeared.
    State {
        from: Option<String>,
        to: String,
    },
    AnaState {
        from: String,
        to: String,
    },
    /// A namespace has no usable path.
    Outage,
    OutageEnded {
        lasted_ns: u64,
    },
}

/// How a request that failed, or had to be retried, ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    pub device: DeviceId,
    /// A `blk_status_t`; success if a retry or another path made up for it.
    pub status: u8,
    pub nvme_status: Option<u16>,
}

/// One host's connection to a subsystem of this node's target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetController {
    pub nqn: String,
    pub host_nqn: String,
    pub controller_id: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TargetCell {
    /// A key of `Interval::target_controllers`.
    pub controller: u32,
    pub nsid: u32,
    pub op: Op,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetStats {
    pub bytes: u64,
    pub errors: u64,
    pub service_ns: Histogram,
}

impl TargetStats {
    pub fn merge(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.errors += other.errors;
        self.service_ns.merge(&other.service_ns);
    }
}

/// The controller that the kernel calls `name`, such as `nvme3`.
pub fn controller_named(name: &str) -> Option<DeviceId> {
    Some(DeviceId::controller(name.strip_prefix("nvme")?.parse().ok()?))
}
