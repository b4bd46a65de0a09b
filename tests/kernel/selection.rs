//! Which processes and devices a trace is about.

use std::{io::Write, process::Stdio};

use stallscope_tests::*;

/// A shell that waits at each `read` until it is told to go on.
fn paused(mut command: std::process::Command) -> Running {
    Running::start(command.stdin(Stdio::piped()))
}

fn resume(shell: &mut Running) {
    writeln!(shell.0.stdin.as_ref().unwrap()).unwrap();
}

fn requests(report: &Report, list: &str) -> Vec<u64> {
    let mut counts: Vec<u64> =
        report.rows_with(list, "comm", "dd").iter().map(|row| row.count("read/requests")).collect();
    counts.sort();
    counts
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn pid_takes_present_future_and_orphaned_descendants_and_ends_with_the_last() {
    let disk = LoopDevice::in_memory(8);
    let [present, future, orphan] = [1, 2, 3].map(|count| disk.dd(0, count));
    let mut root = paused(shell(format!(
        "exec 3<&0; (read x <&3; exec {present}) & wait; {future}; (sleep 0.5; {orphan}) &"
    )));
    wait_until("the child exists", || {
        !run(&mut shell(format!("pgrep -P {} || true", root.pid()))).is_empty()
    });
    let mut tracer = Tracer::start(&format!("--pid {} --device {}", root.pid(), disk.path()));
    run(&mut shell(disk.dd(0, 9)));
    resume(&mut root);
    let report = tracer.wait();
    assert_eq!(
        (requests(&report, "processes"), requests(&report, "neighbours")),
        (vec![1, 2, 3], vec![9])
    );
    assert_eq!(report.device(&disk.name).count("read/requests"), 15);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cgroup_takes_those_in_it_below_it_and_joining_it() {
    let disk = LoopDevice::in_memory(8);
    let outer = Cgroup::create();
    let (first, second) = (outer.child("first"), outer.child("second"));
    for spelling in [outer.directory.to_str().unwrap(), &outer.path] {
        let mut resident = paused(first.shell(&format!("read x; {}", disk.dd(0, 1))));
        wait_until("it has joined", || {
            !std::fs::read(first.directory.join("cgroup.procs")).unwrap().is_empty()
        });
        let mut tracer = Tracer::start(&format!("--cgroup {spelling} --device {}", disk.name));
        run(&mut second.shell(&format!("exec {}", disk.dd(0, 2))));
        run(&mut shell(disk.dd(0, 9)));
        resume(&mut resident);
        let report = tracer.wait();
        assert_eq!(
            (requests(&report, "processes"), requests(&report, "neighbours")),
            (vec![1, 2], vec![9])
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_device_narrows_the_figures_and_only_devices_in_use_are_listed() {
    let [used, other, foreign] = [(); 3].map(|()| LoopDevice::in_memory(8));
    let script = format!("{}; {}", used.dd(0, 5), other.dd(0, 7));
    let narrowed = Tracer::around(&format!("--device {}", used.name), &script);
    assert_eq!((requests(&narrowed, "processes"), narrowed.rows("devices").len()), (vec![5], 1));

    let mut job = paused(shell(format!("read x; {script}")));
    let mut tracer = Tracer::start(&format!("--pid {}", job.pid()));
    run(&mut shell(foreign.dd(0, 9)));
    resume(&mut job);
    let report = tracer.wait();
    assert_eq!(
        [&used, &other, &foreign]
            .map(|disk| report.rows_with("devices", "name", disk.name.as_str()).len()),
        [1, 1, 0]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_no_selector_everything_is_traced() {
    let disk = LoopDevice::in_memory(8);
    let mut tracer = Tracer::start("");
    let mut reader = Running::start(&mut shell(format!("exec {}", disk.dd(0, 5))));
    assert!(reader.wait().success());
    let report = tracer.stop();
    assert_eq!(report.device(&disk.name).count("read/requests"), 5);
    assert_eq!(report.row("processes", "pid", reader.pid())["exited"], true);
    assert!(report.rows("neighbours").is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn past_the_limit_exited_processes_are_aggregated_in_one_row() {
    let disk = LoopDevice::in_memory(8);
    let report = Tracer::around(
        &format!("--device {}", disk.name),
        &format!("for i in $(seq 5500); do {}; done; sleep 0.6", disk.dd(0, 1)),
    );
    let (listed, aggregated) =
        (report.rows("processes").len() as u64, report.count("other_processes/count"));
    assert_eq!(
        (listed + aggregated, report.count("other_processes/read/requests")),
        (5500, aggregated)
    );
    assert_eq!(report.count("total/read/requests"), 5500);
}
