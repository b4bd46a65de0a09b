//! The GPU side, through the real nvml-wrapper and the NVML double.

use std::{fs, thread};

use serde_json::{Value, json};
use stallscope_tests::*;

/// A running job on simulated GPUs. The fields drop in this order.
struct Training {
    job: Running,
    gpus: SimulatedGpus,
    disk: SlowDisk,
}

impl Training {
    fn start(scenario: Value, options: &str) -> Self {
        let (disk, gpus) = (SlowDisk::parallel(ms(1)), SimulatedGpus::new(scenario));
        let job = Running::start(&mut shell(gpus.loader(&disk, options)));
        gpus.wait_for_first_step(0);
        Self { job, gpus, disk }
    }

    fn tracer(&self, arguments: &str) -> Tracer {
        Tracer::spawn(
            &mut self
                .gpus
                .tracer(&format!("trace --format jsonl --device {} {arguments}", self.disk.name)),
        )
    }

    fn trace_job(&self, arguments: &str) -> Tracer {
        self.tracer(&format!("--pid {} {arguments}", self.job.pid()))
    }
}

fn notes_with(tracer: &Tracer, text: &str) -> usize {
    tracer.messages().lines().filter(|line| line.contains(text)).count()
}

fn workers(report: &Report) -> Vec<Report> {
    report.rows_with("processes", "comm", "data_worker")
}

/// A copy of the double that lacks some of its functions.
fn double_without(gpus: &SimulatedGpus, functions: &[&str]) -> String {
    let mut library = fs::read(built("libnvml_double.so")).unwrap();
    for function in functions {
        let name = format!("{function}\0");
        // The first match is in the table of dynamic symbols.
        let at = library.windows(name.len()).position(|window| window == name.as_bytes()).unwrap();
        library[at] = b'X';
    }
    let path = gpus.folder().join("altered.so");
    fs::write(&path, library).unwrap();
    format!("--nvml-lib {}", path.display())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn block_tracing_goes_on_when_nvml_does_not_start() {
    let training = Training::start(json!({"gpus": 1}), "");
    let no_init = double_without(&training.gpus, &["nvmlInit_v2", "nvmlInitWithFlags"]);
    for (scenario, arguments, reason) in [
        (json!({}), "--nvml-lib /no/such.so", "cannot load --nvml-lib"),
        (json!({"init_error": 18}), "", "version mismatch"),
        (json!({"init_error": 9}), "", "driver is not loaded"),
        (json!({}), &no_init, "lacks a symbol"),
        (json!({"init_hangs": true}), "", "slow to start, or hangs"),
    ] {
        training.gpus.set(scenario);
        let mut tracer = training.trace_job(arguments);
        tracer.wait_for("it says why", |line| {
            line["quality/notes"].to_string().contains(reason)
                && line.count("total/read/requests") > 0
        });
        let report = tracer.stop();
        assert_eq!(
            (notes_with(&tracer, "GPU"), report.rows("gpus").len(), workers(&report).len()),
            (1, 0, 2),
            "{}",
            tracer.messages()
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_old_driver_gives_what_it_has() {
    let training = Training::start(json!({"gpus": 1, "old": true}), "");
    let library = double_without(
        &training.gpus,
        &[
            "nvmlDeviceGetComputeRunningProcesses_v3",
            "nvmlDeviceGetSamples",
            "nvmlGpmQueryDeviceSupport",
        ],
    );
    let report = training.trace_job(&format!("--duration 1500ms {library}")).wait();
    assert!(
        report.number("gpus/0/utilization") > 0.5 && report["gpus/0/sm_activity"].is_null(),
        "{report:?}"
    );
    assert_eq!(
        (report.count("gpus/0/pcie_rx_bytes_per_s"), &report["gpus/0/pids"]),
        (1 << 30, &json!([training.job.pid()]))
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_gpu_that_is_lost_or_hangs_leaves_the_rest_traced() {
    for (fault, reason) in [("lost_gpu", "GPU is lost"), ("hanging_gpu", "call hangs")] {
        let training = Training::start(json!({"gpus": 2}), "--ranks 2");
        let mut tracer = training.trace_job("");
        tracer.wait_for("both GPUs are seen", |line| line.rows("gpus").len() == 2);
        training.gpus.set(json!({"gpus": 2, fault: 0}));
        tracer.wait_for("only the other is measured", |line| {
            let measured: Vec<bool> =
                line.rows("gpus").iter().map(|gpu| !gpu["utilization"].is_null()).collect();
            measured == [false, true]
                && line["gpus/0/problem"].to_string().contains(reason)
                && line.count("total/read/requests") > 0
        });
        assert_eq!(workers(&tracer.stop()).len(), 4);
        assert_eq!(notes_with(&tracer, "GPU"), 1, "{}", tracer.messages());
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn samples_land_at_their_time_on_either_clock_and_junk_does_not() {
    for quirk in [
        json!({}),
        json!({"boot_clock": true, "junk": true}),
        json!({"junk": true}),
        json!({"no_samples": true}),
        json!({"skips_idle": true}),
    ] {
        let mut scenario = quirk.clone();
        scenario["gpus"] = 1.into();
        let gpus = SimulatedGpus::new(scenario);
        // Busy until one second into the trace: samples placed late or early change the mean.
        fs::write(gpus.folder().join("busy-0"), format!("0 {}\n", u64::MAX)).unwrap();
        let mut tracer = Tracer::spawn(&mut gpus.tracer("trace --format json --duration 3s"));
        fs::write(gpus.folder().join("draft"), format!("0 {}\n", monotonic_ns() + 1_000_000_000))
            .unwrap();
        fs::rename(gpus.folder().join("draft"), gpus.folder().join("busy-0")).unwrap();
        let gpu = tracer.wait().row("gpus", "index", 0);
        assert_close(&format!("utilization with {quirk}"), gpu.number("utilization"), 0.36, 0.2);
        assert_close(
            "memory",
            gpu.number("memory_activity"),
            gpu.number("utilization") / 2.0,
            0.05,
        );
        assert_close("SM", gpu.number("sm_activity"), 0.8 * 0.35, 0.2);
        assert_close("PCIe", gpu.number("pcie_rx_bytes_per_s"), f64::from(1 << 30), 0.05);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn under_mig_utilization_is_unknown_but_sm_activity_is_not() {
    let training = Training::start(json!({"gpus": 1, "mig": true}), "");
    let report = training.trace_job("--duration 1500ms").wait();
    assert!(
        report["gpus/0/utilization"].is_null() && report["verdict/gpu_idle"].is_null(),
        "{report:?}"
    );
    assert!(
        report["gpus/0/problem"].to_string().contains("MIG")
            && report.number("gpus/0/sm_activity") > 0.4,
        "{report:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_of_mps_is_the_rank_and_its_server_shares_no_gpu() {
    let training = Training::start(json!({"gpus": 1}), "");
    let (file, pid) = (|name: String| training.gpus.folder().join(name), training.job.pid());
    fs::rename(file(format!("context-0-{pid}")), file(format!("mps-0-{pid}"))).unwrap();
    fs::write(file(format!("context-0-{}", std::process::id())), (30 << 20).to_string()).unwrap();
    let report = training.trace_job("--duration 2s").wait();
    assert_eq!((&report["gpus/0/pids"], &report["gpus/0/shared"]), (&json!([pid]), &json!(false)));
    assert!(report.number("verdict/data_stall") < 0.2, "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_driver_that_hides_the_holders_is_answered_with_what_mig_needs() {
    let training = Training::start(json!({"gpus": 1, "hides_holders": true}), "");
    let mut tracer = training.trace_job("--duration 1s");
    tracer.wait();
    assert_eq!(notes_with(&tracer, "mig-monitor"), 1, "{}", tracer.messages());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slow_disk_shows_as_the_idle_time_that_the_trainer_had() {
    let training = Training::start(json!({"gpus": 1}), "");
    training.disk.set_delay(ms(10));
    thread::sleep(ms(500));
    let mut tracer = training.trace_job("--duration 3s");
    let from_ns = monotonic_ns();
    let report = tracer.wait();
    assert_close(
        "idle",
        report.number("verdict/gpu_idle"),
        1.0 - training.gpus.busy_share(0, from_ns..from_ns + 3_000_000_000),
        0.1,
    );
    assert_eq!(report["verdict/job"], training.job.pid().to_string());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn eight_ranks_with_stray_contexts_keep_their_own_gpus() {
    let training = Training::start(
        json!({"gpus": 8, "junk": true}),
        "--ranks 8 --touch-gpu-0 --batch 1 --steps-per-epoch 20",
    );
    (0..8).for_each(|gpu| training.gpus.wait_for_first_step(gpu));
    let report = training.trace_job("--duration 2s").wait();
    for gpu in report.rows("gpus") {
        assert_eq!((gpu.rows("pids").len(), &gpu["shared"]), (1, &json!(false)), "{gpu:?}");
        let own = report.rows_with("processes", "ppid", gpu["pids/0"].clone());
        assert!(
            own.len() > 2 && own.iter().all(|worker| worker["gpus"] == json!([gpu["index"]])),
            "{own:?}"
        );
    }
    assert_eq!((report.rows("gpus").len(), report.rows("jobs").len()), (8, 1));

    let one_rank =
        training.tracer(&format!("--duration 1s --pid {}", report["gpus/3/pids/0"])).wait();
    assert_eq!(
        (&one_rank["verdict/partial"], one_rank.rows("jobs/0/untraced_pids").len()),
        (&json!(true), 7)
    );
    assert_eq!(one_rank["jobs/0/covered_by"], format!("--pid {}", training.job.pid()));

    let by_gpu = training
        .tracer(&format!("--duration 1s --gpu 0 --gpu {}", report.text("gpus/5/uuid")))
        .wait();
    let on = |gpu: u32| by_gpu.rows_with("processes", "gpus", json!([gpu])).len();
    assert!(
        on(0) >= 3 && on(5) >= 3 && on(0) + on(5) == by_gpu.rows("processes").len(),
        "{by_gpu:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_gpu_selector_comes_to_watch_its_loader_and_a_sidecar_on_fuse() {
    let (disk, gpus, slurm) =
        (SlowDisk::parallel(ms(20)), SimulatedGpus::new(json!({"gpus": 1})), Cgroup::create());
    let job = slurm.child("job_813");
    let _trainer = Running::start(&mut job.shell(&gpus.loader(&disk, "")));
    let sidecar = Running::start(
        &mut job.shell(&format!("exec dd if={} of=/dev/null", disk.backing.file("disk").display())),
    );
    gpus.wait_for_first_step(0);
    let report =
        Tracer::spawn(&mut gpus.tracer("trace --format json --duration 4s --gpu 0")).wait();
    assert_eq!(report["verdict/cause"], "storage", "{}", report["verdict"]);
    assert!(report.row("processes", "pid", sidecar.pid()).number("time/filesystem_s") > 2.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_gpu_selector_ends_with_the_job() {
    let mut training = Training::start(json!({"gpus": 1}), "");
    let mut tracer = training.tracer("--gpu 0");
    tracer.wait_for("the workers are seen", |line| workers(line).len() == 2);
    training.job.signal(rustix::process::Signal::KILL);
    assert_eq!(workers(&tracer.wait()).len(), 2);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_busy_job_does_not_clear_a_starved_one_on_the_same_gpu() {
    let starved = Training::start(json!({"gpus": 1}), "");
    starved.disk.set_delay(ms(50));
    let busy = Running::start(&mut shell(starved.gpus.loader(&starved.disk, "--workers 0")));
    let report = starved.trace_job("--duration 2s").wait();
    assert!(report.number("gpus/0/utilization") > 0.8, "{report:?}");
    assert_eq!(
        (&report["gpus/0/shared"], &report["gpus/0/pids"]),
        (&json!(true), &json!([starved.job.pid(), busy.pid()]))
    );
    assert_eq!(
        (&report["verdict/shared_gpu"], &report["verdict/gpu_idle"]),
        (&json!(true), &json!(null))
    );
    assert_eq!(report["jobs/0/pids"], json!([starved.job.pid()]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_loader_beside_the_ranks_is_attributed_to_their_gpus_by_inference() {
    let (disk, gpus) = (SlowDisk::parallel(ms(1)), SimulatedGpus::new(json!({"gpus": 3})));
    let slurm = Cgroup::create();
    let job = slurm.child("job_812");
    let _trainer = Running::start(&mut job.shell(&gpus.loader(&disk, "--ranks 2 --workers 0")));
    let _other_job = Running::start(&mut shell(gpus.loader(&disk, "--gpu 2 --workers 0")));
    let sidecar = Running::start(&mut job.shell(&format!("exec {}", disk.dd(0, 1_000_000))));
    (0..3).for_each(|gpu| gpus.wait_for_first_step(gpu));
    let report =
        Tracer::spawn(&mut gpus.tracer("trace --format json --duration 1s --gpu 1")).wait();
    let row = report.row("processes", "pid", sidecar.pid());
    assert_eq!(
        (&row["gpus"], &row["gpu_tie"], &row["job"]),
        (&json!([0, 1]), &json!("inferred"), &json!("812"))
    );
}
