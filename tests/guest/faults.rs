//! Requests that fail, are retried, or hang.

use serde_json::json;
use stallscope_tests::{guest::*, *};

const OPTIONS: &str = "/sys/bus/pseudo/drivers/scsi_debug";

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_medium_error_or_a_requeue_is_one_request_timed_to_its_completion() {
    assert_in_guest();
    // Each command takes 50 ms. The bad sectors start at 0x1234, which is 26 KiB into this read.
    let disk = Device::scsi("ndelay=50000000");
    let (before, mut tracer) = (disk.stats(), Tracer::start("--device sda"));
    sh(&format!("echo 2 > {OPTIONS}/opts"));
    let mut failing = Running::start(&mut shell(
        "exec dd if=/dev/sda of=/dev/null bs=64k skip=36 count=1 iflag=direct status=none 2>/dev/null",
    ));
    assert!(!failing.wait().success());
    // Every second command now finds the host busy.
    sh(&format!("echo 0x8000 > {OPTIONS}/opts; echo 2 > {OPTIONS}/every_nth"));
    let fio = Fio::new(&disk, "--thread --number_ios=10");
    let retried = finish(&mut fio.command());
    sh(&format!("echo 0 > {OPTIONS}/every_nth; echo 0 > {OPTIONS}/opts"));
    let report = tracer.stop();
    report.assert_all_attributed();

    let failed = report.row("processes", "pid", failing.pid());
    assert_eq!(
        ["requests", "errors", "bytes", "request_bytes/max"]
            .map(|field| failed.count(&format!("read/{field}"))),
        [1, 1, 0, 65536]
    );
    assert!(
        failed.count("read/device_us/max") >= 50_000 * (1 + failed.count("read/retries")),
        "{failed:?}"
    );
    let retried = report.row("processes", "pid", retried);
    assert_eq!((retried.count("read/requests"), retried.count("read/errors")), (10, 0));
    assert!(retried.count("read/retries") >= 5, "{retried:?}");
    assert_close(
        "latency",
        retried.number("read/latency_us/mean"),
        fio.read_latency_us("mean"),
        0.1,
    );
    let device = report.device("sda");
    assert_eq!(
        device["failures"],
        json!([{"requests": 1, "error": "medium error", "nvme_status": null}])
    );
    assert_eq!(
        (device.count("read/requests"), device.count("in_flight")),
        ((disk.stats() - before).reads, 0)
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_request_that_hangs_is_visible_with_its_age_and_owner() {
    assert_in_guest();
    let disk = Device::null(1, 4000);
    let mut tracer = Tracer::start("--format jsonl --device nullb0");
    let mut reader = Running::start(&mut shell(format!("exec {}", disk.dd(16, 1))));
    let hung = tracer.wait_for("it has hung for two seconds", |line| {
        line.rows("hung").iter().any(|io| io.number("age_s") > 2.0)
    });
    assert_eq!(hung.count("total/read/requests"), 0);
    let fields = ["pid", "comm", "device", "sector", "stage", "issued_to"]
        .map(|field| hung[&format!("hung/0/{field}")].clone());
    assert_eq!(json!(fields), json!([reader.pid(), "dd", "nullb0", 128, "issued", "nullb0"]));
    assert!(reader.wait().success());
    let report = tracer.stop();
    assert!(report.rows("hung").is_empty());
    assert_close("latency", report.number("total/read/latency_us/max"), 4e6, 0.1);
}
