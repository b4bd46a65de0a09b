//! The jobs of tests/python/stacks.py.

use std::{fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use serde_json::json;

use crate::{Running, SimulatedGpus, helpers, in_repository, process_tree::ProcessTree, shell};

/// The fields drop in this order.
pub struct PythonJob {
    _tree: ProcessTree,
    process: Running,
    pub gpus: SimulatedGpus,
}

fn script() -> PathBuf {
    in_repository("tests/python/stacks.py")
}

impl PythonJob {
    /// On Debian's Python. Returns after the first step.
    pub fn start(arguments: &str) -> Self {
        Self::start_with("/usr/bin/python3", arguments)
    }

    /// `python` is the start of a shell command.
    pub fn start_with(python: &str, arguments: &str) -> Self {
        let gpus = SimulatedGpus::new(json!({"gpus": 1}));
        let (script, folder) = (script(), gpus.folder().display());
        let mut command = shell(format!("exec {python} {} {folder} {arguments}", script.display()));
        let process = Running::start(command.process_group(0));
        let job = Self { _tree: ProcessTree(process.pid()), process, gpus };
        job.gpus.wait_for_first_step(0);
        job
    }

    /// Leaves the GPUs, for a tracer that still runs.
    pub fn end(self) -> SimulatedGpus {
        self.gpus
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn tracer(&self, options: &str) -> Command {
        self.gpus.tracer(&format!("trace --format json --pid {} {options}", self.pid()))
    }

    /// The number of the line that ends in this comment.
    pub fn line(comment: &str) -> usize {
        let (text, end) = (fs::read_to_string(script()).unwrap(), format!("  # {comment}"));
        1 + text.lines().position(|line| line.ends_with(&end)).unwrap()
    }
}

/// The PIDs of a tracer's children that read stacks, and have not exited.
pub fn stack_readers(tracer: u32) -> Vec<u32> {
    helpers(tracer, "stallscope-py")
}
