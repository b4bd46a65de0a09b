//! Exact totals under pressure, and no harm to the node.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::*;

const FULL_LOAD: &str =
    "--ioengine=libaio --iodepth=32 --bsrange=4k-16k --rw=randrw --time_based --runtime=10";

#[track_caller]
fn assert_equals_fio(report: &Report, disk: &Disk, fio: &Fio, kernel: DiskStats) {
    let (reader, device) = (
        report.rows_with("processes", "devices", json!([disk.name])).remove(0),
        report.device(&disk.name),
    );
    for (op, requests) in [("read", kernel.reads), ("write", kernel.writes)] {
        let expected =
            [fio.total(&format!("{op}/io_bytes")), fio.total(&format!("{op}/total_ios")), requests];
        for row in [&reader, &device] {
            assert_eq!(
                ["bytes", "ios", "requests"].map(|field| row.count(&format!("{op}/{field}"))),
                expected,
                "{}",
                report["quality"]
            );
        }
    }
    report.assert_all_attributed();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn stopped_for_ten_seconds_under_full_load_it_loses_nothing() {
    let disk = LoopDevice::in_memory(64);
    let (before, [mut stopped, mut running]) =
        (disk.stats(), [(); 2].map(|()| Tracer::start(&format!("--device {}", disk.name))));
    stopped.process.signal(Signal::STOP);
    let fio = Fio::new(&disk, FULL_LOAD).run();
    stopped.process.signal(Signal::CONT);
    // Two tracers at once, and both are right.
    let [stopped, running] = [stopped.stop(), running.stop()];
    [&stopped, &running]
        .into_iter()
        .for_each(|report| assert_equals_fio(report, &disk, &fio, disk.stats() - before));
    assert!(
        stopped.count("quality/folded_requests") > fio.total("read/total_ios")
            && stopped.device(&disk.name)["busy"].is_null()
    );
    for figure in [
        "latency_us/p50",
        "latency_us/p99",
        "latency_us/mean",
        "device_us/p50",
        "layers_us/device",
        "request_bytes/mean",
    ] {
        let [aggregated, seen] = [&stopped, &running]
            .map(|report| report.device(&disk.name).number(&format!("read/{figure}")));
        assert!(
            (aggregated - seen).abs() <= 0.05 * seen + 2.0,
            "{figure}: {aggregated} and {seen}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_its_output_blocked_for_ten_seconds_it_loses_nothing() {
    let disk = LoopDevice::in_memory(64);
    let mut command =
        stallscope(&format!("trace --format jsonl --interval 20ms --device {}", disk.name));
    let mut tracer = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut messages = BufReader::new(tracer.0.stderr.take().unwrap());
    messages.read_line(&mut String::new()).unwrap();
    let (before, fio) = (disk.stats(), Fio::new(&disk, FULL_LOAD).run());
    tracer.signal(Signal::INT);
    let mut lines: Vec<Report> = BufReader::new(tracer.0.stdout.take().unwrap())
        .lines()
        .map(|line| Report::parse(&line.unwrap()))
        .collect();
    assert!(tracer.wait().success());
    assert_equals_fio(&lines.pop().unwrap(), &disk, &fio, disk.stats() - before);
    let in_lines = lines
        .iter()
        .flat_map(|line| line.rows_with("devices", "name", &*disk.name))
        .map(|row| row.count("read/bytes"));
    assert_eq!(in_lines.sum::<u64>(), fio.total("read/io_bytes"));
    assert!(lines.iter().any(|line| line.number("duration_s") > 5.0), "the output never blocked");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn requests_are_still_counted_when_the_overflow_aggregate_is_full() {
    let disk = LoopDevice::in_memory(64);
    let (before, mut tracer) = (disk.stats(), Tracer::start(&format!("--device {}", disk.name)));
    tracer.process.signal(Signal::STOP);
    // Each process and size takes an entry of its own.
    let fio = Fio::new(
        &disk,
        "--numjobs=400 --bsrange=512-128k --blockalign=512 --number_ios=600 --io_size=1g",
    )
    .run();
    tracer.process.signal(Signal::CONT);
    let report = tracer.stop();
    let device = report.device(&disk.name);
    assert_eq!(
        (device.count("read/bytes"), device.count("read/requests")),
        (fio.total("read/io_bytes"), (disk.stats() - before).reads)
    );
    assert!(
        report.count("quality/untimed_requests") > 10_000
            && report.count("quality/lost_requests") == 0,
        "{}",
        report["quality"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn devices_come_and_go_under_one_name() {
    let mut tracer = Tracer::start("");
    let names: Vec<String> = (1..=5)
        .map(|turn| {
            let disk = LoopDevice::in_memory(8);
            sh(&disk.dd(0, 100 * turn));
            disk.name.clone()
        })
        .collect();
    let report = tracer.stop();
    let by_dd = report
        .rows_with("processes", "comm", "dd")
        .into_iter()
        .filter(|row| names.iter().any(|name| row["devices"].to_string().contains(name)));
    assert_eq!(
        Vec::from_iter(by_dd.map(|row| row.count("read/requests"))),
        [100, 200, 300, 400, 500]
    );
    assert_eq!(
        report
            .rows("devices")
            .iter()
            .filter(|row| names.iter().any(|name| row["name"] == **name)
                && row.count("read/requests") >= 100)
            .count(),
        5
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn kill_9_leaves_no_program_and_no_map() {
    let mut tracer = Tracer::start("");
    let [programs, maps] =
        ["prog_id", "map_id"].map(|id| descriptor_fields(tracer.process.pid(), [id]).concat());
    assert!(programs.len() > 15 && maps.len() > 15);
    let are_loaded = || {
        [
            aya::programs::loaded_programs()
                .flatten()
                .any(|program| programs.contains(&program.id().into())),
            aya::maps::loaded_maps().flatten().any(|map| maps.contains(&map.id().into())),
        ]
    };
    // A listing that fails is empty too.
    assert_eq!(are_loaded(), [true; 2]);
    tracer.process.signal(Signal::KILL);
    wait_until("the kernel has freed them", || are_loaded() == [false; 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_ordinary_user_with_two_capabilities_traces_roots_job() {
    let (disk, folder) = (SlowDisk::parallel(ms(5)), tempfile::TempDir::new().unwrap());
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(stallscope("").get_program(), folder.path().join("stallscope")).unwrap();
    let unprivileged = "setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=-all,+bpf,+perfmon --ambient-caps=+bpf,+perfmon --bounding-set=-all,+bpf,+perfmon";
    // Without --device, the pages of dd that are not in memory would count too.
    let mut tracer = Tracer::spawn(&mut shell(format!(
        "exec {unprivileged} {}/stallscope trace --format json --device {}",
        folder.path().display(),
        disk.name
    )));
    let mut reader = Running::start(&mut shell(format!("exec {}", disk.dd(0, 200))));
    assert!(reader.wait().success());
    let row = tracer.stop().row("processes", "pid", reader.pid());
    assert_eq!((row.count("read/requests"), &row["devices"]), (200, &json!([disk.name])));
    assert!(row.number("time/device_s") > 0.9 && row["cgroup"].is_string(), "{row:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hostile_file_name_stays_text() {
    let disk = SlowDisk::parallel(ms(0));
    let mount_point =
        tempfile::Builder::new().prefix(OsStr::from_bytes(b"\x1b[2J\n\xff\"")).tempdir().unwrap();
    disk.set_delay(ms(20));
    let script = r#"mount --bind "$0" "$1"; umount "$0"; dd if="$1/disk" of=/dev/null bs=4k count=40 status=none"#;
    let trace = |format: &str| {
        let mut command: Command =
            stallscope(&format!("trace --format {format} -- unshare -m sh -ec"));
        run(command.arg(script).arg(disk.backing.path()).arg(mount_point.path()))
    };
    let report = Report::parse(&trace("json"));
    assert_eq!(report["files/0/path"], *mount_point.path().join("disk").to_string_lossy());
    let mut doctor = Command::new("unshare");
    doctor
        .args(["-m", "sh", "-ec", r#"mount --bind "$0" "$1"; exec "$2" doctor"#])
        .arg(disk.backing.path())
        .arg(mount_point.path());
    assert!(run(doctor.arg(stallscope("").get_program())).contains("\\u{1b}[2J"));
    let text = trace("text");
    assert!(text.contains("\\u{1b}[2J\\n\u{fffd}\"") && !text.contains('\x1b'), "{text}");
}
