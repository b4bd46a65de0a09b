//! Each source can be off, says why, and leaves the others running.

use std::process::Command;

use serde_json::json;
use stallscope_tests::*;

/// A loader on a slow disk, which every source has something to say about.
struct Node {
    job: Running,
    gpus: SimulatedGpus,
    _disk: SlowDisk,
}

impl Node {
    fn start() -> Self {
        let (disk, gpus) = (SlowDisk::parallel(ms(20)), SimulatedGpus::new(json!({"gpus": 1})));
        let job = Running::start(&mut shell(gpus.loader(&disk, "")));
        gpus.wait_for_first_step(0);
        Self { job, gpus, _disk: disk }
    }

    fn command(&self, disabled: &str, arguments: &str) -> Command {
        let mut command = self.gpus.tracer(arguments);
        command.env("STALLSCOPE_DISABLE", disabled);
        command
    }

    /// Holds the trace and `doctor` to the same reason, and the other sources to their figures.
    #[track_caller]
    fn assert_off(&self, disabled: &str, source: &str, check: &str, reason: &str) -> Report {
        let arguments = format!("trace --format json --duration 1500ms --pid {}", self.job.pid());
        let report = Tracer::spawn(&mut self.command(disabled, &arguments)).wait();
        let about = if source == "gpu" {
            "no GPU data".into()
        } else {
            format!("the {source} source is off")
        };
        let has_reason = |note: &Report| {
            note.0.as_str().is_some_and(|note| note.contains(&about) && note.contains(reason))
        };
        assert!(report.rows("quality/notes").iter().any(has_reason), "{disabled}: {report:?}");

        let is_positive =
            |path| report.0.pointer(path).and_then(|value| value.as_f64()) > Some(0.0);
        let seen = [
            ("block", is_positive("/total/read/requests")),
            ("sched", report.rows("processes").iter().any(|row| !row["time"].is_null())),
            ("gpu", is_positive("/gpus/0/utilization")),
            ("node", report["health/cpu_interrupts"].is_number()),
        ];
        assert_eq!(seen, seen.map(|(name, _)| (name, name != source)), "{disabled}: {report:?}");

        let doctor = Report::parse(&run(&mut self.command(disabled, "doctor --format json")));
        let row = doctor.row("checks", "name", check);
        assert!(row["status"] == "missing" && row.text("finding").contains(reason), "{row:?}");
        report
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_source_can_be_turned_off() {
    let node = Node::start();
    for (source, check) in [
        ("block", "Block I/O"),
        ("throttle", "Throttling"),
        ("sched", "Scheduler"),
        ("io_uring", "io_uring"),
        ("nvme", "NVMe host"),
        ("nvme_target", "NVMe target"),
        ("node", "Node"),
        ("gpu", "GPUs"),
        ("cuda", "CUDA calls"),
        ("python", "Python stacks"),
    ] {
        node.assert_off(source, source, check, &format!("STALLSCOPE_DISABLE names {source}"));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_missing_field_costs_only_its_source() {
    let node = Node::start();
    let report = node.assert_off("gendisk.diskseq", "block", "Block I/O", "field gendisk.diskseq");
    assert!(report["total/read"].is_null() && report["verdict/cause"] == "storage", "{report:?}");
    let report = node.assert_off("file.f_inode", "sched", "Scheduler", "field file.f_inode");
    assert_eq!(
        json!([report["verdict/cause"], report["verdict/storage_stall"]]),
        json!(["unknown", null])
    );
}

/// These two are the last of their sources to attach, so the others must be taken off again.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_probe_that_does_not_attach_costs_only_its_source() {
    let node = Node::start();
    node.assert_off("block_bio_remap", "block", "Block I/O", "attach to block_bio_remap");
    node.assert_off("sched_switch", "sched", "Scheduler", "attach to sched_switch");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn check_passes_no_limit_that_needs_a_source_that_was_off() {
    let (node, recordings) = (Node::start(), Recordings::default());
    for (source, limit) in [("block", "--max-p99 10s"), ("sched", "--max-stall 99%")] {
        let (name, pid) = (format!("{source}.jsonl.zst"), node.job.pid());
        let mut command =
            node.command(source, &format!("trace --duration 2s --pid {pid} --record"));
        run(command.arg(recordings.path(&name)));
        let (status, text) = recordings.outcome(&format!("check {name} {limit}"));
        assert!(status == 1 && text.contains(&format!("{source} source")), "{text}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mistyped_name_is_refused() {
    let output = stallscope("trace -d 100ms").env("STALLSCOPE_DISABLE", "blok").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("blok") && message.contains("block"),
        "{message}"
    );
}
