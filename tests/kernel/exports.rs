//! Recordings in other programs: fio, Perfetto's format, pandas and DuckDB.

use std::{fs, process::Command};

use serde_json::json;
use stallscope_tests::*;

fn fio(recordings: &Recordings, target: &str) -> Command {
    let mut command = Command::new("fio");
    command
        .args(["--output-format=json", "--output=results", "job.fio"])
        .env("TARGET", target)
        .current_dir(recordings.path(""));
    command
}

/// Exports a recording of `script`, and holds fio's own figures for the job against it.
/// The recording's rate includes fio's half second of start-up, so loads must be long.
#[track_caller]
fn repeat(script: &str, options: &str, target: &str) -> (Recordings, String) {
    let recordings = Recordings::default();
    let live = recordings.of_script("run", script);
    recordings.text(&format!("export run --format fio --output job.fio {options}"));
    run(&mut fio(&recordings, target));
    let results = fs::read_to_string(recordings.path("results")).unwrap();
    let (job, found) = (
        fs::read_to_string(recordings.path("job.fio")).unwrap(),
        Report::parse(&results[results.find("{\n").unwrap()..]),
    );
    for op in if options.contains("--writes") { &["read", "write"][..] } else { &["read"] } {
        let (theirs, ours) = (
            |field| found.number(&format!("jobs/0/{op}/{field}")),
            |field| live.number(&format!("total/{op}/{field}")),
        );
        assert_close(
            &format!("the size of a {op} by {job}"),
            theirs("io_bytes") / theirs("total_ios"),
            ours("bytes") / ours("ios"),
            0.1,
        );
        assert_close(
            &format!("the rate of {op}s by {job}"),
            theirs("bw_bytes"),
            ours("bytes_per_s"),
            0.1,
        );
    }
    if options.contains("--writes") {
        let share = |report: &Report, read, write| {
            report.number(read) / (report.number(read) + report.number(write))
        };
        assert_close(
            "the share of reads",
            share(&found, "jobs/0/read/total_ios", "jobs/0/write/total_ios"),
            share(&live, "total/read/ios", "total/write/ios"),
            0.1,
        );
    }
    (recordings, job)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fio_repeats_mixed_io_and_a_job_that_writes_refuses_a_device() {
    let (disk, other) = (LoopDevice::in_memory(256), LoopDevice::in_memory(128));
    let mount = Mount::ext4(&other);
    let target = mount.0.path().join("target");
    fs::write(&target, vec![1; 64 << 20]).unwrap();
    let load = Fio::new(
        &disk,
        "--rw=randrw --rwmixread=70 --bssplit=4k/50:12k/30:256k/20,8k/100 --numjobs=3 --rate_iops=700,300 --time_based --runtime=12",
    );
    let (recordings, job) = repeat(&load.script, "--writes", target.to_str().unwrap());
    assert!(
        ["numjobs=3", "direct=1", "ioengine=psync", "percentage_random=100,100"]
            .iter()
            .all(|line| job.contains(line)),
        "{job}"
    );

    let before = disk.stats();
    assert!(!fio(&recordings, &disk.path()).output().unwrap().status.success());
    recordings.text("export run --format fio --output job.fio");
    for missing in ["", "nothing"] {
        assert!(
            !fio(&recordings, missing).output().unwrap().status.success()
                && !recordings.path("nothing").exists()
        );
    }
    run(fio(&recordings, &disk.path()).arg("--readonly"));
    let done = disk.stats() - before;
    assert_close("bytes read", done.bytes_read as f64, before.bytes_read as f64, 0.1);
    assert_eq!(done.writes, 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fio_repeats_a_deep_sequential_queue() {
    let (disk, other) = (SlowDisk::parallel(ms(10)), LoopDevice::in_memory(64));
    let load = Fio::new(
        &disk,
        "--rw=read --bs=128k --ioengine=libaio --iodepth=8 --time_based --runtime=12",
    );
    let (_, job) = repeat(&load.script, "", &other.path());
    let random: u32 = job
        .split_once("percentage_random=")
        .and_then(|(_, rest)| rest.split(',').next()?.parse().ok())
        .unwrap();
    assert!(job.contains("iodepth=8\nnumjobs=1\n") && random < 3, "{job}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fio_repeats_buffered_reads() {
    let disk = LoopDevice::in_memory(512);
    let mount = Mount::ext4(&disk);
    let file = mount.0.path().join("data");
    sh(&format!("dd if=/dev/zero of={} bs=1M count=400 oflag=direct status=none", file.display()));
    let load = Fio::on_file(&file, "--direct=0 --bs=16k --rate_iops=200 --time_based --runtime=12");
    assert!(repeat(&load.script, "", file.to_str().unwrap()).1.contains("direct=0"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reads_of_a_fuse_filesystem_have_their_size_and_rate_though_their_calls_have_none() {
    let (filesystem, recordings) = (SlowFs::mount(ms(10)), Recordings::default());
    let load = Fio::on_file(
        &filesystem.file("disk"),
        "--ioengine=pvsync --bs=64k --numjobs=2 --time_based --runtime=6",
    );
    // As a program does that loads its libraries.
    let disk = LoopDevice::in_memory(16);
    let start_up =
        format!("dd if={} of=/dev/null iflag=direct bs=128k count=16 status=none", disk.path());
    recordings.of_script("run", &format!("{start_up}; {}", load.script));
    let job = recordings.text("export run --format fio");
    let value = |key: &str| {
        job.split_once(key)
            .and_then(|(_, rest)| rest.split([',', '/']).next()?.parse::<f64>().ok())
            .expect(&job)
    };
    assert_close("size", value("bssplit="), 65536.0, 0.1);
    assert_close("rate", 2.0 * value("rate="), load.total("read/bw_bytes") as f64, 0.1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn perfetto_and_the_manuals_queries_give_the_reports_figures() {
    let (disk, recordings) = (SlowDisk::parallel(ms(10)), Recordings::default());
    disk.backing.vary();
    let live = recordings.of_loader("run.jsonl.zst", &disk, "", 4, || ());
    let worker = &live.rows_with("processes", "comm", "data_worker")[0];

    recordings.text("export run.jsonl.zst --format perfetto --output trace");
    let trace = recordings.python("perfetto_trace.py", &["trace"]);
    let events = |group: &str, name: &str| {
        let tracks = trace.rows_with("tracks", "name", name);
        tracks
            .iter()
            .find(|track| track.text("group").contains(group))
            .unwrap_or_else(|| panic!("{name} in {trace:?}"))
            .rows("events")
    };
    let mean = |events: Vec<Report>| {
        events.iter().map(|event| event.number("1")).sum::<f64>() / events.len() as f64
    };
    assert_close(
        "GPU",
        mean(events("GPU 0", "busy, %")) / 100.0,
        live.number("gpus/0/utilization"),
        0.05,
    );
    assert_close(
        "rate",
        mean(events(&disk.name, "read, bytes/s")),
        live.device(&disk.name).number("read/bytes_per_s"),
        0.05,
    );
    assert_eq!(events(" from 20", "stalls")[0]["1"], "stall: storage");
    assert!(
        ["slowest I/O", "sampled I/O"]
            .iter()
            .all(|name| events(&worker["pid"].to_string(), name).len() > 5)
    );

    let query =
        || recordings.python("queries.py", &[in_repository("docs/format.md").to_str().unwrap()]);
    let results = query();
    for index in ["0", "1"] {
        assert_eq!(
            results.row(index, "pid", worker["pid"].clone()).number("bytes"),
            worker.number("read/bytes")
        );
    }
    assert_close(
        "p99",
        results.row("2", "pid", worker["pid"].clone()).number("p99_us"),
        worker.number("read/latency_us/p99"),
        0.001,
    );
    assert_close("busy", results.number("3/0/busy"), live.number("gpus/0/utilization"), 0.001);
    let file = fs::read(recordings.path("run.jsonl.zst")).unwrap();
    fs::write(recordings.path("run.jsonl.zst"), &file[..file.len() * 2 / 3]).unwrap();
    let (results, kept) = (
        query(),
        recordings.json("report run.jsonl.zst").row("processes", "pid", worker["pid"].clone()),
    );
    for index in ["0", "1"] {
        assert_eq!(
            results.row(index, "pid", worker["pid"].clone()).number("bytes"),
            kept.number("read/bytes")
        );
    }
}

#[test]
#[ignore = "needs Python's readers: run `cargo xtask test`"]
fn the_manuals_queries_keep_the_pid_of_an_owner_that_no_float_holds() {
    let recordings = Recordings::default();
    let mut file = fs::read(in_repository("tests/recordings/v2.jsonl.zst")).unwrap();
    // A process that started weeks after the boot, and then the kernel, in a line of its own.
    for owner in [1_u64 << 62 | 4321, 1 << 63] {
        let io = json!({"owner": [owner], "op": ["read"], "nested": [false], "bytes": [512],
            "latency_buckets": ["300a"]});
        let line = format!("{}\n", json!({"type": "io", "end_ns": 1, "io": io}));
        file.extend(zstd::encode_all(line.as_bytes(), 0).unwrap());
    }
    fs::write(recordings.path("run.jsonl.zst"), file).unwrap();
    let results =
        recordings.python("queries.py", &[in_repository("docs/format.md").to_str().unwrap()]);
    for index in ["0", "1"] {
        assert_eq!(results.row(index, "pid", 4321).number("bytes"), 512.0);
    }
}
