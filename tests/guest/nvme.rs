//! NVMe over PCIe, and modules that come late or without BTF.

use serde_json::json;
use stallscope_tests::{guest::*, *};

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn admin_commands_are_kept_apart_from_reads_and_polled_reads_are_the_readers() {
    assert_in_guest();
    let disk = Device::nvme();
    let (before, mut tracer) = (disk.stats(), Tracer::start(""));
    let mut admin = Running::start(&mut shell(
        "for i in $(seq 20); do nvme id-ctrl /dev/nvme0 >/dev/null; done",
    ));
    let reader = read(&disk, 200);
    let poller = finish(
        &mut Fio::new(&disk, "--thread --ioengine=io_uring --hipri --iodepth=4 --number_ios=100")
            .command(),
    );
    assert!(admin.wait().success());
    let report = tracer.stop();
    report.assert_all_attributed();
    assert_eq!(
        [reader, poller].map(|pid| report.row("processes", "pid", pid).count("read/requests")),
        [200, 100]
    );
    let commands = report.rows_with("processes", "comm", "nvme");
    assert_eq!(
        Vec::from_iter(
            commands
                .iter()
                .map(|row| (row.count("passthrough/requests"), row.count("read/requests")))
        ),
        [(1, 0); 20]
    );
    assert_eq!(report.device("nvme0").count("nvme/commands/identify"), 20);

    let namespace = report.device("nvme0n1");
    assert_eq!(
        (namespace.count("read/requests"), namespace.count("passthrough/requests")),
        ((disk.stats() - before).reads, 0)
    );
    // The two interrupt queues come first, then the polled one.
    let queues = namespace.rows("nvme/queues");
    assert_eq!(
        (
            queues.iter().map(|queue| queue.count("requests")).sum::<u64>(),
            namespace.row("nvme/queues", "queue", 3).count("requests")
        ),
        (300, 100)
    );
    let identity = Report::parse(&sh("nvme id-ctrl -o json /dev/nvme0"));
    for (ours, theirs) in [("model", "mn"), ("nvme/serial", "sn"), ("nvme/firmware", "fr")] {
        assert_eq!(namespace[ours], identity.text(theirs).trim());
    }
    let kelvin = Report::parse(&sh("nvme smart-log -o json /dev/nvme0")).number("temperature");
    assert_close("temperature", namespace.number("nvme/temperature_c"), kelvin - 273.15, 0.01);
    assert_eq!(
        (&namespace["transport"], &namespace["nvme/controller"], &namespace["nvme/nsid"]),
        (&json!("pcie"), &json!("nvme0"), &json!(1))
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_module_and_a_disk_that_appear_after_the_start_are_traced() {
    assert_in_guest();
    let mut tracer = Tracer::start("--format jsonl");
    tracer.wait_for("it says what is off", |line| {
        line["quality/notes"].to_string().contains("nvme_core and nvmet are off")
    });
    let disk = Device::nvme();
    let early = read(&disk, 50);
    // The module's tracepoints hold it, one reference each.
    wait_until("the NVMe probes are attached", || {
        sh("cat /sys/module/nvme_core/refcnt").parse::<u32>().unwrap() >= 4
    });
    let beyond_the_end = "nvme io-passthru /dev/nvme0n1 -o 2 -n 1 -r -l 512 --cdw10=0x7fffffff";
    assert!(!shell(beyond_the_end).output().unwrap().status.success());
    let report = tracer.stop();
    let reader = report.row("processes", "pid", early);
    assert_eq!((reader.count("read/requests"), &reader["devices"]), (50, &json!(["nvme0n1"])));
    let namespace = report.device("nvme0n1");
    assert_eq!(namespace["failures/0/nvme_status"], "LBA out of range (0x080)");
    assert_eq!(
        (namespace.count("passthrough/errors"), &report.row("events", "kind", "added")["device"]),
        (1, &json!("nvme0"))
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_module_without_btf_leaves_latency_and_paths() {
    assert_in_guest();
    let strip = "core=$(modprobe --show-depends nvme_core | sed 's/^insmod //' | tail -n 1)
        for needed in $(modprobe --show-depends nvme_core | sed -n 's/^insmod //p' | head -n -1); do insmod $needed 2>/dev/null || true; done
        xz -dcf $core > /run/core.ko; objcopy --remove-section .BTF /run/core.ko; insmod /run/core.ko";
    let _core = set_up(strip, "modprobe -r nvme_core; test ! -e /sys/module/nvme_core");
    let _fabric = Fabric::new("tcp", 0);
    let mut tracer = Tracer::start("--device nvme0n1");
    read(&Fabric::namespace(), 200);
    let report = tracer.stop();
    report.assert_all_attributed();
    assert!(
        report.count("total/read/requests") == 200 && report.count("total/read/latency_us/p50") > 0,
        "{report:?}"
    );
    for path in [0, 1].map(|controller| report.device(&Fabric::path(controller).name)) {
        assert_eq!(
            (path.count("read/requests"), &path["transport"], &path["nvme/queues"]),
            (100, &json!("tcp"), &json!(null))
        );
    }
    assert_eq!(
        tracer.messages().matches("the module nvme_core has no BTF").count(),
        1,
        "{}",
        tracer.messages()
    );
    assert_eq!(report.row("target", "controller_id", 1).count("commands"), 100);
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn reads_are_counted_with_the_nvme_source_off() {
    assert_in_guest();
    let disk = Device::nvme();
    for (disabled, reason) in [
        ("nvme_request.status", "lacks the field nvme_request.status"),
        ("nvme_async_event", "attach to nvme_async_event"),
    ] {
        let mut tracer =
            Tracer::spawn(stallscope("trace --format json").env("STALLSCOPE_DISABLE", disabled));
        let reader = read(&disk, 50);
        let report = tracer.stop();
        assert_eq!(report.row("processes", "pid", reader).count("read/requests"), 50);
        let notes = report["quality/notes"].to_string();
        assert!(notes.contains("the nvme source is off") && notes.contains(reason), "{notes}");
        assert_eq!(report["quality/sources_off"], serde_json::json!(["nvme"]));
    }
}
