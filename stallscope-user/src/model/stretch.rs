//! Who wakes whom, and what each thread did between those moments.

use serde::{Deserialize, Serialize};
use stallscope_common::Access;
pub use stallscope_common::SHORTEST_SLEEP_NS;

use super::{thread::ThreadId, wait::WaitTarget};

/// Finer times would add a fifth to the stretches' size in a recording, and nothing to a verdict.
pub const STRETCH_RESOLUTION_NS: u64 = SHORTEST_SLEEP_NS / 10;

/// A thread's time since its last stretch: first its work and its waits on storage, then one
/// other sleep. The times are multiples of `STRETCH_RESOLUTION_NS`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stretch {
    pub thread: ThreadId,
    pub end_ns: u64,
    pub running_ns: u64,
    pub queued_ns: u64,
    pub storage_ns: u64,
    /// One of the waits in `storage_ns`, drawn by length.
    pub storage: Option<(WaitTarget, Access)>,
    /// With the sleeps before it that were too short for a stretch of their own.
    pub sleep_ns: u64,
    pub ending: SleepEnd,
    pub waker: Option<ThreadId>,
    /// The TCP peer that the sleep was for.
    pub peer: Option<(WaitTarget, Access)>,
}

impl Stretch {
    /// A thread that wants Python's lock asks its holder to let go after 5 ms, and then waits again.
    pub fn is_switch_timeout(&self) -> bool {
        self.ending == SleepEnd::Interrupt
            && self.peer.is_none()
            && (5_000_000..6_000_000).contains(&self.sleep_ns)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SleepEnd {
    /// There is no sleep.
    #[default]
    Awake,
    /// The waker made the thread.
    Start,
    Woken,
    /// By a thread of its own process that brought no new data.
    Helped,
    /// Through a TCP connection within the node.
    Tcp,
    /// A sleep of a set length.
    Pause,
    /// By a timeout, a packet or a device.
    Interrupt,
    /// An uninterruptible sleep that neither a file nor a thread explains.
    Unknown,
}
