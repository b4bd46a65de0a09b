//! Block devices and how they are stacked.

use serde::{Deserialize, Serialize};
use stallscope_common::DeviceId;

use super::nvme::NvmeFacts;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// As `lsblk` shows it.
    pub name: String,
    /// As /proc/diskstats shows it.
    pub kernel_name: String,
    pub kind: DeviceKind,
    pub transport: Option<String>,
    /// The devices directly below it.
    pub lower: Vec<DeviceId>,
    pub model: Option<String>,
    pub nvme: Option<NvmeFacts>,
    pub settings: QueueSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    pub scheduler: Option<String>,
    pub read_ahead_bytes: Option<u64>,
    /// Of a striped device.
    pub chunk_bytes: Option<u64>,
    pub logical_block_bytes: Option<u64>,
}

impl Device {
    /// Whether it is one connection to a remote namespace.
    pub fn is_over_fabric(&self) -> bool {
        self.nvme.is_some()
            && matches!(self.kind, DeviceKind::Disk | DeviceKind::Path)
            && matches!(self.transport.as_deref(), Some("tcp" | "rdma" | "fc" | "loop"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceKind {
    #[default]
    Disk,
    Partition,
    DeviceMapper,
    Raid,
    /// An NVMe namespace with native multipath.
    Namespace,
    /// One of such a namespace's paths.
    Path,
    /// An NVMe controller, which takes the admin commands.
    Controller,
}
