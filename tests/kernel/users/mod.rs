//! Traces by users without privileges, through `serve --user-socket`.

mod credentials;
mod cuda;
mod limits;
mod privacy;
mod raw_client;

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
};

use stallscope_tests::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_user_gets_the_verdict_and_the_recording_that_root_gets() {
    let (disk, node) = (SlowDisk::parallel(ms(10)), UserAgent::start(""));
    let job = Running::start(node.shell(node.loader(USER, &disk, "")).env("RANK", "5"));
    node.gpus.wait_for_first_step(0);
    let options = format!("--pid {} --duration 4s", job.pid());
    let mut root = Tracer::spawn(&mut node.gpus.tracer(&format!("trace --format json {options}")));
    let (mut by_pid, mut by_gpu) =
        (node.trace(&format!("{options} --record run")), node.trace("--gpu 0 -d 4s"));
    let (own, root) = (by_pid.wait(), root.wait());
    for found in [&own, &by_gpu.wait()] {
        assert!(
            found["verdict/cause"] == "storage" && found["jobs/0/ranks/0/rank"] == 5,
            "{found:?}"
        );
        for path in ["verdict/data_stall", "jobs/0/steps/per_s", "total/read/iops"] {
            assert_close(path, found.number(path), root.number(path), 0.15);
        }
        assert_eq!(found["verdict/waits_on/name"], *disk.name);
    }
    assert_eq!(fs::metadata(node.path("run")).unwrap().uid(), USER);
    let report = Report::parse(&run(&mut node.client(USER, "report run --format json")));
    assert_eq!([&report["jobs"], &report["processes"]], [&own["jobs"], &own["processes"]]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_runs_as_the_clients_child_and_is_counted_exactly() {
    let (disk, node) = (LoopDevice::in_memory(8), UserAgent::start(""));
    chown(disk.path(), Some(USER), None).unwrap();
    let script =
        format!("echo $PPID > parent; for turn in $(seq 20); do {}; done; exit 7", disk.dd(0, 25));
    let before = disk.stats();
    let mut tracer = Tracer::spawn(
        node.client(USER, &format!("trace --format json --device {} -- sh -ec", disk.name))
            .arg(script),
    );
    assert_eq!(tracer.exit_status().code(), Some(7), "{}", tracer.messages());
    let report = Report::parse(&tracer.output());
    assert_eq!(report.count("total/read/requests"), (disk.stats() - before).reads);
    assert_eq!(report.rows_with("processes", "comm", "dd").len(), 20);
    assert_eq!(
        fs::read_to_string(node.path("parent")).unwrap().trim(),
        tracer.process.pid().to_string()
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_live_view_shows_all_of_a_users_processes_and_no_others() {
    let (disks, node) = ([(); 2].map(|()| SlowDisk::parallel(ms(5))), UserAgent::start(""));
    let [own, other] = [(USER, 0), (OTHER_USER, 1)].map(|(user, gpu)| {
        let job = Running::start(&mut node.shell(node.loader(
            user,
            &disks[gpu],
            &format!("--gpu {gpu}"),
        )));
        node.gpus.wait_for_first_step(gpu as u32);
        job
    });
    let (socket, program) = (node.path("socket"), node.program());
    let terminal = Terminal::run(&format!(
        "STALLSCOPE_SOCKET={} {} {} trace",
        socket.display(),
        setpriv(USER),
        program.display()
    ));
    terminal.wait_for("your processes");
    terminal.wait_for("data_worker");
    terminal.wait_for("torage");
    terminal.press("q", "status 0");
    terminal.assert_restored();
    let screen = terminal.screen();
    let shows = |job: &Running| {
        screen.split(|c: char| !c.is_ascii_digit()).any(|word| word == job.pid().to_string())
    };
    assert!(shows(&own) && !shows(&other) && !screen.contains(&disks[1].name), "{screen}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_client_samples_python_itself() {
    let node = UserAgent::start("");
    let mut python = node.as_user(USER, "/usr/bin/python3");
    python.arg(node.shared(in_repository("tests/python/stacks.py"))).arg(node.gpus.folder());
    let job = Running::start(python.args(["fork", "decode"]).process_group(0));
    let _workers = ProcessTree(job.pid());
    node.gpus.wait_for_first_step(0);
    let mut tracer = node.trace(&format!("--pid {} --duration 3s", job.pid()));
    wait_until("the client reads stacks", || !stack_readers(tracer.process.pid()).is_empty());
    assert!(node.sessions().into_iter().all(|pid| stack_readers(pid).is_empty()));
    let report = tracer.wait();
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("0".into());
    if yama.trim() == "0" {
        assert_eq!(report["jobs/0/code/0/function"], "decode", "{report:?}");
    } else {
        assert!(tracer.messages().contains("its memory may not be read"), "{}", tracer.messages());
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_an_agent_the_error_says_what_to_ask_for() {
    let mut node = UserAgent::start("");
    for option in ["--cgroup /", "--pod a/b", "--nvml-lib /etc/passwd"] {
        assert!(node.refusal(USER, option).contains("takes sudo"));
    }
    let taken = stallscope("serve --listen 127.0.0.1:0 --user-socket")
        .arg(node.path("socket"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&taken.stderr).contains("another agent listens there"));

    node.agent.tracer.process.signal(rustix::process::Signal::KILL);
    _ = node.agent.tracer.exit_status();
    assert!(node.refusal(USER, "").contains("ask the operator to check"));
    // The next agent takes the dead one's socket over, and removes it at its end.
    let mut serve = stallscope("serve --user-socket");
    serve.arg(node.path("socket"));
    let next = Agent::start(serve);
    node.trace("--duration 200ms").wait();
    next.stop();
    let message = node.refusal(USER, "");
    assert!(
        message.contains("sudo")
            && message.contains("operator to run `stallscope serve --user-socket`"),
        "{message}"
    );
}
