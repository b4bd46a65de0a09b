//! Sets the NVML double up.

use std::{fs, ops::Range, path::Path, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Disk, built, stallscope, wait_until};

/// The folder with the doubles of libcuda, libnccl and libcufile.
pub const CUDA_DOUBLES: &str = env!("OUT_DIR");

pub struct SimulatedGpus(TempDir);

impl SimulatedGpus {
    /// `scenario` has the fields of the double's `Scenario`.
    pub fn new(scenario: Value) -> Self {
        let gpus = Self(TempDir::new().unwrap());
        gpus.set(scenario);
        std::os::unix::fs::symlink(
            built("libnvml_double.so"),
            gpus.folder().join("libnvidia-ml.so.1"),
        )
        .unwrap();
        gpus
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn set(&self, scenario: Value) {
        let draft = self.folder().join("draft");
        fs::write(&draft, scenario.to_string()).unwrap();
        fs::rename(draft, self.folder().join("scenario.json")).unwrap();
    }

    /// A tracer that finds the double by the ordinary library search.
    pub fn tracer(&self, arguments: &str) -> Command {
        let mut command = stallscope(arguments);
        command.env("NVML_DOUBLE_DIR", self.folder()).env("LD_LIBRARY_PATH", self.folder());
        command
    }

    /// A shell command that becomes the sample loader.
    pub fn loader(&self, disk: &Disk, options: &str) -> String {
        let (folder, program) = (self.folder().display(), built("sample-loader"));
        format!(
            "NVML_DOUBLE_DIR={folder} exec {} --data {} {options}",
            program.display(),
            disk.path()
        )
    }

    /// `cuda-job`, on the doubles.
    pub fn cuda_job(&self, options: &str) -> Command {
        let mut command = Command::new(built("cuda-job"));
        command.args(options.split_whitespace()).current_dir(self.folder());
        command.env("NVML_DOUBLE_DIR", self.folder()).env("LD_LIBRARY_PATH", CUDA_DOUBLES);
        command
    }

    /// `open` or `closed`, for each time that NVML was.
    pub fn handles(&self) -> Vec<String> {
        fs::read_to_string(self.folder().join("handles"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub fn wait_for_first_step(&self, gpu: u32) {
        wait_until("the job takes a step", || self.busy_spans(gpu).len() > 1);
    }

    /// The truth, for a span of `CLOCK_MONOTONIC`.
    pub fn busy_share(&self, gpu: u32, span: Range<u64>) -> f64 {
        let within =
            |(start, end): (u64, u64)| end.min(span.end).saturating_sub(start.max(span.start));
        self.busy_spans(gpu).into_iter().map(within).sum::<u64>() as f64
            / (span.end - span.start) as f64
    }

    fn busy_spans(&self, gpu: u32) -> Vec<(u64, u64)> {
        let log = fs::read_to_string(self.folder().join(format!("busy-{gpu}"))).unwrap_or_default();
        log.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(start, end)| (start.parse().unwrap(), end.parse().unwrap()))
            .collect()
    }
}
