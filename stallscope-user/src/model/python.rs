//! Samples of Python stacks. They hold the names of code, and never a value.

use serde::{Deserialize, Serialize};

use super::thread::ThreadId;

/// Ids only grow, and a frame's is greater than its caller's.
pub type FrameId = u64;

/// A sample refers only to the latest so many frames. Older ones are listed again, under new ids.
pub const FRAMES_IN_USE: usize = 1 << 14;
/// A deeper stack loses its outermost frames.
pub const DEEPEST_STACK: usize = 96;

/// A line of a function, as reached by one chain of calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub caller: Option<FrameId>,
    pub function: String,
    /// Without the folder that the script or the package is in.
    pub file: String,
    pub line: u32,
    pub kind: FrameKind,
}

/// What the names say, kept apart so that no conclusion changes when they are hidden.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    #[default]
    Own,
    /// Of the standard library or an installed package.
    Library,
    /// Of `threading`, where a thread waits for work.
    Threading,
    /// A function named `synchronize`, which waits for a GPU.
    Synchronize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    /// Or waiting for a CPU.
    #[default]
    Running,
    Asleep,
    Uninterruptible,
}

/// The threads of one process are read together, and have the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StackSample {
    /// With `tid` 0 for a holder of the GIL whose id is not known.
    pub thread: ThreadId,
    pub at_ns: u64,
    /// The time that it stands for.
    pub weight_ns: u64,
    /// The innermost.
    pub frame: FrameId,
    pub state: RunState,
    pub holds_gil: bool,
}
