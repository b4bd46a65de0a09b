//! The processes and devices that a user asks for, of a live trace or of a recording.

use std::path::PathBuf;

#[derive(Clone, Default)]
pub struct Selectors {
    pub pids: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    pub gpus: Vec<String>,
    pub jobs: Vec<String>,
    pub pods: Vec<String>,
    pub containers: Vec<String>,
    pub devices: Vec<String>,
    /// They are for several runs, each with its own job or device, so not all need to fit.
    pub one_suffices: bool,
}
