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
