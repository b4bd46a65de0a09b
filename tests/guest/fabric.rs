//! NVMe over TCP and RDMA, with the kernel's own target at the other end.

use std::{fs, thread, time::Instant};

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::{guest::*, *};

use crate::stacks::assert_delay_in;

fn reads_over(report: &Report, controller: u32) -> Report {
    let rows = report.rows_with("fabric", "device", Fabric::path(controller).name);
    rows.into_iter().find(|row| row["op"] == "read").unwrap_or_else(|| panic!("{report:?}"))
}

fn has_event(line: &Report, kind: &str) -> bool {
    !line.rows_with("events", "kind", kind).is_empty()
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn multipath_over_tcp_and_rdma_names_the_namespace_and_each_paths_share() {
    assert_in_guest();
    let _fabric = Fabric::new("rdma", 0);
    let (before, mut tracer) = (
        [0, 1].map(|path| Fabric::path(path).stats()),
        Tracer::start("--format jsonl --device nvme0n1"),
    );
    let counted = |line: &Report| {
        line.rows_with("health/links", "name", "rxe0/1")
            .iter()
            .any(|port| port.0["rdma_counters"]["sent_pkts"].is_u64())
    };
    tracer.wait_for("the port's counters are read", counted);
    let reader = read(&Fabric::namespace(), 200);
    // Split at the namespace, so that one I/O takes both paths.
    let large = finish(&mut shell(
        "exec dd if=/dev/nvme0n1 of=/dev/null bs=4M count=3 iflag=direct status=none",
    ));
    let last = tracer.lines().len();
    wait_until("the counters are read again", || {
        tracer.lines()[last..].iter().filter(|line| counted(line)).count() >= 2
    });
    let report = tracer.stop();
    report.assert_all_attributed();

    let (reader, large) =
        (report.row("processes", "pid", reader), report.row("processes", "pid", large));
    assert_eq!(
        (reader.count("read/requests"), &reader["devices"], large.count("read/bytes")),
        (200, &json!(["nvme0n1"]), 12 << 20)
    );
    let namespace = report.device("nvme0n1");
    assert_eq!(
        (&namespace["transport"], &namespace["nvme/io_policy"], &namespace["nvme/nqn"]),
        (&json!("rdma+tcp"), &json!("round-robin"), &json!(NQN))
    );
    for (controller, transport) in [(0, "tcp"), (1, "rdma")] {
        let (path, kernel) = (
            report.device(&Fabric::path(controller).name),
            Fabric::path(controller).stats() - before[controller as usize],
        );
        assert_eq!(
            (path.count("read/requests"), path.count("read/bytes")),
            (kernel.reads, kernel.bytes_read)
        );
        assert_close(
            "share",
            path.number("nvme/share"),
            kernel.reads as f64 / namespace.number("read/requests"),
            0.001,
        );
        assert_eq!(
            (&path["transport"], &path["nvme/state"], &path["nvme/ana_state"]),
            (&json!(transport), &json!("live"), &json!("optimized"))
        );
        assert!(
            path["nvme/address"].to_string().contains(&format!("trsvcid=442{}", controller + 1))
        );
        assert_eq!(path["nvme/rtt_us"].is_u64(), transport == "tcp");
        let served = report.row("target", "controller_id", path["nvme/controller_id"].clone());
        assert_eq!(
            (served.count("commands"), served.count("bytes"), served.count("nsid")),
            (kernel.reads, kernel.bytes_read, 1)
        );
        assert_eq!((&served["nqn"], &served["host_nqn"]), (&json!(NQN), &json!(HOST_NQN)));
    }
    assert!(
        report.row("health/links", "name", "rxe0/1").count("rdma_counters/sent_pkts") >= 200,
        "{report:?}"
    );
    assert!(
        report.count("health/tcp_segments") >= 200
            && report.number("health/io_pressure_some") > 0.0
            && (0.0..=1.0).contains(&report.number("health/cpu_softirqs")),
        "{report:?}"
    );

    let text = run(&mut stallscope("doctor"));
    assert!(
        ["nvme_core is loaded, with BTF", "└ nvme0c1n1  rdma, nvme1, live, ANA optimized, traddr="]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_slow_path_stands_out_and_its_delay_is_the_fabrics() {
    assert_in_guest();
    let _fabric = Fabric::new("tcp", 0);
    let delay = "tc qdisc add dev lo root handle 1: prio bands 4; tc qdisc add dev lo parent 1:4 netem delay 150ms
        tc filter add dev lo parent 1: protocol ip u32 match ip dport 4422 0xffff flowid 1:4";
    let _delay = set_up(delay, "tc qdisc del dev lo root");
    let mut tracer = Tracer::start("--device nvme0n1");
    read(&Fabric::namespace(), 60);
    let report = tracer.stop();
    let [fast, slow] = [0, 1].map(|controller| report.device(&Fabric::path(controller).name));
    assert_close(
        "device time",
        slow.number("read/device_us/mean") - fast.number("read/device_us/mean"),
        150_000.0,
        0.1,
    );
    assert!(slow.number("nvme/slower_by") > 5.0 && fast["nvme/slower_by"].is_null(), "{report:?}");
    assert!(slow.count("nvme/rtt_us") > 3 * fast.count("nvme/rtt_us"), "{report:?}");
    assert_close("fabric time", reads_over(&report, 1).number("fabric_us"), 150_000.0, 0.1);
    assert!(
        reads_over(&report, 1).count("target_us") < 15_000
            && reads_over(&report, 0).count("fabric_us") < 15_000,
        "{report:?}"
    );
    assert!(report.row("health/links", "name", "lo").count("rx_bytes_per_s") > 4096);
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_slow_disk_in_the_target_is_not_blamed_on_the_fabric() {
    assert_in_guest();
    let _fabric = Fabric::new("tcp", 200);
    let mut tracer = Tracer::start("--device nvme0n1");
    let reader = read(&Fabric::namespace(), 20);
    let report = tracer.stop();
    assert_delay_in(&report.row("processes", "pid", reader), "device", 200_000.0);
    for path in [0, 1].map(|controller| reads_over(&report, controller)) {
        assert_close("the target's time", path.number("target_us"), 200_000.0, 0.1);
        assert!(path.count("fabric_us") < 20_000, "{path:?}");
    }

    // With the target's probes off, this node is a host like any other.
    let alone = format!(
        "mount -t tmpfs none /sys/module/nvmet; echo going > /sys/module/nvmet/initstate; exec {} trace --device nvme0n1 -- {}",
        stallscope("").get_program().display(),
        Fabric::namespace().dd(0, 4)
    );
    let text = run(std::process::Command::new("unshare").args(["--mount", "sh", "-ec", &alone]));
    assert!(
        text.contains("a host alone cannot tell the fabric's time from the target's"),
        "{text}"
    );
}

#[test]
#[ignore = "needs a guest: run `cargo xtask test`"]
fn a_failover_and_an_outage_are_events_and_no_read_is_invented() {
    assert_in_guest();
    let fabric = Fabric::new("tcp", 50);
    let mut tracer = Tracer::start("--format jsonl --device nvme0n1");
    let fio = Fio::new(
        &Fabric::namespace(),
        "--thread --ioengine=libaio --iodepth=8 --time_based --runtime=600",
    );
    let mut load = Running::start(&mut fio.command());
    tracer.wait_for("the load runs", |line| line.count("total/read/requests") > 0);

    // The target refuses the path's commands, and tells the host why.
    let ana_state = format!("{CONFIG}/ports/2/ana_groups/1/ana_state");
    fs::write(&ana_state, "inaccessible").unwrap();
    tracer.wait_for("the ANA state changes", |line| has_event(line, "ana_state"));
    fs::write(&ana_state, "optimized").unwrap();
    wait_until("the path is back", || sh("cat /sys/block/nvme0c1n1/ana_state") == "optimized");

    // Commands are in flight on the path when its connection drops.
    fabric.set_port(2, false);
    tracer.wait_for("the failover is shown", |line| {
        has_event(line, "failover") && line["events"].to_string().contains("(0x37")
    });
    fabric.set_port(1, false);
    let is_live = || sh("cat /sys/class/nvme/nvme?/state").contains("live");
    wait_until("no path is left", || !is_live());
    let down_at = Instant::now();
    let waiting =
        tracer.wait_for("the reads are seen waiting", |line| line.rows("hung").len() == 8);
    thread::sleep(ms(3000).saturating_sub(down_at.elapsed()));
    fabric.set_port(1, true);
    wait_until("a path is back", is_live);
    let outage_s = down_at.elapsed().as_secs_f64();
    let resumed = Fabric::path(0).stats();
    wait_until("the load runs again", || (Fabric::path(0).stats() - resumed).reads > 16);
    tracer.wait_for("the outage's end is shown", |line| has_event(line, "outage_ended"));
    load.signal(Signal::INT);
    // An interrupted fio still writes its results, whatever its status.
    _ = load.wait();
    let report = tracer.stop();

    assert_eq!(
        (waiting.count("hung/0/pid"), &waiting["hung/0/stage"]),
        (load.pid().into(), &json!("queued"))
    );
    assert_close(
        "the outage",
        report.row("events", "kind", "outage_ended").number("duration_s"),
        outage_s,
        0.25,
    );
    assert!(
        ["outage", "async_event", "state", "reconnected"]
            .iter()
            .all(|kind| has_event(&report, kind)),
        "{report:?}"
    );
    let reader = report.row("processes", "pid", load.pid());
    assert_eq!(
        (reader.count("read/requests"), reader.count("read/errors")),
        (reader.count("read/ios"), 0),
        "{report:?}"
    );
    // fio leaves out the reads that were in flight when it was interrupted.
    assert!(
        (0..=8).contains(&(reader.count("read/ios") - fio.total("read/total_ios"))),
        "{reader:?}"
    );
    assert_eq!(reader.count("read/bytes"), 4096 * reader.count("read/ios"));
    assert_close(
        "the longest read",
        reader.number("read/latency_us/max"),
        fio.read_latency_us("max"),
        0.05,
    );
}
