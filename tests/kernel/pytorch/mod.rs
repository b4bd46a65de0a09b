//! Attaching to a real PyTorch DataLoader job that is already running. Every test that needs
//! PyTorch goes in or below this module, so that the filter `pytorch::` selects them all.

mod advice;
mod comparing;
mod ranks;
mod verdict;

use std::{
    collections::BTreeSet,
    env,
    process::{Command, Stdio},
    thread,
};

use serde_json::{Value, json};
use stallscope_tests::*;

/// `train.py`, with two workers and 32 batches of 8 reads in an epoch. The fields drop in this order.
struct Training<'a> {
    job: Running,
    disk: SlowDisk,
    /// None for the real one.
    gpus: Option<&'a SimulatedGpus>,
}

impl<'a> Training<'a> {
    /// Returns once it reads.
    fn start(start_method: &str, step_ms: u32, gpus: Option<&'a SimulatedGpus>) -> Self {
        let disk = SlowDisk::parallel(ms(1));
        let mut python = Command::new(
            env::var_os("PYTORCH_PYTHON").expect("PYTORCH_PYTHON names a Python with torch"),
        );
        python
            .arg(in_repository("tests/python/train.py"))
            .args([&disk.path(), start_method, &step_ms.to_string()])
            .stdin(Stdio::piped());
        let before = disk.stats();
        let job = Running::start(python.envs(gpus.map(|gpus| ("NVML_DOUBLE_DIR", gpus.folder()))));
        wait_until("the job reads", || (disk.stats() - before).reads > 0);
        Self { job, disk, gpus }
    }

    fn tracer(&self, options: &str) -> Tracer {
        let (pid, device) = (self.job.pid(), &self.disk.name);
        let arguments = format!("trace --format json --pid {pid} --device {device} {options}");
        Tracer::spawn(
            &mut self.gpus.map_or_else(|| stallscope(&arguments), |gpus| gpus.tracer(&arguments)),
        )
    }

    /// Lets it end with its epoch.
    fn finish(&mut self) {
        self.disk.set_delay(ms(1));
        self.job.0.stdin = None;
        assert!(self.job.wait().success());
    }
}

#[track_caller]
fn assert_workers_have_the_ranks_gpu(rank: u32, report: &Report, gpu: &Value) {
    let workers: Vec<Report> =
        report.rows("processes").into_iter().filter(|row| row["pid"] != rank).collect();
    let reads: u64 = workers.iter().map(|worker| worker.count("read/ios")).sum();
    assert!(workers.len() >= 4 && reads > 256, "not more than an epoch: {report:?}");
    for worker in &workers {
        assert_eq!(
            (&worker["gpus"], &worker["gpu_tie"]),
            (&json!([gpu]), &json!("descendant")),
            "{worker:?}"
        );
        assert_eq!(worker.count("read/bytes"), worker.count("read/ios") * 65536);
    }
    assert_eq!(report.row("gpus", "index", gpu.clone())["pids"], json!([rank]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn workers_by_each_start_method_are_under_their_ranks_gpu() {
    for start_method in ["fork", "spawn", "forkserver"] {
        let gpus = SimulatedGpus::new(json!({"gpus": 2}));
        let mut training = Training::start(start_method, 20, Some(&gpus));
        let mut tracer = training.tracer("");
        let attached = training.disk.stats();
        wait_until("two more epochs are read", || (training.disk.stats() - attached).reads > 512);
        training.finish();
        let (rank, report) = (training.job.pid(), tracer.wait());
        assert_workers_have_the_ranks_gpu(rank, &report, &json!(1));
        let parents: BTreeSet<u64> = report
            .rows_with("processes", "gpu_tie", "descendant")
            .iter()
            .map(|row| row.count("ppid"))
            .collect();
        assert_eq!(
            parents.contains(&rank.into()),
            start_method != "forkserver",
            "{start_method}: {parents:?}"
        );
    }
}

/// The bounds follow from the job's timing, so they hold for any GPU that nothing else uses.
fn assert_fed_then_starved(gpus: Option<&SimulatedGpus>) {
    let mut training = Training::start("fork", 100, gpus);
    let fed = training.tracer("--duration 10s").wait();
    training.disk.set_delay(ms(150));
    // The prefetched batches run out.
    thread::sleep(ms(2000));
    let starved = training.tracer("--duration 10s").wait();
    training.finish();

    assert_workers_have_the_ranks_gpu(training.job.pid(), &fed, &fed["gpus/0/index"]);
    // It idles only while the workers are replaced, after each 3.2 s of steps.
    assert!((0.7..=1.0).contains(&fed.number("gpus/0/utilization")), "{fed:?}");
    // Each worker takes 1.2 s for a batch, so two steps of 100 ms in that time make 17%.
    assert!((0.05..=0.35).contains(&starved.number("gpus/0/utilization")), "{starved:?}");
    assert!(
        starved["verdict/cause"] == "storage" && starved.number("verdict/storage_stall") > 0.5,
        "{starved:?}"
    );
}

/// Keeps the test below working where there is no GPU.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_simulated_gpu_is_busy_when_fed_and_idle_when_starved() {
    assert_fed_then_starved(Some(&SimulatedGpus::new(json!({"gpus": 2}))));
}

#[test]
#[ignore = "needs an NVIDIA GPU, and PYTORCH_PYTHON with a CUDA build of torch"]
fn real_gpu() {
    assert_fed_then_starved(None);
}
