//! Waits on filesystems, sockets and CPUs, held against fio and against known delays.

use std::{fs, path::Path};

use serde_json::json;
use stallscope_tests::*;

/// Long enough for an emulated guest.
const DELAY_MS: u64 = 100;

fn mount_of(report: &Report, filesystem: &SlowFs) -> Report {
    report.row("mounts", "path", filesystem.path().to_str().unwrap())
}

fn odd_reader(arguments: &str) -> (Report, Report) {
    let report = Tracer::around("", &format!("exec {} {arguments}", built("odd-reader").display()));
    (report.row("processes", "comm", "odd-reader"), report)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_way_to_read_from_fuse_waits_on_its_mount_for_as_long_as_fio_says() {
    for (file, options) in [
        ("disk", "--ioengine=psync --direct=0"),
        ("cached", "--ioengine=psync --direct=0"),
        ("cached", "--ioengine=mmap --direct=0"),
        ("disk", "--ioengine=libaio"),
        ("disk", "--ioengine=io_uring"),
        ("cached", "--ioengine=io_uring --direct=0"),
    ] {
        let filesystem = SlowFs::mount(ms(DELAY_MS));
        let fio = Fio::on_file(
            &filesystem.file(file),
            &format!("--size=1g --number_ios=20 --thread {options}"),
        );
        let report = Tracer::around("", &fio.script);
        let (mount, what) =
            (mount_of(&report, &filesystem), format!("{file} {options}: {}", report["mounts"]));
        // libaio's first wait has no completion before it to name its file.
        assert_close(
            &what,
            mount.number("read/blocked_s"),
            20e-6 * fio.read_latency_us("mean"),
            0.15,
        );
        assert_close(&what, mount.number("read/latency_us/p50"), 1000.0 * DELAY_MS as f64, 0.1);
        assert_eq!(
            (&mount["filesystem"], &mount["device"], &mount["rpc"]),
            (&json!("fuse"), &json!(null), &json!(null))
        );
        assert!(
            report
                .row("files", "path", filesystem.file(file).to_str().unwrap())
                .number("blocked_s")
                > 1.5,
            "{what}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn slow_opens_are_metadata_and_slow_writes_are_writes() {
    let filesystem = SlowFs::mount(ms(2 * DELAY_MS));
    filesystem.set_metadata_delay(ms(DELAY_MS));
    let folder = filesystem.path().display();
    let report = Tracer::around(
        "",
        &format!(
            "for i in 1 2 3 4 5; do : < {folder}/$i; done; dd if=/dev/zero of={folder}/disk bs=4k count=3 conv=notrunc,nocreat status=none"
        ),
    );
    let mount = mount_of(&report, &filesystem);
    // A lookup and an open for each small file, and an open for the large one.
    assert_close("metadata", mount.number("metadata/blocked_s"), 1.1, 0.1);
    assert_close("writes", mount.number("write/blocked_s"), 0.6, 0.1);
    assert_eq!(mount.count("read/waits"), 0);
    assert_close(
        "its folder",
        report.row("directories", "path", folder.to_string()).number("blocked_s"),
        1.7,
        0.1,
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn files_are_ranked_under_the_paths_that_the_job_sees() {
    let (filesystem, inside) = (
        SlowFs::mount(ms(DELAY_MS)),
        tempfile::Builder::new().prefix("my data").tempdir().unwrap(),
    );
    let inside = inside.path().display();
    let read = |file: &str, count: u32| {
        format!("dd if=\"{inside}/{file}\" of=/dev/null bs=4k count={count} status=none")
    };
    let script = format!(
        "mount --bind {0} \"{inside}\"; umount {0}; {1}; {2}",
        filesystem.path().display(),
        read("7", 10),
        read("8", 20)
    );
    let report = Tracer::around("", &format!("exec unshare -m sh -ec '{script}'"));
    let own: Vec<_> = report
        .rows("files")
        .into_iter()
        .filter(|row| row["path"].to_string().contains("my data"))
        .map(|row| row["path"].clone())
        .collect();
    assert_eq!(
        own,
        [json!(format!("{inside}/8")), json!(format!("{inside}/7"))],
        "{}",
        report["files"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_page_caches_share_is_exact_or_null() {
    let disk = LoopDevice::in_memory(128);
    let mount = Mount::ext4(&disk);
    let file = mount.0.path().join("data");
    fs::write(&file, vec![1; 64 << 20]).unwrap();
    let evict = format!("sync {0}; dd if={0} iflag=nocache count=0 status=none", file.display());
    let caching = |options: &str| {
        sh(&evict);
        let report = Tracer::around(
            "",
            &Fio::on_file(&file, &format!("--thread --direct=0 --invalidate=0 {options}")).script,
        );
        Report(report.row("processes", "comm", "fio")["page_cache"].clone())
    };
    assert_close("four passes", caching("--rw=read --bs=1m --loops=4").number("cached"), 0.75, 0.1);
    assert_close(
        "bytes for each byte",
        caching("--bs=1k --rw=read:3k --io_size=16m --fadvise_hint=0").number("amplification"),
        4.0,
        0.2,
    );
    assert!(caching("--ioengine=mmap --number_ios=500")["cached"].is_null());
    let direct = format!("dd if={} iflag=direct bs=1M status=none", file.display());
    let report = Tracer::around("", &format!("exec {direct} of=/dev/null"));
    let reader = report.row("processes", "comm", "dd");
    assert!(
        reader.count("page_cache/fetched_bytes") >= 64 << 20
            && reader["page_cache/cached"].is_null()
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn io_uring_on_an_empty_pipe_is_not_storage() {
    let disk = LoopDevice::in_memory(8);
    let (reader, report) = odd_reader(&format!("empty-pipe {}", disk.path()));
    assert!(report.number("duration_s") > 1.0 && reader.count("time/sleeps") > 0, "{report:?}");
    // A guest loads the program itself from a slow mount.
    let blocked_s = |field: &str| reader.number(&format!("time/{field}"));
    assert!(
        blocked_s("device_s") + blocked_s("filesystem_s") + blocked_s("socket_s") < 0.5,
        "{reader:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_download_waits_on_its_peer() {
    for mode in ["http", "http-by-epoll"] {
        let server = SlowServer::start(ms(DELAY_MS));
        let (reader, report) = odd_reader(&format!("{mode} {}", server.address));
        assert_close(
            mode,
            report.row("peers", "address", server.address.to_string()).number("read/blocked_s"),
            1.0,
            0.15,
        );
        assert_close(mode, reader.number("time/socket_s"), 1.0, 0.15);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn running_time_is_the_schedulers_and_the_rest_is_waiting_for_a_cpu() {
    let filesystem = SlowFs::mount(ms(1));
    // The first open holds them until the attach. The second is seen whole, and gives each a row.
    filesystem.set_metadata_delay(ms(3_600_000));
    let spin = |file| {
        shell(format!(
            "exec taskset -c 0 sh -c ': < {0}; : < {0}0; while :; do :; done'",
            filesystem.file(file).display()
        ))
    };
    let mut spinners = ["1", "2"].map(|file| Running::start(&mut spin(file)));
    let ran_s = |pid: u32| {
        let stat = procfs::process::Process::new(pid as i32).unwrap().stat().unwrap();
        (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
    };
    let mut tracer = Tracer::start(&format!("--pid {},{}", spinners[0].pid(), spinners[1].pid()));
    let before_s = spinners.each_ref().map(|spinner| ran_s(spinner.pid()));
    filesystem.set_metadata_delay(ms(DELAY_MS));
    wait_until("they have spun", || ran_s(spinners[0].pid()) > 1.5);
    spinners.iter_mut().for_each(|spinner| spinner.signal(rustix::process::Signal::STOP));
    let report = tracer.stop();
    for (spinner, before_s) in spinners.iter().zip(before_s) {
        let row = report.row("processes", "pid", spinner.pid());
        assert_close("running", row.number("time/running_s"), ran_s(spinner.pid()) - before_s, 0.1);
        assert!(row.number("time/cpu_wait_s") > 0.8 * row.number("time/running_s"), "{row:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reader_that_was_stuck_before_the_attach_is_shown_with_its_mount() {
    let filesystem = SlowFs::mount(ms(3_600_000));
    let reader =
        Running::start(&mut shell(format!("exec head -c 1 {}", filesystem.file("disk").display())));
    wait_until("it reads", || {
        fs::read_to_string(format!("/proc/{}/syscall", reader.pid()))
            .unwrap()
            .starts_with(&format!("{} 0x3 ", libc::SYS_read))
            && fs::read_link(format!("/proc/{}/fd/3", reader.pid()))
                .is_ok_and(|path| path.ends_with("disk"))
    });
    let report = Tracer::start(&format!("--pid {} --duration 2s", reader.pid())).wait();
    filesystem.set_delay(ms(0));
    let blocked = report.row("blocked", "pid", reader.pid());
    assert_eq!(
        (&blocked["mount"], &blocked["path"], &blocked["before_attach"]),
        (&json!(filesystem.path()), &json!(filesystem.file("disk")), &json!(true))
    );
    assert_close(
        "its time",
        report.row("processes", "pid", reader.pid()).number("time/filesystem_s"),
        2.0,
        0.1,
    );
}

/// Traces a kind of `python/waits.py`, and returns the seconds that it slept by its own clocks.
pub fn python_waits(kind: &str, source: &Path, target: &Path) -> (Report, f64) {
    let (folder, times) = (env!("CARGO_MANIFEST_DIR"), tempfile::NamedTempFile::new().unwrap());
    let paths = [source, target, times.path()].map(|path| path.to_str().unwrap()).join(" ");
    let script = format!("exec /usr/bin/python3 -I -S {folder}/python/waits.py {kind} {paths}");
    (Tracer::around("", &script), fs::read_to_string(&times).unwrap().parse().unwrap())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_copy_in_the_kernel_waits_on_its_source_and_on_its_target() {
    let [one, other] = [(); 2].map(|()| SlowFs::mount(ms(DELAY_MS)));
    // copy_file_range stays within one filesystem.
    for (kind, target) in [("splice", &other), ("copy_file_range", &one)] {
        let (report, slept_s) = python_waits(kind, &one.file("disk"), &target.file("cached"));
        let read_s = mount_of(&report, &one).number("read/blocked_s");
        let written_s = mount_of(&report, target).number("write/blocked_s");
        assert_close(kind, read_s + written_s, slept_s, 0.15);
        assert!(written_s >= 0.7, "{kind}: {}", report["mounts"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wait_for_a_page_that_another_reads_is_not_charged_to_an_earlier_file() {
    let [earlier, shared] = [(); 2].map(|()| SlowFs::mount(ms(DELAY_MS)));
    let (report, _) = python_waits("shared_pages", &earlier.file("cached"), &shared.file("cached"));
    assert_close("one page", mount_of(&report, &earlier).number("read/blocked_s"), 0.1, 0.3);
    assert!(mount_of(&report, &shared).number("read/blocked_s") > 0.7, "{}", report["mounts"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slow_file_that_is_opened_just_after_a_fast_one_keeps_its_waits() {
    let (fast, slow) = (LoopDevice::in_memory(64), SlowDisk::parallel(ms(DELAY_MS)));
    let mount = Mount::ext4(&fast);
    let file = mount.0.path().join("data");
    sh(&format!("dd if=/dev/zero of={} bs=64k count=1 conv=fsync status=none", file.display()));
    let (report, _) = python_waits("in_turn", &file, Path::new(&slow.path()));
    let blocked_s = |path: &str| -> f64 {
        report.rows_with("files", "path", path).iter().map(|row| row.number("blocked_s")).sum()
    };
    let [fast_s, slow_s] = [file.to_str().unwrap(), &slow.path()].map(blocked_s);
    assert!(slow_s >= 1.0 && fast_s < 0.3, "{}", report["files"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_peer_has_its_bytes_and_its_time_to_the_first_byte_however_the_rest_trickles() {
    // Each answer then takes four chunks of one delay, of which the first is part of its start.
    let bytes_per_s = SlowServer::answer().len() as f64 / (4e-3 * DELAY_MS as f64);
    let limited = ServerLimits { bytes_per_s: Some(bytes_per_s), ..ServerLimits::default() };
    for (limits, delays) in [(ServerLimits::default(), 1.0), (limited, 2.0)] {
        let server = SlowServer::with_limits(ms(DELAY_MS), limits);
        let (_, report) = odd_reader(&format!("http {}", server.address));
        let peer = report.row("peers", "address", server.address.to_string());
        let bytes = 10 * SlowServer::answer().len() as u64;
        assert_eq!([peer.count("received/bytes"), peer.count("received/requests")], [bytes, 10]);
        assert_close(
            "first byte",
            peer.number("received/first_byte_us"),
            delays * 1e3 * DELAY_MS as f64,
            0.1,
        );
        assert_close(
            "rate",
            peer.number("received/bytes_per_s"),
            bytes as f64 / report.number("duration_s"),
            0.01,
        );
        assert!(peer["sent"].is_null(), "{peer:?}");
    }
}
