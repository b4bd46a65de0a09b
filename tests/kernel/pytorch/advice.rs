//! Following the first piece of advice speeds the job up.

use stallscope_tests::*;

/// `follow` changes the job as the advice says, and returns it.
#[track_caller]
fn assert_it_helps(job: &Job, advice: &str, follow: impl FnOnce() -> Job) {
    let mut pytorch = PyTorch::start();
    let (report, before) = pytorch.run(job).trace(ms(3000), None);
    assert_eq!(report["jobs/0/advice/0/id"], advice, "{}", report["jobs/0"]);
    let after = pytorch.run(&follow()).busy_share(ms(3000));
    assert!(after > 1.5 * before, "the GPU was busy {before:.2}, and then {after:.2}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn more_workers_hide_a_slow_disk() {
    let disk = SlowDisk::parallel(ms(10));
    let job = Job { source: Source::Direct(disk.path().into()), workers: 1, ..Job::default() };
    assert_it_helps(&job, "more_workers", || Job { workers: 6, ..job.clone() });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn more_cpus_lift_a_quota() {
    let cgroup = Cgroup::with_cpu_quota(0.4);
    let job = Job {
        cgroup: Some(cgroup.directory.clone()),
        workers: 4,
        decode_ms: 4.0,
        ..Job::default()
    };
    assert_it_helps(&job, "more_cpus", || Job { cgroup: None, ..job.clone() });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn moving_a_neighbour_frees_the_disk() {
    let disk = SlowDisk::serial(ms(1));
    let load = Fio::new(&disk, "--thread --ioengine=libaio --iodepth=16 --time_based --runtime=60");
    let neighbour = Running::start(&mut load.command());
    let job = Job { source: Source::Direct(disk.path().into()), workers: 1, ..Job::default() };
    assert_it_helps(&job, "neighbour", || {
        drop(neighbour);
        job.clone()
    });
}

/// Follows the first advice, with the amount that it names.
#[track_caller]
fn assert_it_comes_true(pytorch: &mut PyTorch, setup: &Setup, id: &str) {
    let settled = |job: &RunningJob| {
        _ = job.busy_share(ms(if setup.memory_bytes.is_some() { 3500 } else { 500 }))
    };
    let (report, before) = setup.run(pytorch, |job| {
        settled(job);
        job.trace(ms(3000), None)
    });
    let first = Report(report["jobs/0/advice/0"].clone());
    assert_eq!(first["id"], id, "{}", report["jobs/0"]);
    let followed = setup.following(id, first["change"]["to"].as_f64()).unwrap();
    let after = followed.run(pytorch, |job| {
        settled(job);
        job.busy_share(ms(2000))
    });
    let (brought, promised) = (1.0 - before / after, first.number("expected_gain"));
    assert!(
        brought > 0.3 && (brought - promised).abs() <= 0.1,
        "it brought {brought:.2}: {first:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_is_saturated_or_at_a_limit_gets_its_own_remedy() {
    let (mut pytorch, job) = (PyTorch::start(), Job { batch: 12, step_ms: 25.0, ..Job::default() });
    let on = |storage, delay_ms, job: &Job| Setup {
        storage,
        delay_ms,
        job: job.clone(),
        ..Setup::default()
    };
    assert_it_comes_true(&mut pytorch, &on(Storage::SerialDisk, 5.0, &job), "cache_tier");

    let read_limit = Some(("bps", 12_000_000));
    let limited = Setup { read_limit, ..on(Storage::Disk(Source::Direct), 0.1, &job) };
    assert_it_comes_true(&mut pytorch, &limited, "throttle");

    let mapped = Job { reads_ahead: true, read_bytes: 4096, batch: 2, ..job.clone() };
    let mapped = on(Storage::Disk(Source::Mapped), 0.3, &mapped);
    let mapped = Setup { read_ahead_kb: Some(2048), bytes_per_s: 60_000_000, ..mapped };
    assert_it_comes_true(&mut pytorch, &mapped, "less_read_ahead");

    let again =
        Job { samples: 1600, read_bytes: 128 << 10, threaded: true, workers: 4, batch: 48, ..job };
    let again =
        Setup { memory_bytes: Some(160 << 20), ..on(Storage::Mount("cached"), 5.0, &again) };
    assert_it_comes_true(&mut pytorch, &again, "memory_limit");
}
