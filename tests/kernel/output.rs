//! The formats, and how a trace ends.

use std::{
    io::{BufRead, BufReader, Read},
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn json_lines_add_up_to_their_summary() {
    let disk = LoopDevice::in_memory(8);
    let script = format!("for i in 1 2 3 4 5; do {}; sleep 0.1; done", disk.dd(0, 100));
    let mut tracer = Tracer::spawn(
        stallscope(&format!(
            "trace --format jsonl --interval 50ms --device {} -- sh -c",
            disk.name
        ))
        .arg(script),
    );
    let (summary, lines) = (tracer.wait(), tracer.lines());
    let intervals = &lines[..lines.len() - 1];
    assert!(
        intervals.len() > 3
            && intervals.iter().all(|line| line["type"] == "interval")
            && summary["type"] == "summary"
    );
    assert_eq!(
        intervals
            .iter()
            .flat_map(|line| line.rows("processes"))
            .map(|row| row.count("read/requests"))
            .sum::<u64>(),
        500
    );
    assert_eq!(summary.count("total/read/requests"), 500);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_was_not_measured_is_null() {
    let disk = LoopDevice::in_memory(8);
    let report =
        Tracer::around(&format!("--device {} --nvml-lib /no/such.so", disk.name), &disk.dd(0, 1));
    let unknown = json!({"cause": "unknown", "partial": false, "shared_gpu": false, "gpu_idle": null, "data_stall": null, "storage_stall": null, "network_stall": null});
    unknown
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&report[&format!("verdict/{field}")], value));
    let reader = report.row("processes", "comm", "dd");
    assert_eq!(
        (&reader["write/latency_us"], &reader["gpus"], reader.text("host")),
        (&json!(null), &json!([]), report.text("hosts/0/name"))
    );
    assert_eq!(report["hosts/0/kernel"], run(&mut shell("uname -r")));
    assert!(reader.text("started_at") >= report.text("started_at"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_signal_ends_with_the_summary() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut tracer = Tracer::start("");
        tracer.process.signal(signal);
        assert_eq!(tracer.wait().count("schema"), 1);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_closed_pipe_ends_it_quietly() {
    for format in ["text", "json", "jsonl"] {
        let mut command = stallscope(&format!("trace --format {format}"));
        let mut tracer = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut messages = BufReader::new(tracer.0.stderr.take().unwrap());
        messages.read_line(&mut String::new()).unwrap();
        tracer.0.stdout = None;
        assert!(tracer.wait().success());
        let mut rest = String::new();
        messages.read_to_string(&mut rest).unwrap();
        assert!(!rest.contains("pipe") && !rest.contains("panic"), "{rest}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hostile_name_stays_text() {
    let disk = LoopDevice::in_memory(8);
    let reader = format!("{} hostile-name {}", built("odd-reader").display(), disk.path());
    let report = Tracer::around(&format!("--device {}", disk.name), &reader);
    assert_eq!(report["processes/0/comm"], "\x1b[2J\n\u{fffd}\"x");
    let text = run(&mut stallscope(&format!("trace --device {} -- {reader}", disk.name)));
    assert!(text.contains("\\u{1b}[2J\\n\u{fffd}\"x") && !text.contains('\x1b'), "{text}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verbose_carries_the_kernel_sides_log() {
    let disk = LoopDevice::in_memory(8);
    let mut tracer = Tracer::spawn(&mut stallscope(&format!("trace -v -- {}", disk.dd(0, 1))));
    assert!(tracer.exit_status().success());
    let sequence = std::fs::read_to_string(format!("/sys/block/{}/diskseq", disk.name)).unwrap();
    assert!(
        tracer.messages().contains(&format!("disk with sequence number {sequence}")),
        "{}",
        tracer.messages()
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_demo_ends_by_itself_without_a_terminal() {
    let text = run(&mut std::process::Command::new(built("demo")));
    assert!(
        ["Read latency over time", "10ms ┤", "data_worker", "Simulated GPU"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}
