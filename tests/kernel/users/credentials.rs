//! Which processes the agent takes for a user's own.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::chown,
    process::Stdio,
};

use stallscope_tests::*;

const PYTHON: &str = "/usr/bin/python3 -c";
const SET_DUMPABLE: &str =
    "import ctypes, os; dumpable = lambda on: ctypes.CDLL(None).prctl(4, on, 0, 0, 0)";
const WITH_CAPABILITY: &str = "--inh-caps=+net_raw --ambient-caps=+net_raw";

/// Returns once `script` has printed a line. It ends with its input.
fn start(node: &UserAgent, script: &str) -> Running {
    let mut job = Running::start(node.shell(script).stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert!(BufReader::new(job.0.stdout.as_mut().unwrap()).lines().next().is_some(), "{script}");
    job
}

fn go_on(job: &mut Running) {
    writeln!(job.0.stdin.as_mut().unwrap()).unwrap();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_a_process_with_the_callers_own_rights_is_served() {
    let (node, own) = (UserAgent::start(""), setpriv(USER));
    let behind = |prefix: &str| format!("exec {prefix} sh -c 'echo; read line'");
    let python = |code: String| {
        format!("exec {PYTHON} '{SET_DUMPABLE}; {code}; print(flush=True); input()'")
    };
    let with_ids = |uids: [u32; 3], gids: [u32; 3], is_dumpable: u8| {
        python(format!("os.setresgid(*{gids:?}); os.setresuid(*{uids:?}); dumpable({is_dumpable})"))
    };
    let (all, other) = ([USER; 3], OTHER_USER);
    for script in [
        behind(""),
        behind(&setpriv(OTHER_USER)),
        behind(&format!("{own} {WITH_CAPABILITY}")),
        with_ids(all, all, 0),
        with_ids([USER, USER, other], all, 1),
        with_ids([other, USER, USER], all, 1),
        with_ids(all, [USER, other, USER], 1),
        with_ids(all, [USER, USER, other], 1),
    ] {
        let job = start(&node, &script);
        let message = node.refusal(USER, &format!("--pid {} -d 1ms", job.pid()));
        assert!(
            message.contains(&format!("PID {} is not yours", job.pid())),
            "{script}: {message}"
        );
    }
    for script in
        [behind(&own), with_ids(all, all, 1), behind(&format!("{own} unshare --map-root-user"))]
    {
        let job = start(&node, &script);
        node.trace(&format!("--pid {} -d 1ms", job.pid())).wait();
    }
    let (job, program) =
        (start(&node, &behind(&format!("{own} {WITH_CAPABILITY}"))), node.program());
    run(&mut node.shell(format!(
        "{own} {WITH_CAPABILITY} {} trace -d 1ms --pid {}",
        program.display(),
        job.pid()
    )));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pid_means_what_it_does_in_the_callers_namespace_and_nothing_outside_that_is_shown() {
    let (disk, node) = (LoopDevice::in_memory(8), UserAgent::start(""));
    chown(disk.path(), Some(USER), None).unwrap();
    let (own, program) = (setpriv(USER), node.program());
    let mut outside =
        start(&node, &format!("exec {own} sh -c 'echo; read line; {}'", disk.dd(0, 7)));
    fs::write(
        node.path("inside"),
        format!(
            "(until [ -e go ]; do sleep 0.1; done; {}) &\necho $! > pid; exec {} trace -f json --device {} --pid $!",
            disk.dd(0, 30),
            program.display(), disk.name
        ),
    )
    .unwrap();
    let mut tracer = Tracer::spawn(
        &mut node
            .shell(format!("exec unshare --pid --fork --kill-child --mount-proc {own} sh inside")),
    );
    go_on(&mut outside);
    assert!(outside.wait().success());
    fs::write(node.path("go"), "").unwrap();
    let report = tracer.wait();
    assert_eq!(fs::read_to_string(node.path("pid")).unwrap(), "2\n");
    assert_eq!(
        (report.count("total/read/requests"), report.count("other_neighbours/read/requests")),
        (30, 7)
    );
    assert!(report.rows("neighbours").is_empty(), "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_process_is_hidden_from_the_moment_that_it_stops_being_the_callers() {
    let (disk, node) = (LoopDevice::in_memory(16), UserAgent::start(""));
    let mount = Mount::ext4(&disk);
    let folder = mount.0.path().display();
    sh(&format!(
        "cd {folder}; chmod 755 .; cp /bin/dd setuid-dd; chmod 4755 setuid-dd
        for name in public hidden-file; do head -c 1M /dev/zero > $name; done; sync -f ."
    ));
    let read = |program: &str, name| {
        format!("{program} if={folder}/{name} of=/dev/null bs=4k count=40 iflag=direct status=none")
    };
    let undumpable = format!(
        "{PYTHON} '{SET_DUMPABLE}; import mmap; dumpable(0); \
        os.preadv(os.open(\"{folder}/hidden-file\", os.O_DIRECT), [mmap.mmap(-1, 4096)], 0)'"
    );
    for (index, change) in
        [read(&format!("{folder}/setuid-dd"), "hidden-file"), undumpable].iter().enumerate()
    {
        let script = format!("echo; read line; {}; read line; exec {change}", read("dd", "public"));
        fs::write(node.path("script"), script).unwrap();
        let mut job = start(&node, &format!("exec {} sh -e script", setpriv(USER)));
        let mut tracer =
            node.trace(&format!("--pid {} --device {} --record {index}", job.pid(), disk.name));
        go_on(&mut job);
        tracer.wait_for("the first reads are shown", |line| line["total/read/requests"] != 0);
        go_on(&mut job);
        let (report, recorded) = (tracer.wait(), node.recorded(&index.to_string()));
        assert!(job.wait().success());
        assert!(recorded.contains("/public") && !recorded.contains("hidden-file"), "{change}");
        assert_eq!(report.row("processes", "comm", "dd").count("read/requests"), 40);
        assert!(tracer.messages().contains("changed its credentials"), "{}", tracer.messages());
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_has_the_tasks_that_root_starts_for_the_user_and_not_their_starter() {
    let (disk, root, node) = (LoopDevice::in_memory(8), Cgroup::create(), UserAgent::start(""));
    chown(disk.path(), Some(USER), None).unwrap();
    let (cgroup, own) = (root.child("job_90417"), setpriv(USER));
    let enter = format!("echo $$ > {}/cgroup.procs", cgroup.directory.display());
    let task = format!("{own} sh -c 'read line; {}'", disk.dd(0, 30));
    let mut starter =
        start(&node, &format!("{enter}; echo; read line; {}; {task}; true", disk.dd(0, 7)));
    let [theirs, none] =
        ["90417", "90418"].map(|job| node.refusal(USER, &format!("--job {job}")).replace(job, ""));
    assert!(theirs == none && none.contains("you have no process in the job"), "{theirs}{none}");

    assert!(node.refusal(USER, "--job 90417 -- true").contains("you have no process in the job"));

    let _batch = start(&node, &format!("{enter}; exec {own} sh -c 'echo; read line'"));
    let mut tracer = node.trace(&format!("--job 90417 --device {} --record run", disk.name));
    go_on(&mut starter);
    let started = tracer.lines().len();
    wait_until("the task has been the user's for an interval", || {
        tracer.lines().len() > started + 4
    });
    go_on(&mut starter);
    assert!(starter.wait().success());
    let report = tracer.stop();
    assert_eq!(
        (report.count("total/read/requests"), report.count("other_neighbours/read/requests")),
        (30, 7)
    );
    assert!(!node.recorded("run").contains(&format!("\"pid\":{},", starter.pid())));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_that_passes_through_a_setuid_program_is_shown_once_it_is_the_users_again() {
    let (disks, node) = ([(); 2].map(|()| LoopDevice::in_memory(16)), UserAgent::start(""));
    let (mount, disk) = (Mount::ext4(&disks[0]), &disks[1]);
    chown(disk.path(), Some(USER), None).unwrap();
    let folder = mount.0.path().display();
    sh(&format!("cd {folder}; chmod 755 .; cp /usr/bin/setpriv .; chmod 4755 setpriv"));
    let as_root = format!(
        "sleep 1; exec setpriv --reuid={USER} sh -c 'until [ -e go ]; do sleep 0.1; done; {}'",
        disk.dd(0, 30)
    );
    let command =
        format!("trace -f jsonl --device {} -- {folder}/setpriv --reuid=0 sh -c", disk.name);
    let mut tracer = Tracer::spawn(node.client(USER, &command).arg(as_root));
    wait_until("it says so", || tracer.messages().contains("changed its credentials"));
    tracer.wait_for("it is the user's again", |_| {
        let shells = helpers(tracer.process.pid(), "sh");
        shells.iter().any(|pid| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().starts_with("sh\0-c\0until")
        })
    });
    let started = tracer.lines().len();
    wait_until("an interval has passed", || tracer.lines().len() > started + 2);
    fs::write(node.path("go"), "").unwrap();
    assert_eq!(tracer.wait().count("total/read/requests"), 30);
}
