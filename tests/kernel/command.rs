//! The COMMAND after `--`, and running under sudo.

use std::{fs, os::unix::fs::MetadataExt};

use rustix::process::Signal;
use stallscope_tests::*;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_exit_status_is_the_commands() {
    let status =
        |script: &str| Tracer::spawn(stallscope("trace -- sh -c").arg(script)).exit_status().code();
    assert_eq!([status("exit 7"), status("kill -9 $$")], [Some(7), Some(137)]);
    let mut missing = Tracer::spawn(&mut stallscope("trace -- no-such-program"));
    assert_eq!(missing.exit_status().code(), Some(127));
    assert!(missing.messages().contains("cannot run no-such-program"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn under_sudo_the_command_and_the_output_are_the_invokers() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("out.json");
    let mut command =
        stallscope(&format!("trace --format json --output {} -- sh -c", file.display()));
    command
        .arg("id -u; id -G; echo $USER; grep CapEff /proc/self/status")
        .env("SUDO_UID", "65534")
        .env("SUDO_GID", "65534");
    let mut tracer = Tracer::spawn(&mut command);
    assert!(tracer.exit_status().success());
    assert_eq!(tracer.output(), "65534\n65534\nnobody\nCapEff:\t0000000000000000\n");
    let written = fs::metadata(&file).unwrap();
    assert_eq!((written.uid(), written.gid()), (NOBODY, NOBODY));
    assert_eq!(Report::parse(&fs::read_to_string(file).unwrap()).count("schema"), 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_commands_output_stays_out_of_the_json_and_its_arguments_out_of_the_report() {
    let mut tracer = Tracer::spawn(&mut stallscope("trace --format json -- echo secret"));
    assert_eq!(tracer.wait().count("schema"), 1);
    assert!(!tracer.output().contains("secret") && tracer.messages().contains("secret\n"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_end_of_the_duration_leaves_the_command_running_and_a_signal_reaches_it() {
    let mut tracer =
        Tracer::spawn(&mut stallscope("trace --format json --duration 100ms -- sleep 300"));
    wait_until("it waits for the command", || {
        tracer.messages().contains("waiting for the command")
    });
    assert_eq!(Report::parse(&tracer.output()).count("schema"), 1);
    tracer.process.signal(Signal::TERM);
    assert_eq!(tracer.exit_status().code(), Some(128 + 15));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn signals_that_were_ignored_at_the_start_stay_so_for_both() {
    let program = stallscope("").get_program().to_owned();
    for ignored in ["HUP", "HUP INT QUIT PIPE TERM", "USR1"] {
        let ignoring = |command: &str| shell(format!("trap '' {ignored}; exec {command}"));
        // glibc keeps the signals 32 and 33 for itself.
        let show = "grep -oP 'SigIgn:.{10}\\K.*' /proc/self/status";
        let traced = format!("{} trace --output /dev/null -- {show}", program.display());
        assert_eq!(run(&mut ignoring(&traced)), run(&mut ignoring(show)), "{ignored}");
    }
    let script =
        format!("trap '' INT; exec nohup {} trace -f jsonl -- sleep 300", program.display());
    let mut tracer = Tracer::spawn(&mut shell(script));
    tracer.process.signal(Signal::HUP);
    let seen = tracer.lines().len();
    tracer.wait_for("it goes on", |line| {
        line["type"] == "interval" && tracer.lines().len() > seen + 3
    });
    tracer.process.signal(Signal::INT);
    wait_until("it waits for the command", || {
        tracer.messages().contains("waiting for the command")
    });
    tracer.process.signal(Signal::TERM);
    assert_eq!(tracer.exit_status().code(), Some(128 + 15));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ctrl_c_does_not_reach_a_trace_that_a_script_has_put_in_the_background() {
    let program = stallscope("").get_program().to_owned();
    let terminal = Terminal::run(&format!(
        "trap : INT; {} trace -d 3s -f json | grep duration_s & wait; wait",
        program.display()
    ));
    terminal.wait_for("tracing");
    terminal.press("C-c", "\"duration_s\": 3");
}
