//! Mounts, devices and jobs that differ from process to process, or that come and go.

use std::{fs, thread};

use stallscope_tests::*;
use tempfile::TempDir;

fn read(file: &str, count: u32) -> String {
    format!("dd if={file} of=/dev/null bs=4k count={count} status=none")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_job_waits_under_its_own_path_for_a_shared_filesystem() {
    let (filesystem, root) = (SlowFs::mount(ms(10)), Cgroup::create());
    let agent = Agent::start(stallscope("serve --interval 250ms"));
    let mut tracer = Tracer::start("");
    let jobs = [(1, 20), (2, 30)].map(|(id, count)| {
        let (cgroup, inside) = (root.child(&format!("job_{id}")), TempDir::new().unwrap());
        let (shared, path) = (filesystem.path().display(), inside.path().display().to_string());
        // Each reader has exited before anyone looks.
        let reads =
            format!("for i in $(seq {count}); do {}; done", read(&format!("{path}/disk"), 1));
        let script =
            format!("mount --bind {shared} {path}; umount {shared}; sleep 0.5; {reads}; sleep 1");
        let job = Running::start(&mut cgroup.shell(&format!("exec unshare -m sh -ec '{script}'")));
        (job, cgroup, inside, id, count)
    });
    let expected = jobs.map(|(mut job, _cgroup, inside, id, count)| {
        assert!(job.wait().success());
        (inside.path().display().to_string(), id, count)
    });
    let report = tracer.stop();
    for (path, id, count) in expected {
        let (job, mount) = (format!("hpc_job=\"{id}\""), format!("mount=\"{path}\""));
        let waits = report.row("mounts", "path", path).count("read/waits");
        assert!((count..2 * count).contains(&waits), "{}", report["mounts"]);
        for labels in [vec![&*job], vec![&*mount], vec![&*job, &*mount]] {
            let labels = [labels, vec!["op=\"read\"", "source=\"filesystem\""]].concat();
            assert_eq!(agent.sum("wait_seconds_count", &labels), waits as f64, "{labels:?}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mount_that_gets_the_device_number_of_an_earlier_one_has_a_row_of_its_own() {
    use std::os::unix::fs::{FileExt, MetadataExt};

    let mut tracer = Tracer::start(&format!("--format jsonl --pid {}", std::process::id()));
    let [first, second] = [10, 20].map(|count| {
        let filesystem = SlowFs::mount(ms(10));
        let file = fs::File::open(filesystem.file("disk")).unwrap();
        (0..count).for_each(|_| file.read_exact_at(&mut [0; 4096], 0).unwrap());
        let (path, seen) = (filesystem.path().display().to_string(), tracer.lines().len());
        wait_until("the reads are described", || tracer.lines().len() > seen + 1);
        (file.metadata().unwrap().dev(), path)
    });
    assert_eq!(first.0, second.0, "the number was not used again");
    let report = tracer.stop();
    let waits =
        [first, second].map(|(_, path)| report.row("mounts", "path", path).count("read/waits"));
    assert_eq!(waits, [10, 20]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_that_lives_for_less_than_an_interval_has_its_id() {
    let (disk, root) = (LoopDevice::in_memory(8), Cgroup::create());
    let agent = Agent::start(stallscope("serve --interval 2s"));
    for (id, script) in [(11, format!("exec {}", disk.dd(0, 5))), (12, disk.dd(0, 7) + "; true")] {
        run(&mut root.child(&format!("job_{id}")).shell(&script));
    }
    for (label, count) in [("hpc_job=\"11\"", 5.0), ("hpc_job=\"12\"", 7.0)] {
        agent.wait_for("ios_total", &[label, &disk.name], |ios| ios == count);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_flight_recorder_forgets_an_unused_device_and_names_it_again() {
    let (idle, busy, recordings) =
        (LoopDevice::in_memory(8), LoopDevice::in_memory(8), Recordings::default());
    let agent = Agent::start(
        recordings.command("serve --interval 250ms --record-dir box --record-size 1MiB"),
    );
    let options = "--thread --numjobs=64 --rate_iops=50 --time_based --runtime=120";
    let _load = Running::start(&mut Fio::new(&busy, options).command());
    sh(&idle.dd(0, 5));
    let newest = || {
        let paths =
            fs::read_dir(recordings.path("box")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some()).max()
    };
    let has = |disk: &Disk| {
        let text = newest().and_then(|path| zstd::decode_all(&fs::read(path).ok()?[..]).ok());
        String::from_utf8(text.unwrap_or_default()).unwrap().contains(&format!("\"{}\"", disk.name))
    };
    wait_until("it is named", || has(&idle));
    wait_until("a file begins without it", || !has(&idle) && has(&busy));
    sh(&idle.dd(0, 7));
    thread::sleep(ms(500));
    agent.stop();
    assert_eq!(recordings.json("report box").device(&idle.name).count("read/requests"), 12);
    let device = format!("\"kernel_name\":\"{}\"", idle.name);
    let text = zstd::decode_all(&fs::read(newest().unwrap()).unwrap()[..]).unwrap();
    assert!(String::from_utf8(text).unwrap().contains(&device));
}
