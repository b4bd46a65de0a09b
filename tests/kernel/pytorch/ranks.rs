//! Ranks that wait for each other in a collective, with their GPUs and CPUs busy meanwhile.

use std::{env, fs, process::Command, thread};

use serde_json::json;
use stallscope_tests::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ranks_that_are_late_in_turn_are_one_job_with_the_sum_of_their_stalls() {
    let (disk, mut pytorch) = (SlowDisk::parallel(ms(10)), PyTorch::start());
    let cuda = CudaStep { launches: 10, late_every: 1, late_reads: 30, ..CudaStep::default() };
    let job = Job {
        ranks: 4,
        workers: 1,
        batch: 1,
        step_ms: 50.0,
        cuda: Some(cuda),
        has_groups: true,
        ..Job::default()
    };
    let fastest = pytorch.run(&job).busy_share(ms(3000));
    let job = pytorch.run(&Job { source: Source::Direct(disk.path().into()), ..job });
    thread::sleep(ms(1000));
    for options in ["--cuda on", "--cuda off --interval 5s"] {
        let (report, busy) = job.trace_with(options, ms(10_000), None);
        let (stall, truth) = (report.number("verdict/data_stall"), 1.0 - busy / fastest);
        assert!(truth > 0.3 && (stall - truth).abs() <= 0.05, "{truth}: {}", report["verdict"]);
        assert_eq!(
            (report.rows("jobs").len(), &report["verdict/straggler_pid"]),
            (1, &json!(null))
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rank_with_a_gloo_peer_on_another_host_is_partial_with_no_word_from_its_environment() {
    let (gpus, python) =
        (SimulatedGpus::new(json!({"gpus": 1})), env::var("PYTORCH_PYTHON").unwrap());
    let script = in_repository("tests/python/two_hosts.py");
    let mut command = Command::new("unshare");
    command
        .args(["--net", &python])
        .arg(script)
        .arg(gpus.folder())
        .stdin(std::process::Stdio::piped());
    let mut job = Running::start(&mut command);
    gpus.wait_for_first_step(0);
    let report = Tracer::spawn(
        &mut gpus.tracer(&format!("trace --format json --duration 2s --pid {}", job.pid())),
    )
    .wait();
    job.0.stdin = None;
    assert!(job.wait().success());
    assert_eq!(
        (&report["verdict/partial"], &report["jobs/0/world_size"]),
        (&json!(true), &json!(null))
    );
    assert!(report.rows_with("jobs/0/advice", "id", "not_storage").is_empty());
}

/// Returns the kit's table, and whether all of it was ok.
fn gpu_check(setup: &str, parts: &str) -> (String, bool) {
    let gpus = SimulatedGpus::new(json!({"gpus": 1}));
    let (folder, programs) = (gpus.folder().display(), built("stallscope").with_file_name(""));
    let script = format!(
        "{setup}; exec $PYTORCH_PYTHON -B {} --seconds 4 --out {folder}/out --programs {} {parts}",
        in_repository("xtask/gpu-check").display(),
        programs.display()
    );
    let status = Command::new("unshare")
        .args(["--mount", "sh", "-ec", &script])
        .envs([("GPU_CHECK_DEVICE", "simulated_device"), ("CUDA_DOUBLES", CUDA_DOUBLES)])
        .envs([("NVML_DOUBLE_DIR", gpus.folder()), ("LD_LIBRARY_PATH", gpus.folder())])
        .env("PYTHONPATH", in_repository("tests/python"))
        .status();
    for part in parts.split(' ') {
        assert!(!sh(&format!("tar tf {folder}/out/{part}.tar.gz")).is_empty());
    }
    (fs::read_to_string(format!("{folder}/out/table.txt")).unwrap(), status.unwrap().success())
}

#[track_caller]
fn assert_rows(table: &str, rows: &[(&str, &str)]) {
    for (name, outcome) in rows {
        assert!(
            table.lines().any(|line| line.contains(name) && line.contains(outcome)),
            "{name} in {table}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_gpu_check_runs_on_the_doubles_and_goes_on_past_a_failure() {
    let (table, is_ok) = gpu_check("true", "doctor samples counts frameworks");
    let rows =
        [("CUDA calls", "ok"), ("duty 0.5: utilization", "  ok"), ("spin: SM activity", "  ok")];
    assert_rows(&table, &rows);
    assert_rows(
        &table,
        &[("launches_per_s", "  ok"), ("h2d_bytes_per_s", "  ok"), ("jax", "FAILED")],
    );
    assert_rows(&table, &[("compiled from slow storage: data_stall", "  ok")]);
    assert!(!is_ok);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_gpu_check_copes_without_fuse_and_without_btf() {
    let (table, _) = gpu_check("mount --bind /dev/null /dev/fuse", "loaders");
    assert_rows(
        &table,
        &[("pinned from slow storage: data_stall", "  ok"), ("slow storage: cause", "network")],
    );
    let (table, _) = gpu_check("mount -t tmpfs none /sys/kernel/btf", "samples");
    assert_rows(&table, &[("duty 0.8: utilization", "no BTF"), ("duty 0.8: usual", "166")]);
}
