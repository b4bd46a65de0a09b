//! The figures, against fio's.

use stallscope_tests::*;

use crate::attribution::traced;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn percentiles_on_a_10_ms_device_are_within_5_percent_of_fios() {
    let disk = SlowDisk::serial(ms(10));
    disk.backing.vary();
    let fio = Fio::new(&disk, "--number_ios=450");
    let (report, _) = traced(&disk, &fio.script);
    for (ours, theirs) in [
        ("p50", "percentile/50.000000"),
        ("p95", "percentile/95.000000"),
        ("p99", "percentile/99.000000"),
        ("mean", "mean"),
    ] {
        let (found, expected) =
            (report.number(&format!("total/read/latency_us/{ours}")), fio.read_latency_us(theirs));
        println!("{ours}: {found} µs; fio {expected:.0} µs");
        assert_close(ours, found, expected, 0.05);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn counts_are_exact_at_full_speed() {
    let disk = LoopDevice::in_memory(256);
    let fio = Fio::new(
        &disk,
        "--ioengine=libaio --iodepth=32 --numjobs=2 --rw=randrw --bsrange=4k-32k --time_based --runtime=2",
    );
    let (report, kernel) = traced(&disk, &fio.script);
    let ours = ["read/bytes", "write/bytes", "read/requests", "write/requests"]
        .map(|field| report.count(&format!("total/{field}")));
    assert_eq!(
        ours,
        [fio.total("read/io_bytes"), fio.total("write/io_bytes"), kernel.reads, kernel.writes]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn depth_and_busy_time_follow_the_load() {
    let disk = SlowDisk::parallel(ms(10));
    let fio = Fio::new(&disk, "--ioengine=libaio --iodepth=4 --number_ios=400");
    let (report, _) = traced(&disk, &fio.script);
    let (device, duration_s) = (report.device(&disk.name), report.number("duration_s"));
    assert_close(
        "busy seconds",
        device.number("busy") * duration_s,
        fio.total("read/runtime") as f64 / 1e3,
        0.05,
    );
    assert_close(
        "request seconds",
        device.number("queue_depth") * duration_s,
        400.0 * fio.read_latency_us("mean") / 1e6,
        0.05,
    );
    assert_close("requests", device.number("read/iops") * duration_s, 400.0, 0.001);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_sequential_share_tells_streams_from_random_reads() {
    let disk = LoopDevice::in_memory(256);
    let share = |pattern: &str| {
        let fio = Fio::new(
            &disk,
            &format!("--ioengine=libaio --iodepth=8 --number_ios=4000 --rw={pattern}"),
        );
        traced(&disk, &fio.script).0.number("total/read/sequential")
    };
    let (sequential, random) = (share("read"), share("randread"));
    assert!(sequential > 0.97 && random < 0.01, "{sequential} and {random}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stream_that_completes_on_several_cpus_stays_sequential() {
    let disk = SlowDisk::parallel(ms(1));
    let fio = Fio::new(&disk, "--ioengine=libaio --iodepth=8 --rw=read --number_ios=15000");
    let share = traced(&disk, &fio.script).0.number("total/read/sequential");
    assert!(share > 0.995, "{share}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn more_io_in_flight_than_the_table_holds_is_still_exact() {
    let disks = [(); 2].map(|()| SlowDisk::serial(ms(0)));
    let mut tracer =
        Tracer::start(&format!("--device {} --device {}", disks[0].name, disks[1].name));
    // Adjacent reads merge, so a few hundred requests carry some 20,000 bios.
    let options = "--thread --ioengine=libaio --rw=read --bs=512 --iodepth=10000 --iodepth_batch=128 --number_ios=10000";
    let loads = disks.each_ref().map(|disk| {
        disk.set_queue("scheduler", "mq-deadline");
        disk.set_queue("nomerges", "0");
        disk.set_queue("nr_requests", "2048");
        disk.hold();
        let (fio, before) = (Fio::new(disk, options), disk.stats());
        let load = Running::start(&mut fio.command());
        wait_until("the reads are queued", || (disk.stats() - before).reads_merged > 9000);
        (fio, load, before)
    });
    let mut expected = Vec::new();
    for (disk, (fio, mut load, before)) in disks.iter().zip(loads) {
        disk.set_delay(ms(0));
        assert!(load.wait().success());
        expected.push((fio.total("read/io_bytes"), (disk.stats() - before).reads, 0));
    }
    let report = tracer.stop();
    report.assert_all_attributed();
    let rows = disks.iter().map(|disk| report.device(&disk.name));
    assert_eq!(
        Vec::from_iter(rows.map(|row| (
            row.count("read/bytes"),
            row.count("read/requests"),
            row.count("in_flight")
        ))),
        expected
    );
}
