//! Attaching to a real PyTorch DataLoader job that is already running. Every test that needs
//! PyTorch goes in or below this module, so that the filter `pytorch::` selects them all.

mod advice;
mod comparing;
mod verdict;

use std::{
    collections::BTreeSet,
    env,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use stallscope_tests::*;

/// Traces a job until a second epoch's workers have read, and returns its PID and the summary.
fn trace_epochs(start_method: &str, gpus: Option<&SimulatedGpus>) -> (u32, Report) {
    let disk = SlowDisk::parallel(ms(1));
    let mut python = Command::new(
        env::var_os("PYTORCH_PYTHON").expect("PYTORCH_PYTHON names a Python with torch"),
    );
    python
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/python/train.py"), &disk.path(), start_method])
        .stdin(Stdio::piped());
    let before = disk.stats();
    let mut job = Running::start(python.envs(gpus.map(|gpus| ("NVML_DOUBLE_DIR", gpus.folder()))));
    wait_until("the job reads", || (disk.stats() - before).reads > 0);

    let arguments = format!("trace --format json --pid {} --device {}", job.pid(), disk.name);
    let mut tracer = Tracer::spawn(
        &mut gpus.map_or_else(|| stallscope(&arguments), |gpus| gpus.tracer(&arguments)),
    );
    let attached = disk.stats();
    wait_until("two more epochs are read", || (disk.stats() - attached).reads > 512);
    job.0.stdin = None;
    assert!(job.wait().success());
    (job.pid(), tracer.wait())
}

#[track_caller]
fn assert_workers_have_the_ranks_gpu(rank: u32, report: &Report, gpu: &Value) {
    let workers: Vec<Report> =
        report.rows("processes").into_iter().filter(|row| row["pid"] != rank).collect();
    assert!(workers.len() >= 4, "{report:?}");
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
        let (rank, report) =
            trace_epochs(start_method, Some(&SimulatedGpus::new(json!({"gpus": 2}))));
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

#[test]
#[ignore = "needs an NVIDIA GPU, and PYTORCH_PYTHON with a CUDA build of torch"]
fn real_gpu() {
    let (rank, report) = trace_epochs("fork", None);
    assert_workers_have_the_ranks_gpu(rank, &report, &report["gpus/0/index"]);
    assert!((0.0..=1.0).contains(&report.number("gpus/0/utilization")));
}
