//! Short runs of the requests to a disk, a mount or the peers, which show how it takes concurrency.

use serde::{Deserialize, Serialize};
use stallscope_common::DeviceId;

use super::wait::{FilesystemId, WaitTarget, at_any_path};

/// For each server, the latest.
pub const RUNS_KEPT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    /// Its requests are anyone's. The others' are the watched threads' waits.
    Disk(DeviceId),
    Mount(FilesystemId),
    /// All together, since one store has many addresses.
    Peers,
}

impl Server {
    /// None for a disk, which the wait does not name.
    pub fn of(target: WaitTarget) -> Option<Self> {
        match target {
            WaitTarget::Disk(_) => None,
            WaitTarget::Filesystem(id) => Some(Self::Mount(at_any_path(id))),
            WaitTarget::Peer(_) => Some(Self::Peers),
        }
    }
}

/// Requests that ended one after another, with none left out. It can span intervals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestRun {
    /// Tells it from the server's other runs.
    pub number: u64,
    /// For each request, the time since the end of the one before, or since the run's start.
    pub gap_us: Vec<u32>,
    pub latency_us: Vec<u32>,
}

impl RequestRun {
    pub const LONGEST: usize = 256;

    pub fn append(runs: &mut Vec<Self>, next: &Self) {
        let is_continued = |last: &&mut Self| {
            last.number == next.number && last.gap_us.len() + next.gap_us.len() <= Self::LONGEST
        };
        match runs.last_mut().filter(is_continued) {
            Some(last) => {
                last.gap_us.extend(&next.gap_us);
                last.latency_us.extend(&next.latency_us);
            }
            None => runs.push(next.clone()),
        }
        runs.drain(..runs.len().saturating_sub(RUNS_KEPT));
    }
}
