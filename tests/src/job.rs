//! Starts the PyTorch jobs of `python/jobs.py`.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, getuid, kill_process_group};
use serde::Serialize;
use serde_json::json;
use tempfile::TempDir;

use crate::{CUDA_DOUBLES, Report, Running, SimulatedGpus, Tracer, monotonic_ns, wait_until};

#[derive(Clone, Default, Serialize)]
#[serde(tag = "kind", content = "path", rename_all = "snake_case")]
pub enum Source {
    #[default]
    Memory,
    Direct(PathBuf),
    Buffered(PathBuf),
    Mapped(PathBuf),
    /// A folder with a file for each number.
    Files(PathBuf),
    Http(String),
}

#[derive(Clone, Serialize)]
pub struct Checkpoint {
    /// None for memory.
    pub path: Option<PathBuf>,
    pub every: u32,
    pub writes: u32,
}

/// Each has new workers, which are spawned, unless they are kept.
#[derive(Clone, Serialize)]
pub struct Epochs {
    pub steps: u32,
    pub keep_workers: bool,
}

/// Mapped before the job takes its GPU. It waits for `RunningJob::go` first.
#[derive(Clone, Serialize)]
pub struct Weights {
    pub path: PathBuf,
    pub pages: u32,
    pub are_read_first: bool,
}

/// A step through the doubles of libcuda and libnccl.
#[derive(Clone, Default, Serialize)]
pub struct CudaStep {
    pub launches: u32,
    pub copy_bytes: u64,
    pub is_pinned: bool,
    /// It has no synchronize but that of the next batch's copy.
    pub runs_ahead: bool,
    /// In every so many steps one rank's batch takes `late_reads` more reads, each rank's in turn.
    pub late_every: u32,
    pub late_reads: u32,
}

#[derive(Clone, Serialize)]
pub struct Job {
    pub source: Source,
    /// The others read from memory.
    pub only_rank: Option<u32>,
    pub only_worker: Option<u32>,
    /// Before they repeat.
    pub samples: u32,
    /// The fewest and the most for a sample.
    pub reads: (u32, u32),
    pub read_bytes: u32,
    pub samples_a_read: u32,
    pub reads_in_order: bool,
    /// Otherwise it tells the kernel that its reads are random.
    pub reads_ahead: bool,
    pub reads_under_lock: bool,
    /// For each worker.
    pub reads_in_flight: u32,
    /// CPU time for each sample.
    pub decode_ms: f64,
    /// For each sample, on the `worker_threads` of OpenMP.
    pub tensor_operations: u32,
    pub worker_threads: u32,
    pub prefetch: Option<u32>,
    pub epochs: Option<Epochs>,
    pub weights: Option<Weights>,
    pub batch: u32,
    pub workers: u32,
    /// The workers are threads of the rank.
    pub threaded: bool,
    pub idle_threads: u32,
    pub ranks: u32,
    pub step_ms: f64,
    /// The trainer's CPU time for each step, in which the GPU idles.
    pub host_ms: f64,
    /// It waits for the GPU on the CPU, as CUDA does.
    pub spins: bool,
    pub cuda: Option<CudaStep>,
    /// Each rank leads a process group, as under Open MPI.
    pub has_groups: bool,
    pub checkpoint: Option<Checkpoint>,
    pub saves_in_background: bool,
    pub cpus: u32,
    pub cgroup: Option<PathBuf>,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            source: Source::Memory,
            only_rank: None,
            only_worker: None,
            samples: 1 << 30,
            reads: (1, 1),
            read_bytes: 64 << 10,
            samples_a_read: 1,
            reads_in_order: false,
            reads_ahead: false,
            reads_under_lock: false,
            reads_in_flight: 1,
            decode_ms: 0.0,
            tensor_operations: 0,
            worker_threads: 1,
            prefetch: None,
            epochs: None,
            weights: None,
            batch: 8,
            workers: 2,
            threaded: false,
            idle_threads: 0,
            ranks: 1,
            step_ms: 20.0,
            host_ms: 0.0,
            spins: false,
            cuda: None,
            has_groups: false,
            checkpoint: None,
            saves_in_background: false,
            // So that a larger machine runs the same experiment.
            cpus: 2,
            cgroup: None,
        }
    }
}

/// A Python that has imported torch, and forks each job.
pub struct PyTorch {
    python: Running,
    pids: BufReader<ChildStdout>,
    memory: TempDir,
}

impl PyTorch {
    pub fn start() -> Self {
        let program =
            env::var_os("PYTORCH_PYTHON").expect("PYTORCH_PYTHON names a Python with torch");
        let mut python = Running::start(
            Command::new(program)
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/python/jobs.py"))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        let memory = TempDir::new_in("/dev/shm").unwrap();
        fs::write(memory.path().join("data"), vec![0; 16 << 20]).unwrap();
        Self { pids: BufReader::new(python.0.stdout.take().unwrap()), python, memory }
    }

    /// Returns once it has taken its first steps, or at once if it has weights to load.
    pub fn run(&mut self, job: &Job) -> RunningJob {
        let (gpus, data) =
            (SimulatedGpus::new(json!({"gpus": job.ranks})), self.memory.path().join("data"));
        let mut line = json!(job);
        (line["gpus"], line["memory"]) =
            (json!(gpus.folder()), json!(Source::Buffered(data.clone())));
        line["cuda_doubles"] = json!(CUDA_DOUBLES);
        if let Source::Memory = job.source {
            line["source"] = line["memory"].clone();
        }
        if job.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.path.is_none()) {
            line["checkpoint"]["path"] = json!(data);
        }
        writeln!(self.python.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut pid = String::new();
        self.pids.read_line(&mut pid).unwrap();
        let running =
            RunningJob { pid: pid.trim().parse().unwrap(), gpu: job.only_rank.unwrap_or(0), gpus };
        if job.weights.is_none() {
            running.gpus.wait_for_first_step(running.gpu);
        }
        running
    }
}

pub struct RunningJob {
    pub pid: u32,
    pub gpus: SimulatedGpus,
    /// The one that logs its steps.
    gpu: u32,
}

impl RunningJob {
    pub fn go(&self) {
        fs::write(self.gpus.folder().join("go"), "").unwrap();
    }

    /// The GPU's true utilization over the next `length`. A step's GPU time is fixed, so this is in
    /// proportion to the job's speed.
    pub fn busy_share(&self, length: Duration) -> f64 {
        let from_ns = monotonic_ns();
        thread::sleep(length);
        self.gpus.busy_share(self.gpu, from_ns..monotonic_ns())
    }

    /// Returns the summary, and `busy_share` meanwhile.
    pub fn trace(&self, length: Duration, recording: Option<&Path>) -> (Report, f64) {
        self.trace_with("", length, recording)
    }

    pub fn trace_with(
        &self,
        options: &str,
        length: Duration,
        recording: Option<&Path>,
    ) -> (Report, f64) {
        let (pid, length_ms) = (self.pid, length.as_millis());
        let arguments =
            format!("trace --format json --pid {pid} --duration {length_ms}ms {options}");
        let mut command = self.gpus.tracer(&arguments);
        if let Some(path) = recording {
            command.args(["--overwrite", "--record"]).arg(path);
        }
        let mut tracer = Tracer::spawn(&mut command);
        self.go();
        let busy = self.busy_share(length);
        (tracer.wait(), busy)
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        // The workers will be orphans, and not every init reaps them at once.
        let members = || -> Vec<(i32, i32)> {
            let all = procfs::process::all_processes()
                .unwrap()
                .flatten()
                .flat_map(|process| process.stat());
            all.filter(|stat| stat.session == self.pid as i32 && stat.state != 'Z')
                .map(|stat| (stat.pid, stat.pgrp))
                .collect()
        };
        let pids = members();
        for (_, group) in &pids {
            _ = kill_process_group(Pid::from_raw(*group).unwrap(), Signal::KILL);
        }
        wait_until("the job has ended", || members().is_empty());
        pids.into_iter().for_each(|(pid, _)| remove_openmp_mark(pid as u32));
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        remove_openmp_mark(self.python.pid());
    }
}

/// A killed process leaves it behind.
pub(crate) fn remove_openmp_mark(pid: u32) {
    _ = fs::remove_file(format!("/dev/shm/__KMP_REGISTERED_LIB_{pid}_{}", getuid().as_raw()));
}
