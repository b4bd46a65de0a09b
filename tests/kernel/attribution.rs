//! Whose request it is, and how many there were.

use std::thread;

use stallscope_tests::*;

/// Traces `script` as the COMMAND, and returns what /proc/diskstats counted meanwhile too.
#[track_caller]
pub fn traced(disk: &Disk, script: &str) -> (Report, DiskStats) {
    let before = disk.stats();
    let report = Tracer::around(&format!("--device {}", disk.name), script);
    report.assert_all_attributed();
    (report, disk.stats() - before)
}

fn reads_of(report: &Report, comm: &str, field: &str) -> Vec<u64> {
    report
        .rows_with("processes", "comm", comm)
        .iter()
        .map(|row| row.count(&format!("read/{field}")))
        .collect()
}

fn proc_file(process: &Running, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", process.pid())).unwrap()
}

fn submitted_bytes(process: &Running) -> u64 {
    proc_file(process, "io")
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_readers_under_mq_deadline_keep_their_own_requests() {
    let disk = LoopDevice::in_memory(64);
    disk.set_queue("scheduler", "mq-deadline");
    disk.set_queue("nomerges", "2");
    let fio = Fio::new(&disk, "--numjobs=2 --number_ios=1000");
    let (report, kernel) = traced(&disk, &fio.script);
    assert_eq!(reads_of(&report, "fio", "requests"), [1000, 1000]);
    assert_eq!(report.count("total/read/bytes"), fio.total("read/io_bytes"));
    assert_eq!(report.device(&disk.name).count("read/requests"), kernel.reads);
    assert!(
        report.rows("kernel_io").is_empty() && report.rows("neighbours").is_empty(),
        "{report:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn renamed_threads_are_one_process_and_a_spinner_has_no_io() {
    let disk = LoopDevice::in_memory(64);
    let reader = format!("{} renamed-threads {}", built("odd-reader").display(), disk.path());
    let script =
        format!("taskset -c 0 sh -c 'while :; do :; done' & taskset -c 0 {reader}; kill $!");
    let (report, _) = traced(&disk, &script);
    assert_eq!(reads_of(&report, "odd-reader", "requests"), [400]);
    assert_eq!(report.rows("processes").len(), 1, "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn readers_that_live_between_two_refreshes_have_their_names_and_counts() {
    let disk = LoopDevice::in_memory(64);
    let readers: Vec<String> = (1..=30).map(|count| disk.dd(0, count)).collect();
    let report =
        Tracer::around(&format!("--device {} --interval 1h", disk.name), &readers.join(";"));
    assert_eq!(reads_of(&report, "dd", "requests"), Vec::from_iter(1..=30));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn split_reads_count_their_bytes_once_and_their_requests_as_the_kernel_does() {
    let disk = LoopDevice::in_memory(128);
    disk.set_queue("max_sectors_kb", "64");
    let (report, kernel) =
        traced(&disk, &Fio::new(&disk, "--rw=read --bs=1M --number_ios=100").script);
    let reader = report.row("processes", "comm", "fio");
    assert_eq!(reader.count("read/bytes"), 100 << 20);
    assert_eq!((reader.count("read/requests"), kernel.reads), (1600, 1600));
    assert_eq!(reader.count("read/request_bytes/max"), 64 << 10);
    assert_eq!(report.device(&disk.name).count("in_flight"), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn merged_and_identical_reads_leave_each_process_its_bytes() {
    let disk = SlowDisk::serial(ms(0));
    disk.set_queue("scheduler", "mq-deadline");
    disk.set_queue("nomerges", "0");
    let (before, mut tracer) = (disk.stats(), Tracer::start(&format!("--device {}", disk.name)));
    // With every tag of the driver taken, later reads wait in the scheduler and can merge.
    disk.hold();
    let blocker = Fio::new(
        &disk,
        "--thread --ioengine=libaio --iodepth=140 --number_ios=140 --rw=read:4k --offset=1G",
    );
    let mut running = vec![Running::start(&mut blocker.command())];
    wait_until("the device is full", || {
        disk.stats().in_flight >= 128 && submitted_bytes(&running[0]) >= 140 * 4096
    });
    for block in [10, 11, 500, 500] {
        let reader = Running::start(&mut shell(format!("exec {}", disk.dd(block, 1))));
        let is_asleep = || {
            proc_file(&reader, "stat").contains("(dd) D")
                && proc_file(&reader, "syscall").starts_with(&format!("{} 0x0 ", libc::SYS_read))
        };
        wait_until("the read is queued", is_asleep);
        running.push(reader);
    }
    disk.set_delay(ms(0));
    running.iter_mut().for_each(|child| assert!(child.wait().success()));

    let (report, kernel) = (tracer.stop(), disk.stats() - before);
    report.assert_all_attributed();
    assert_eq!(kernel.reads_merged, 1);
    assert_eq!(report.device(&disk.name).count("read/requests"), kernel.reads);
    let row = |reader: &Running| report.row("processes", "pid", reader.pid());
    let counts: Vec<_> = running[1..]
        .iter()
        .map(row)
        .map(|row| (row.count("read/requests"), row.count("read/bytes")))
        .collect();
    assert_eq!(counts, [(1, 4096), (0, 4096), (1, 4096), (1, 4096)]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_merged_from_many_bios_completes_them_all() {
    let disk = LoopDevice::in_memory(64);
    disk.set_queue("scheduler", "mq-deadline");
    disk.set_queue("nomerges", "0");
    let fio = Fio::new(
        &disk,
        "--ioengine=libaio --rw=read --iodepth=128 --iodepth_batch=128 --iodepth_low=1 --size=16M",
    );
    let (report, kernel) = traced(&disk, &fio.script);
    assert!(kernel.reads_merged > 2000, "{kernel:?}");
    assert_eq!(report.count("total/read/requests"), kernel.reads);
    assert_eq!(
        (report.count("total/read/ios"), report.count("total/read/bytes")),
        (4096, 16 << 20)
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_way_of_reading_goes_to_the_reader() {
    let disk = LoopDevice::in_memory(64);
    let direct = [
        "--ioengine=psync",
        "--ioengine=libaio --iodepth=16",
        "--ioengine=io_uring --iodepth=16",
        "--ioengine=io_uring --iodepth=16 --sqthread_poll=1",
        "--ioengine=io_uring --iodepth=16 --fixedbufs --registerfiles",
        "--ioengine=io_uring --iodepth=16 --force_async=1",
        // More than the device has tags, so that submissions fail with EAGAIN and are retried.
        "--ioengine=io_uring --iodepth=512 --iodepth_batch=512",
    ];
    let cached = [
        "--direct=0 --rw=read --fadvise_hint=0",
        "--direct=0 --ioengine=mmap",
        "--direct=0 --ioengine=io_uring --iodepth=8",
    ];
    let mut tracer = Tracer::start(&format!("--device {}", disk.name));
    let runs = direct.iter().chain(&cached).map(|options| {
        let (fio, before) =
            (Fio::new(&disk, &format!("--thread --io_size=4M {options}")), disk.stats());
        let mut reader = Running::start(&mut fio.command());
        assert!(reader.wait().success(), "{options}");
        wait_until("read-ahead has ended", || disk.stats().in_flight == 0);
        (options, reader.pid(), fio.total("read/io_bytes"), disk.stats() - before)
    });
    let runs: Vec<_> = runs.collect();
    let report = tracer.stop();
    report.assert_all_attributed();
    for (options, pid, fio_bytes, kernel) in &runs {
        let row = report.row("processes", "pid", *pid);
        assert_eq!(
            (row.count("read/requests"), row.count("read/bytes")),
            (kernel.reads, kernel.bytes_read),
            "{options}"
        );
        assert!(cached.contains(options) || row.count("read/bytes") == *fio_bytes, "{options}");
        assert_eq!(row.count("read/errors"), 0, "{options}");
    }
    assert_eq!(report.rows("processes").len(), runs.len(), "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn flushes_and_discards_are_operations_of_their_own() {
    let disk = LoopDevice::in_memory(64);
    let device = disk.path();
    let write = format!("dd if=/dev/zero of={device} bs=4k count=1 status=none");
    let script = format!(
        "for i in $(seq 100); do {write} oflag=direct conv=fsync; done; blkdiscard -f -l 8M -p 1M {device}"
    );
    let (report, kernel) = traced(&disk, &script);
    let counts = [
        "write/requests",
        "write/bytes",
        "flush/ios",
        "flush/requests",
        "discard/requests",
        "discard/bytes",
    ];
    assert_eq!(
        counts.map(|field| report.count(&format!("total/{field}"))),
        [100, 409_600, 100, kernel.flushes, kernel.discards, 8 << 20]
    );
    // /proc/diskstats also counts each empty flush as a write.
    assert_eq!((kernel.writes, kernel.flushes), (200, 100));
    assert_eq!(report.device(&disk.name).count("in_flight"), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_write_in_a_flush_sequence_counts_once() {
    let disk = LoopDevice::in_memory(64);
    let (report, kernel) = traced(
        &disk,
        &format!(
            "dd if=/dev/zero of={} bs=4k count=50 oflag=direct,dsync status=none",
            disk.path()
        ),
    );
    let counts = ["write/requests", "write/ios", "write/bytes", "flush/requests"];
    assert_eq!(
        counts.map(|field| report.count(&format!("total/{field}"))),
        [50, 50, kernel.bytes_written, kernel.flushes]
    );
    assert!(kernel.flushes >= 50);
    assert_eq!(report.device(&disk.name).count("in_flight"), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn buffered_writes_show_as_writeback_with_their_cgroup() {
    let disk = LoopDevice::in_memory(64);
    let (mount, cgroup) = (Mount::ext4(&disk), Cgroup::create());
    let (before, mut tracer) = (disk.stats(), Tracer::start(&format!("--device {}", disk.name)));
    let file = mount.0.path().join("file");
    run(&mut cgroup.shell(&format!(
        "dd if=/dev/zero of={0} bs=1M count=8 status=none; sync -f {0}",
        file.display()
    )));
    let report = tracer.stop();
    report.assert_all_attributed();
    let writeback = report.rows_with("kernel_io", "kind", "writeback");
    let data = writeback
        .iter()
        .find(|row| row.count("write/bytes") >= 8 << 20)
        .unwrap_or_else(|| panic!("{report:?}"));
    // Version 1 charges all writeback to the root.
    assert_eq!(data["cgroup"], if cgroup.is_v2 { &cgroup.path } else { "/" });
    assert!(report.rows("processes").iter().all(|row| !row.text("comm").starts_with("kworker")));
    assert_eq!(
        report.device(&disk.name).count("write/bytes"),
        (disk.stats() - before).bytes_written
    );
    assert_eq!(report.device(&disk.name).count("in_flight"), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn requests_in_flight_at_the_attach_have_no_latency() {
    let disk = SlowDisk::serial(ms(0));
    disk.hold();
    let fio = Fio::new(&disk, "--ioengine=libaio --iodepth=8 --number_ios=8");
    let mut early = Running::start(&mut fio.command());
    wait_until("the reads are in flight", || disk.stats().in_flight == 8);
    let mut tracer = Tracer::start(&format!("--device {}", disk.name));
    wait_until("it says so", || {
        tracer.messages().contains(&format!("{} may hang: of 8 in flight", disk.name))
    });
    disk.set_delay(ms(0));
    assert!(early.wait().success());
    let report = tracer.stop();
    let device = report.device(&disk.name);
    assert_eq!(
        (device.count("read/requests"), report.count("quality/unattributed_requests")),
        (8, 8)
    );
    assert!(
        device["read/latency_us"].is_null() && device["read/device_us"].is_null(),
        "{device:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn attaching_under_load_gives_no_latency_beyond_fios() {
    let disk = SlowDisk::parallel(ms(20));
    let fio = Fio::new(&disk, "--thread --ioengine=libaio --iodepth=16 --time_based --runtime=300");
    let mut load = Running::start(&mut fio.command());
    wait_until("the load runs", || disk.stats().reads > 100);
    let report =
        Tracer::start(&format!("--pid {} --device {} --duration 1s", load.pid(), disk.name)).wait();
    load.signal(rustix::process::Signal::INT);
    // An interrupted fio still writes its results, whatever its status.
    _ = load.wait();
    assert!(
        report.count("total/read/requests") > 16
            && report.count("quality/unattributed_requests") <= 16,
        "{report:?}"
    );
    assert!(
        report.number("total/read/latency_us/max") <= fio.read_latency_us("max") + 1.0,
        "{report:?}"
    );
    assert!(report.count("total/read/latency_us/p50") > 19_000, "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reader_in_its_own_pid_namespace_has_both_pids() {
    let disk = LoopDevice::in_memory(8);
    let (report, _) = traced(&disk, &format!("unshare --pid --fork {}", disk.dd(0, 25)));
    let reader = report.row("processes", "comm", "dd");
    assert_eq!((reader.count("namespace_pid"), reader.count("read/requests")), (1, 25));
    assert!(reader.count("pid") > 1 && reader.count("ppid") > 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_processes_with_one_pid_are_two_rows() {
    let disk = LoopDevice::in_memory(8);
    let (report, _) =
        traced(&disk, &format!("{} pid-used-again {}", built("odd-reader").display(), disk.path()));
    assert_eq!(reads_of(&report, "odd-reader", "requests"), [10, 20]);
    assert_eq!(report.count("processes/0/pid"), report.count("processes/1/pid"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_deep_queued_neighbour_is_named_and_lengthens_the_loaders_queue_time() {
    let disk = SlowDisk::serial(ms(1));
    disk.set_queue("scheduler", "mq-deadline");
    let loader = Fio::new(&disk, "--thread --number_ios=12");
    let (alone, _) = traced(&disk, &loader.script);
    let neighbour =
        Fio::new(&disk, "--thread --ioengine=libaio --iodepth=200 --time_based --runtime=300");
    let neighbour = Running::start(&mut neighbour.command());
    wait_until("the queue is deep", || disk.stats().in_flight >= 128);
    thread::sleep(ms(100));
    let crowded = Tracer::around(&format!("--device {}", disk.name), &loader.script);

    assert_close(
        "latency",
        crowded.number("total/read/latency_us/mean"),
        loader.read_latency_us("mean"),
        0.05,
    );
    let [alone_us, crowded_us] =
        [&alone, &crowded].map(|report| report.count("total/read/queue_us/mean"));
    assert!(crowded_us > 10 * alone_us.max(100), "{alone_us} then {crowded_us}");
    assert_eq!(crowded.row("neighbours", "pid", neighbour.pid())["comm"], "fio");
    assert_eq!(crowded.count("total/read/ios"), 12);
}
