//! Waits on files and sockets, whatever serves them.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};
use stallscope_common::{Access, DeviceId, OwnerId};

use super::{histogram::Histogram, maps::counters};

/// A filesystem at one path. 0 is none, or an unknown one. From the lowest bit up: 32 bits of its
/// device number, 8 that tell it from the last to have that number, and a hash of the path.
pub type FilesystemId = u64;

const PATH_SHIFT: u32 = 40;

/// For one whose path is not known.
pub fn filesystem_id(device_number: u32, instance: u8) -> FilesystemId {
    if device_number == 0 { 0 } else { u64::from(instance) << 32 | u64::from(device_number) }
}

/// As the kernel keeps it.
pub fn device_number(id: FilesystemId) -> u32 {
    id as u32
}

pub fn at_path(id: FilesystemId, path_hash: u64) -> FilesystemId {
    at_any_path(id) | path_hash << (PATH_SHIFT + 1) >> 1
}

pub fn at_any_path(id: FilesystemId) -> FilesystemId {
    id & ((1 << PATH_SHIFT) - 1)
}

/// What a thread waits on: a mount, a raw device or a network peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitTarget {
    /// A filesystem on a block device, or the device itself.
    Disk(FilesystemId),
    /// Any other filesystem.
    Filesystem(FilesystemId),
    /// None past the limit on peers.
    Peer(Option<SocketAddr>),
}

impl WaitTarget {
    pub fn filesystem(self) -> Option<FilesystemId> {
        match self {
            Self::Disk(id) | Self::Filesystem(id) => Some(id).filter(|&id| id != 0),
            Self::Peer(_) => None,
        }
    }

    pub fn with_filesystem(self, id: FilesystemId) -> Self {
        match self {
            Self::Disk(_) => Self::Disk(id),
            Self::Filesystem(_) => Self::Filesystem(id),
            Self::Peer(_) => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WaitCell {
    pub owner: OwnerId,
    #[serde(rename = "place")]
    pub target: WaitTarget,
    pub access: Access,
}

impl WaitCell {
    /// Where an owner's cells begin in an ordered map.
    pub fn first_of(owner: OwnerId) -> Self {
        Self { owner, target: WaitTarget::Disk(0), access: Access::Read }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitStats {
    pub wait_ns: Histogram,
    /// The waits in calls that have a size, and the sum of those sizes.
    pub sized: u64,
    pub sized_bytes: u64,
    /// Each file counts once in an interval.
    pub files: u64,
}

impl WaitStats {
    pub fn merge(&mut self, other: &Self) {
        self.wait_ns.merge(&other.wait_ns);
        self.sized += other.sized;
        self.sized_bytes += other.sized_bytes;
        self.files += other.files;
    }
}

counters! {
    /// The data that a cell's waits were for.
    Transfers {
        /// Over the connections to a peer, or into the page cache.
        bytes,
        /// To a peer, with the sum of the times until each answer began.
        requests,
        first_byte_ns,
        /// The waits for the page cache, and those of them whose pages did not follow the last one's.
        fills,
        scattered_fills,
        /// The files that were read, each once in an interval, and the sum of their sizes.
        files,
        file_bytes,
        /// The waits on files of up to `SMALL_FILE_BYTES`.
        small_file_ns,
    }
}

/// A few windows of read-ahead. A stream of reads has hardly begun when such a file ends.
pub const SMALL_FILE_BYTES: u64 = 1 << 20;

/// A filesystem, where a traced process sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub path: String,
    pub filesystem: String,
    pub source: String,
    /// None for a network or FUSE filesystem.
    pub device: Option<DeviceId>,
    pub read_ahead_bytes: Option<u64>,
}

impl Mount {
    /// Whether another machine or a daemon serves it.
    pub fn is_remote(&self) -> bool {
        const FAMILIES: [&str; 10] =
            ["9p", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "virtiofs", "wekafs"];
        let family = self.filesystem.split('.').next().unwrap_or_default();
        FAMILIES.contains(&family.trim_end_matches('4'))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileKey {
    pub owner: OwnerId,
    #[serde(rename = "place")]
    pub target: WaitTarget,
    pub is_directory: bool,
    pub path: FilePath,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilePath {
    /// As the process sees it.
    Mounted(String),
    /// From the root of its filesystem, whose mount is not known.
    Within(FilesystemId, String),
}

impl FilePath {
    pub fn text(&self) -> String {
        match self {
            Self::Mounted(path) => path.clone(),
            Self::Within(_, path) => format!("…{}", path.trim_start_matches('…')),
        }
    }
}

/// A directory's cost is its own and that of the files directly in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileCost {
    pub blocked_ns: u64,
    pub waits: u64,
}

impl FileCost {
    pub fn merge(&mut self, other: &Self) {
        self.blocked_ns += other.blocked_ns;
        self.waits += other.waits;
    }
}

pub type Files = BTreeMap<FileKey, FileCost>;

/// Keeps the costliest `kept` files, and as many directories.
pub fn trim_files(files: &mut Files, kept: usize) {
    let mut all = Vec::from_iter(std::mem::take(files));
    all.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.blocked_ns));
    let mut room = [0..kept, 0..kept];
    all.retain(|(key, _)| room[usize::from(key.is_directory)].next().is_some());
    *files = all.into_iter().collect();
}

/// A thread that has waited on storage for over a second so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub tid: u32,
    pub cell: WaitCell,
    pub path: Option<FilePath>,
    pub age_ns: u64,
    /// It began before the attach, so it is older than that.
    pub is_older: bool,
}

counters! {
    /// The NFS client's counts for one operation on one mount.
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    RpcStats {
        calls,
        retransmits,
        timeouts,
        received_bytes,
        sent_bytes,
        queue_ms,
        round_trip_ms,
        total_ms,
    }
}
