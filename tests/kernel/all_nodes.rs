//! `trace --all-nodes`, with stand-ins for Slurm's commands. `tests/clusters` has the real ones.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;
use stallscope_tests::*;

/// Each node is this one under another name, but for those whose names say otherwise.
const STAND_INS: [(&str, &str); 3] = [
    ("squeue", r#"[ -z "$SQUEUE_STATES" ] && cat "$HERE/queue""#),
    ("scontrol", r#"echo "$3" | tr , '\n'"#),
    (
        "srun",
        r#"case $STALLSCOPE_HOST in
          down) echo 'srun: error: Unable to create step' >&2; echo 'srun: error: Exited' >&2; exit 1 ;;
          hung) trap '' INT; exec sleep 600 ;;
        esac
        while [ "$1" != /bin/sh ]; do shift; done; exec "$@""#,
    ),
];

fn command(folder: &Recordings, queue: &str, options: &str) -> Command {
    for (name, script) in STAND_INS {
        fs::write(folder.path(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(folder.path("queue"), queue).unwrap();
    let mut command = folder.command(&format!("trace --job 7_1 --all-nodes {options}"));
    let here = folder.path("");
    command
        .env("PATH", format!("{}:/usr/bin:/bin", here.display()))
        .env("HERE", here)
        .env("SQUEUE_STATES", "PD");
    command
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_node_that_fails_or_hangs_is_named_and_the_others_are_reported() {
    let (folder, disk, root) = (Recordings::default(), LoopDevice::in_memory(8), Cgroup::create());
    let cgroup = root.child("job_4711");
    let _job = Running::start(&mut cgroup.shell("exec sleep 600"));
    let mut tracer =
        Tracer::spawn(&mut command(&folder, "4711 RUNNING a,b", "-d 1h -f json --record both"));
    run(&mut cgroup.shell(&disk.dd(0, 50)));
    let report = tracer.stop();
    let reads = Vec::from_iter(
        report
            .rows_with("devices", "name", &*disk.name)
            .iter()
            .map(|row| row.count("read/requests")),
    );
    assert_eq!((report.rows("hosts").len(), reads), (2, vec![50, 50]));
    assert_eq!(folder.json("report both").0, report.0);

    let mut trace = command(&folder, "4711 RUNNING a,down,hung", "-d 200ms -f json --record some");
    let mut tracer = Running::start(
        trace.args(["--output", "report"]).stderr(fs::File::create(folder.path("log")).unwrap()),
    );
    let is_whole = || folder.outcome("report some/a.jsonl.zst").1.contains("Traced job 4711");
    wait_until("the first node has an interval", is_whole);
    tracer.signal(Signal::INT);
    assert_eq!(tracer.wait().code(), Some(1));
    let report = Report::parse(&fs::read_to_string(folder.path("report")).unwrap());
    for text in
        [report["quality/notes"].to_string(), fs::read_to_string(folder.path("log")).unwrap()]
    {
        assert!(
            text.contains(
                "down is left out, since its trace failed: srun: error: Unable to create step"
            ),
            "{text}"
        );
        assert!(text.contains("hung is left out, since its trace did not start in time"), "{text}");
    }
    assert!(
        report["hosts/0/name"] == "a" && fs::read_dir(folder.path("some")).unwrap().count() == 1
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_refusal_comes_before_any_node_is_traced() {
    let folder = Recordings::default();
    for (queue, options, status, reason) in [
        ("4711 PENDING", "-d 1s", 1, "not running: Slurm says PENDING"),
        ("", "-d 1s", 1, "not running"),
        ("1 RUNNING a\n2 RUNNING b", "-d 1s", 1, "several jobs"),
        ("4711 RUNNING a", "-d 1s --record .", 1, "is not empty"),
        ("4711 RUNNING a", "-d 1s --record queue", 1, "takes a folder"),
        ("4711 RUNNING a", "", 2, "--duration"),
        ("4711 RUNNING a", "-d 1s --pid 1", 2, "cannot be used with"),
        ("4711 RUNNING a", "-d 1s --format jsonl", 2, "one report"),
        ("4711 RUNNING down", "-d 1s", 1, "no node of the job"),
    ] {
        let output = command(&folder, queue, options).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && message.contains(reason),
            "{options}: {message}"
        );
    }
    let output = command(&folder, "", "-d 1s").env("PATH", "/nowhere").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs Slurm's squeue"));
}
