//! The clear-cut causes, with real PyTorch jobs. `cargo xtask bench verdict` checks the figures.

use serde_json::json;
use stallscope_tests::*;

fn traced(job: &Job) -> Report {
    PyTorch::start().run(job).trace(ms(3000), None).0
}

fn on(disk: &SlowDisk) -> Job {
    Job { source: Source::Direct(disk.path().into()), ..Job::default() }
}

#[track_caller]
fn assert_verdict(report: &Report, cause: &str, words: &[&str]) {
    let verdict = Report(report["verdict"].clone());
    let text = format!("{} {}", verdict["sentence"], verdict["evidence"]);
    assert!(
        verdict["cause"] == cause && words.iter().all(|word| text.contains(word)),
        "{verdict:?}"
    );
}

fn advice(report: &Report) -> Vec<serde_json::Value> {
    report.rows("jobs/0/advice").iter().map(|item| item["id"].clone()).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slow_disk_is_storage_for_processes_and_for_threads_among_idle_ones() {
    let disk = SlowDisk::parallel(ms(20));
    for (threaded, idle_threads) in [(false, 0), (true, 40)] {
        let report = traced(&Job { threaded, idle_threads, ..on(&disk) });
        assert_verdict(
            &report,
            "storage",
            &[&format!("reads from {}", disk.name), "Loader (2 threads)"],
        );
        assert!(
            report.number("jobs/0/loader/device") > 0.85
                && report.number("jobs/0/trainer/idle") > 0.6,
            "{}",
            report["jobs"]
        );
        assert_eq!(
            (&report["gpus/0/verdict"], &report["jobs/0/episodes/0/cause"]),
            (&report["verdict"], &json!("storage"))
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_disk_that_prefetching_hides_is_cleared() {
    let disk = SlowDisk::parallel(ms(10));
    let report = traced(&Job { step_ms: 100.0, ..on(&disk) });
    assert_verdict(&report, "compute", &["The GPU limits"]);
    assert_eq!(advice(&report), ["not_storage"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn decoding_is_cpu_though_a_neighbour_saturates_the_disk() {
    let disk = SlowDisk::serial(ms(2));
    let load = Fio::new(&disk, "--thread --ioengine=libaio --iodepth=32 --time_based --runtime=60");
    let _neighbour = Running::start(&mut load.command());
    assert_verdict(
        &traced(&Job { workers: 1, decode_ms: 10.0, ..Job::default() }),
        "cpu",
        &["computes"],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_core_or_a_quota_is_waiting_for_a_cpu() {
    let cgroup = Cgroup::with_cpu_quota(0.5);
    let crowded = Job { workers: 6, decode_ms: 8.0, ..Job::default() };
    for (job, limit) in [
        (Job { cpus: 1, ..crowded.clone() }, "1 CPU"),
        (Job { cgroup: Some(cgroup.directory.clone()), ..crowded }, &cgroup.path),
    ] {
        let report = traced(&job);
        assert_verdict(&report, "cpu", &["waits for a CPU"]);
        assert!(
            report.row("jobs/0/advice", "id", "more_cpus")["evidence"].to_string().contains(limit)
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_busy_trainer_is_other_with_the_throttle_reasons() {
    let (disk, mut pytorch) = (SlowDisk::parallel(ms(2)), PyTorch::start());
    let job = pytorch.run(&Job { host_ms: 40.0, ..on(&disk) });
    job.gpus.set(json!({"gpus": 1, "throttle_reasons": 0x45}));
    assert_verdict(
        &job.trace(ms(3000), None).0,
        "other",
        &["power cap, hardware thermal limit", "kernel launches were not measured"],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fuse_mmap_and_tiny_files_are_storage_with_their_mount() {
    let filesystem = SlowFs::mount(ms(20));
    let mount = filesystem.path().display();
    for source in
        [Source::Buffered(filesystem.file("disk")), Source::Mapped(filesystem.file("cached"))]
    {
        assert_verdict(
            &traced(&Job { source, ..Job::default() }),
            "storage",
            &[&format!("reads from {mount}")],
        );
    }
    filesystem.set_delay(ms(1));
    filesystem.set_metadata_delay(ms(10));
    let report = traced(&Job {
        source: Source::Files(filesystem.path().into()),
        read_bytes: 4096,
        ..Job::default()
    });
    assert_verdict(&report, "storage", &[&format!("opens and lookups on {mount}")]);
    assert!(advice(&report).contains(&json!("shards")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn http_is_the_network_with_its_peer() {
    let server = SlowServer::start(ms(20));
    let report =
        traced(&Job { source: Source::Http(server.address.to_string()), ..Job::default() });
    assert_verdict(&report, "network", &[&server.address.to_string()]);
    assert!(
        report.number("verdict/storage_stall") < 0.05
            && report.number("verdict/network_stall") > 0.6
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cold_epoch_and_a_cached_one_are_two_phases() {
    let filesystem = SlowFs::mount(ms(100));
    let job = Job {
        source: Source::Buffered(filesystem.file("cached")),
        samples: 96,
        // Long enough that the trainer's own work idles the GPU by under a tenth, on a slow CPU too.
        step_ms: 125.0,
        ..Job::default()
    };
    let report = PyTorch::start().run(&job).trace(ms(7000), None).0;
    let phases: Vec<_> = report
        .rows("jobs/0/phases")
        .iter()
        .map(|phase| json!([phase["kind"], phase["verdict/cause"]]))
        .collect();
    assert_eq!(
        phases,
        [json!(["cold", "storage"]), json!(["warm", "compute"])],
        "{}",
        report["jobs/0/phases"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_checkpoint_is_a_phase_of_its_own_and_storage_as_writes() {
    let filesystem = SlowFs::mount(ms(20));
    let checkpoint =
        Some(Checkpoint { path: Some(filesystem.file("disk")), every: 50, writes: 100 });
    let report = PyTorch::start()
        .run(&Job { checkpoint, step_ms: 50.0, ..Job::default() })
        .trace(ms(6000), None)
        .0;
    assert_verdict(&report, "storage", &["writes to"]);
    assert_close(
        "its length",
        report.row("jobs/0/phases", "kind", "checkpoint").number("duration_s"),
        2.1,
        0.25,
    );
    assert_eq!(advice(&report)[0], "async_checkpoints");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_slow_rank_is_named_and_leaving_it_out_clears_nothing() {
    let (disk, mut pytorch) = (SlowDisk::parallel(ms(20)), PyTorch::start());
    let job = pytorch.run(&Job { ranks: 4, only_rank: Some(2), workers: 1, ..on(&disk) });
    let whole = job.trace(ms(3000), None).0;
    assert_verdict(&whole, "storage", &[&format!("PID {}, whose GPU 2", whole["gpus/2/pids/0"])]);
    assert_eq!(
        (&whole["verdict/straggler_pid"], &whole["verdict/partial"]),
        (&whole["gpus/2/pids/0"], &json!(false))
    );

    let part = Tracer::spawn(
        &mut job
            .gpus
            .tracer(&format!("trace --format json --duration 2s --pid {}", whole["gpus/0/pids/0"])),
    )
    .wait();
    assert_verdict(&part, "unknown", &["not traced"]);
    assert_eq!(
        (&part["verdict/partial"], &part["verdict/storage_stall"], advice(&part).len()),
        (&json!(true), &json!(null), 0)
    );
}
