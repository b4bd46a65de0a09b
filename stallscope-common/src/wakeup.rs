//! Who wakes whom: the records from which user space replays a job.

use crate::{cells::with_cells, identity::OwnerId};

/// Unless wake-ups are very frequent, every sleep of this length has a record of its own.
pub const SHORTEST_SLEEP_NS: u64 = 1_000_000;

with_cells! {
    /// What user space changes while the probes run.
    pub struct WakeupControl, WakeupControlCells {
        /// A thread's sleeps add up until they reach this. The one that does so stands for them all.
        pub shortest_sleep_ns: u64,
        /// 1 to follow every watched thread, and not only those of the marked processes.
        pub follows_all: u64,
    }
}

/// A thread's sums so far.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub owner: OwnerId,
    pub running_ns: u64,
    pub queued_ns: u64,
    pub storage_ns: u64,
    /// 0 if there is no such thread.
    pub tid: u32,
    /// These describe one of its waits on storage since its last record, drawn by length.
    pub filesystem: u32,
    pub state: u8,
    pub access: u8,
    pub instance: u8,
    /// 0 for a waker that is not watched, which has only its ids.
    pub has_sums: u8,
    pub padding: [u8; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct WakeupRecord {
    /// On `CLOCK_MONOTONIC`.
    pub at_ns: u64,
    pub slept_ns: u64,
    /// The key of the `Name` of the TCP peer that it slept for; 0 if there is none.
    pub peer: u64,
    pub woken: Progress,
    pub waker: Progress,
    /// One of `wakeup_kind`.
    pub kind: u8,
    /// The sleep's `State`.
    pub state: u8,
    /// The `Access` of a sleep for a peer.
    pub access: u8,
    /// 1 if the wake-up came through a TCP connection within this node.
    pub is_by_tcp: u8,
    /// 1 if the sleep was `State::Helped`.
    pub was_helped: u8,
    pub padding: [u8; 3],
}

impl WakeupRecord {
    pub const RING_BYTES: u32 = 2 << 20;
}

pub mod wakeup_kind {
    /// A sleep ended.
    pub const SLEEP: u8 = 0;
    /// Nothing ended, but the thread has spent long on storage since its last record.
    pub const PROGRESS: u8 = 1;
    /// The waker made the thread.
    pub const START: u8 = 2;
    /// The thread's last sleep has turned out to be for `peer`.
    pub const PEER: u8 = 3;
}
