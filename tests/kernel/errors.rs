//! Each refusal names its cause and its fix.

use std::{fs, process::Command};

use stallscope_tests::*;
use tempfile::{NamedTempFile, TempDir};

#[track_caller]
fn assert_refused(command: &mut Command, status: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(
        parts.iter().all(|part| message.contains(part)) && output.stdout.is_empty(),
        "{message}"
    );
}

/// The tracer, started by `prefix`.
fn behind(prefix: &str) -> Command {
    shell(format!("{prefix} {} trace --duration 100ms", stallscope("").get_program().display()))
}

/// The tracer, in a private mount namespace that `mounts` has changed.
fn with_mounts(mounts: &str) -> Command {
    behind(&format!("unshare --mount sh -ec '{mounts}; exec \"$@\"' -"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_privileges() {
    assert_refused(
        &mut behind("setpriv --bounding-set=-all --inh-caps=-all"),
        1,
        &["no privileges", "sudo"],
    );
    assert_refused(
        &mut behind("setpriv --bounding-set=-all,+bpf --inh-caps=-all"),
        1,
        &["lacks CAP_PERFMON"],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_capabilities_are_enough() {
    assert!(
        run(&mut behind("setpriv --bounding-set=-all,+bpf,+perfmon --inh-caps=-all"))
            .contains("Traced all processes")
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn in_a_pid_namespace() {
    assert_refused(
        &mut behind("unshare --pid --fork --mount-proc"),
        1,
        &["PID namespace", "--pid=host"],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_btf() {
    assert_refused(
        &mut with_mounts("mount -t tmpfs none /sys/kernel/btf"),
        1,
        &["no BTF", "CONFIG_DEBUG_INFO_BTF"],
    );
}

/// The tracer, on a kernel whose BTF lacks this name.
fn without_in_btf(name: &str) -> (Command, NamedTempFile) {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let entry = format!("\0{name}\0");
    let at = btf.windows(entry.len()).position(|window| window == entry.as_bytes()).unwrap();
    btf[at + 1] = b'X';
    let altered = NamedTempFile::new().unwrap();
    fs::write(&altered, btf).unwrap();
    let mounts = format!("mount --bind {} /sys/kernel/btf/vmlinux", altered.path().display());
    (with_mounts(&mounts), altered)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_a_kernel_feature_that_every_source_needs() {
    for (name, missing) in [
        ("btf_trace_sched_process_fork", "tracepoint sched_process_fork"),
        ("real_parent", "field task_struct.real_parent"),
    ] {
        assert_refused(&mut without_in_btf(name).0, 1, &[missing, "5.15"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_a_kernel_feature_of_one_source_the_rest_run() {
    for (name, missing) in [
        ("btf_trace_block_rq_issue", "tracepoint block_rq_issue"),
        ("diskseq", "field gendisk.diskseq"),
    ] {
        let text = run(&mut without_in_btf(name).0);
        let parts = ["Traced all processes", "block source is off", missing, "5.15"];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn in_lockdown() {
    let mounts = "mount -t tmpfs none /sys/kernel/security; echo none integrity [confidentiality] > /sys/kernel/security/lockdown";
    assert_refused(
        &mut with_mounts(&format!("set -f; {mounts}")),
        1,
        &["lockdown", "lockdown=integrity"],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn for_what_does_not_exist_and_an_earlier_result_is_kept() {
    let folder = TempDir::new().unwrap();
    let earlier = folder.path().join("earlier.txt");
    fs::write(&earlier, "kept").unwrap();
    let gpus = SimulatedGpus::new(serde_json::json!({"gpus": 2}));
    for (selector, parts) in [
        ("--pid 4194304", ["no such process", "4194304"]),
        ("--pid 2", ["kernel thread", "--pid"]),
        ("--device nvme99n1", ["no such block device", "lsblk"]),
        ("--cgroup /etc", ["not a cgroup", "/sys/fs/cgroup"]),
        ("--gpu 2", ["no such GPU", "0 to 1"]),
        ("--gpu 0 --nvml-lib /no/such.so", ["--gpu needs", "/no/such.so"]),
    ] {
        assert_refused(
            &mut gpus.tracer(&format!("trace --output {} {selector}", earlier.display())),
            1,
            &parts,
        );
    }
    assert_refused(
        &mut stallscope("trace --output /no/such/file"),
        1,
        &["cannot write --output /no/such/file"],
    );
    assert_refused(
        &mut stallscope(&format!("trace --output {} -- no-such-program", earlier.display())),
        127,
        &["cannot run"],
    );
    assert_eq!(fs::read_to_string(&earlier).unwrap(), "kept");
    run(&mut stallscope(&format!("trace --output {} -- true", earlier.display())));
    // On a busy node a second passes, and its line comes before the summary.
    let replaced = fs::read_to_string(earlier).unwrap();
    assert!(replaced.contains("No verdict") && !replaced.starts_with("kept"), "{replaced}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wrong_usage_exits_with_2() {
    for (arguments, part) in [
        ("--duration 5", "unit"),
        ("--interval 1ms", "from 20ms"),
        ("--pid 0", "--pid"),
        ("--format tui", "needs a terminal"),
        ("python", "unexpected"),
    ] {
        assert_refused(&mut stallscope(&format!("trace {arguments}")), 2, &[part]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_is_an_error() {
    assert_refused(
        &mut stallscope("trace --duration 100ms --output /dev/full"),
        1,
        &["cannot write the results", "No space"],
    );
}
