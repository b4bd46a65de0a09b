//! The Python code on the path that holds a job up.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CodeRole {
    Trainer,
    Loader,
}

/// What a thread was doing when its stack was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CodeState {
    Running,
    Storage,
    Network,
    Lock,
    /// In a sleep of a set length, or for something that was not seen.
    Sleeping,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct FrameRow {
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Serialize)]
pub struct CodeRow {
    pub role: CodeRole,
    #[serde(flatten)]
    pub frame: FrameRow,
    pub state: CodeState,
    /// Of the job's wall-clock time.
    pub share: f64,
}

#[derive(Clone)]
pub struct StackRow {
    pub role: CodeRole,
    /// The outermost first.
    pub frames: Vec<FrameRow>,
    pub state: CodeState,
    /// Of the job's wall-clock time.
    pub share: f64,
}
