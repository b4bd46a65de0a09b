//! The tracer writes a PID on a line, and the child answers with a line of JSON.

use serde::{Deserialize, Serialize};

use crate::model::{Frame, RunState};

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub stacks: Result<Stacks, Failure>,
    /// The child's CPU time so far.
    pub cpu_ns: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stacks {
    pub monotonic_ns: u64,
    pub threads: Vec<ThreadStack>,
    /// Some threads are left out, since this version of Python does not keep their ids.
    pub lacks_ids: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ThreadStack {
    pub tid: u32,
    pub state: RunState,
    pub holds_gil: bool,
    /// The outermost first, and without their callers.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Failure {
    Gone,
    NotPython,
    Denied,
    Unreadable,
    /// The tracer finds these two.
    Crashed,
    TimedOut,
}
