//! Starts the jobs on real loaders of `python/loaders`.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    ops::Range,
    path::{Path, PathBuf},
    process::{ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Running, SimulatedGpus, SlowMirror, SlowS3, job::remove_openmp_mark, process_tree::ProcessTree,
    run, wait_until,
};

const PYTHON_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

/// The cloud clients have no keys but these, and look for no others.
const ENVIRONMENT: [(&str, &str); 12] = [
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ("AWS_DEFAULT_REGION", "us-east-1"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("NO_GCE_CHECK", "true"),
    ("HF_HUB_OFFLINE", "1"),
    // rclone does not take checksums that trail the body.
    ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"),
    // MPI does not survive a fork, so it must not start on import.
    ("MPI4PY_RC_INITIALIZE", "0"),
    ("OMP_NUM_THREADS", "1"),
    ("PATH", "/usr/bin:/bin"),
    ("PYTHONPATH", PYTHON_FOLDER),
    ("TF_CPP_MIN_LOG_LEVEL", "3"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Mount,
    S3,
    S3WithTls,
}

#[derive(Serialize)]
pub struct LoaderJob {
    /// A function of the family's module.
    pub loader: &'static str,
    #[serde(skip)]
    pub store: Store,
    /// How many simulated ones. With none, the tracer gets no NVML.
    #[serde(skip)]
    pub gpus: u32,
    pub batch: u32,
    pub workers: u32,
    pub step_ms: f64,
    /// Otherwise at the step's end.
    pub synchronizes_after_fetch: bool,
    pub checkpoint_every: u32,
    pub seed: u32,
}

/// What a job says of itself, from which a delay can be sized.
#[derive(Deserialize)]
pub struct Pace {
    /// The delays in a step, divided among the parallel readers.
    pub waits: f64,
    /// They pass while the job computes.
    pub overlaps: bool,
    pub step_ms: f64,
}

/// A Python that has imported one module of `python/loaders`, and forks each job.
pub struct LoaderFamily {
    python: Running,
    pids: BufReader<ChildStdout>,
    home: TempDir,
}

fn installed(program: &str) -> PathBuf {
    let root = env::var_os("LOADERS_ENV").expect("LOADERS_ENV names the loaders' environment");
    Path::new(&root).join("bin").join(program)
}

impl LoaderFamily {
    pub fn start(module: &str) -> Self {
        let home = TempDir::new().unwrap();
        run(Command::new("cc")
            .args(["-O2", "-shared", "-fPIC", "-o", "spin.so"])
            .arg(format!("{PYTHON_FOLDER}/loaders/spin.c"))
            .current_dir(&home));
        let mut python = Running::start(
            Command::new(installed("python"))
                .args(["-m", "loaders", module])
                .env_clear()
                .envs(ENVIRONMENT)
                .env("HOME", home.path())
                .env("TMPDIR", home.path())
                .current_dir(&home)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        );
        Self { pids: BufReader::new(python.0.stdout.take().unwrap()), python, home }
    }

    /// Returns once it has taken its first steps. The job sets itself up with no delay, and has
    /// prefetched nothing when the delay begins.
    pub fn run(&mut self, job: &LoaderJob, delay: impl Fn(Pace) -> Duration) -> RunningLoader {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let buckets = scratch.path().join("buckets");
        let folder = buckets.join("data");
        fs::create_dir_all(&folder).unwrap();
        let gpus = (job.gpus > 0).then(|| SimulatedGpus::new(json!({"gpus": job.gpus})));
        let mut line = json!(job);
        line["scratch"] = json!(scratch.path());
        line["folder"] = json!(folder);
        line["gpus"] = json!(gpus.as_ref().map(SimulatedGpus::folder));
        line["spin_library"] = json!(self.home.path().join("spin.so"));
        let server = if job.store == Store::Mount {
            let mirror = SlowMirror::of(&folder);
            line["mount"] = json!(mirror.path());
            Server::Mirror(mirror)
        } else {
            let s3 = SlowS3::start(&installed("rclone"), &buckets, job.store == Store::S3WithTls);
            (line["endpoint"], line["certificate"]) = (json!(s3.endpoint), json!(s3.certificate));
            Server::S3(s3)
        };
        writeln!(self.python.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut pid = String::new();
        self.pids.read_line(&mut pid).unwrap();
        let pid = pid.trim().parse().expect("the loaders' Python starts a job");
        let running = RunningLoader { pid, _processes: ProcessTree(pid), gpus, server, scratch };

        running.wait_until("the job is set up", || !running.read("pace").is_empty());
        running.set_delay(delay(serde_json::from_str(&running.read("pace")).unwrap()));
        fs::write(running.scratch.path().join("go"), "").unwrap();
        running.wait_until("the job takes a step", || running.step_ends().len() > 1);
        running
    }
}

impl Drop for LoaderFamily {
    fn drop(&mut self) {
        remove_openmp_mark(self.python.pid());
    }
}

enum Server {
    Mirror(SlowMirror),
    S3(SlowS3),
}

/// The fields drop in this order.
pub struct RunningLoader {
    pub pid: u32,
    _processes: ProcessTree,
    pub gpus: Option<SimulatedGpus>,
    server: Server,
    scratch: TempDir,
}

impl RunningLoader {
    pub fn set_delay(&self, delay: Duration) {
        match &self.server {
            Server::Mirror(mirror) => mirror.set_delay(delay),
            Server::S3(s3) => s3.set_delay(delay),
        }
    }

    /// The truth, for a span of `CLOCK_MONOTONIC`. The steps at its ends count in part.
    pub fn steps_per_s(&self, span: Range<u64>) -> f64 {
        self.wait_until("the job ends a step", || self.step_ends().last() > Some(&span.end));
        let share_within = |step: &[u64]| {
            step[1].min(span.end).saturating_sub(step[0].max(span.start)) as f64
                / (step[1] - step[0]) as f64
        };
        let steps: f64 = self.step_ends().windows(2).map(share_within).sum();
        steps * 1e9 / (span.end - span.start) as f64
    }

    fn step_ends(&self) -> Vec<u64> {
        self.read("steps-0").lines().map(|line| line.parse().unwrap()).collect()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path().join(name)).unwrap_or_default()
    }

    #[track_caller]
    fn wait_until(&self, what: &str, is_done: impl Fn() -> bool) {
        wait_until(what, || {
            let is_alive = Path::new(&format!("/proc/{}", self.pid)).exists();
            assert!(is_alive, "the job has ended");
            is_done()
        });
    }
}

impl Drop for RunningLoader {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The job printed:\n{}", self.read("log"));
        }
    }
}
