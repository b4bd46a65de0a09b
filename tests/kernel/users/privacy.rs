//! Nothing of another user's job reaches a client. Root's trace shows that there was something to find.

use std::{collections::BTreeSet, fs, os::unix::fs::chown};

use stallscope_tests::*;

/// Another user's process, with the word "marker" wherever a name can go. The fields drop in this order.
struct Tenant {
    process: Running,
    server: SlowServer,
    cgroups: Vec<Cgroup>,
    _mount: Mount,
}

impl Tenant {
    fn start(node: &UserAgent, disk: &Disk, socket: &str) -> Self {
        let (mount, server, root) = (Mount::ext4(disk), SlowServer::start(ms(1)), Cgroup::create());
        let mut cgroups = root.descendants("marker-cgroup");
        cgroups.push(root);
        let (folder, script) =
            (mount.0.path().display(), node.shared(in_repository("tests/python/tenant.py")));
        sh(&format!("cd {folder}; chmod 755 .; head -c 1M /dev/zero > marker-file; sync -f ."));
        fs::create_dir(node.path("marker-mount")).unwrap();
        let run = format!(
            "exec unshare --mount sh -ec 'mount --bind {folder} marker-mount; umount {folder}
            exec {} /usr/bin/python3 {} marker-mount/marker-file {} {socket}'",
            setpriv(OTHER_USER),
            script.display(),
            server.address.port()
        );
        let variables = [("MASTER_ADDR", "marker-host"), ("MASTER_PORT", "1"), ("RANK", "0")];
        let process = Running::start(node.around(cgroups[0].shell(&run)).envs(variables));
        let name = format!("/proc/{}/comm", process.pid());
        wait_until("it has started", || fs::read_to_string(&name).unwrap().starts_with("marker"));
        Self { process, server, cgroups, _mount: mount }
    }

    /// The kinds of its secrets that a recording holds.
    fn secrets_in(&self, recorded: &str) -> BTreeSet<&'static str> {
        let pid = u64::from(self.process.pid());
        let numbers = recorded
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|word| word.parse::<u64>().ok());
        // A process's id in a recording has its PID in the lowest 22 bits.
        let has_id =
            numbers.into_iter().any(|number| number >> 40 != 0 && number % (1 << 22) == pid);
        let has_tid = recorded.lines().map(Report::parse).any(|line| {
            let columns = ["/threads/tid", "/stretches/tid", "/stretches/waker_tid"];
            columns
                .iter()
                .filter_map(|path| line.0.pointer(path)?.as_array())
                .flatten()
                .any(|tid| *tid == pid)
        });
        let words = [
            "marker-name",
            "marker-file",
            "marker-mount",
            "marker-cgroup",
            "marker-host",
            "marker_function",
        ];
        let others = [
            ("pid", has_id || recorded.contains(&format!("\"pid\":{pid},"))),
            ("tid", has_tid),
            ("peer", recorded.contains(&self.server.address.to_string())),
        ];
        let all = words.map(|word| (word, recorded.contains(word))).into_iter().chain(others);
        all.filter_map(|(kind, is_found)| is_found.then_some(kind)).collect()
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_on_the_same_disk_and_gpu_is_only_a_share_of_the_load() {
    let (disk, node) = (LoopDevice::in_memory(16), UserAgent::start("--user-cuda"));
    let tenant = Tenant::start(&node, &disk, "");
    let job = Running::start(&mut node.shell(node.loader(USER, &disk, "")));
    node.gpus.wait_for_first_step(0);
    let mut root =
        Tracer::spawn(node.gpus.tracer("trace -f json -d 3s --record").arg(node.path("root")));
    let selectors = [format!("--pid {}", job.pid()), "--gpu 0".into(), String::new()];
    for (index, selector) in selectors.iter().enumerate() {
        let mut tracer = node.trace(&format!("{selector} -d 2s --record {index}"));
        let (report, all) = (tracer.wait(), node.recorded(&index.to_string()));
        assert_eq!(tenant.secrets_in(&all), BTreeSet::new(), "{selector}");
        assert!(!(tracer.output() + &tracer.messages()).contains("marker"));
        let theirs = report.count("other_neighbours/read/requests");
        assert!(theirs > 50 && report["gpus/0/shared"] == true, "{report:?}");
        assert_eq!(
            report.device(&disk.name).count("read/requests"),
            theirs + report.count("total/read/requests")
        );
        assert_eq!(report["gpus/0/pids"], serde_json::json!([job.pid()]));
    }
    root.wait();
    assert_eq!(
        tenant.secrets_in(&node.recorded("root")).len(),
        9,
        "{:?}",
        tenant.secrets_in(&node.recorded("root"))
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_users_reader_daemon_is_an_anonymous_link_and_the_stall_is_still_found() {
    const TRAINER: &str = "
import os, socket, time
folder, daemon = os.environ['NVML_DOUBLE_DIR'], socket.socket(socket.AF_UNIX)
daemon.connect('daemon')
open(f'{folder}/context-0-{os.getpid()}', 'w').write(str(30 << 30))
log = open(f'{folder}/busy-0', 'w')
while daemon.send(b'x') and daemon.recv(1):
    print(time.monotonic_ns(), time.monotonic_ns() + 20_000_000, file=log, flush=True)
    time.sleep(0.02)
";
    let (disk, node) = (LoopDevice::in_memory(16), UserAgent::start(""));
    let tenant = Tenant::start(&node, &disk, "daemon");
    tenant.cgroups[0].limit_reads_per_second(&disk, 20);
    wait_until("the daemon listens", || node.path("daemon").exists());
    chown(node.path("daemon"), Some(USER), None).unwrap();
    let job = Running::start(node.as_user(USER, "/usr/bin/python3").args(["-c", TRAINER]));
    node.gpus.wait_for_first_step(0);
    let options = format!("--pid {} -d 5s", job.pid());
    let mut root = Tracer::spawn(
        node.gpus.tracer(&format!("trace -f json {options} --record")).arg(node.path("root")),
    );
    let (own, root) = (node.trace(&format!("{options} --record run")).wait(), root.wait());
    assert_eq!(tenant.secrets_in(&node.recorded("run")), BTreeSet::new());
    assert!(
        tenant
            .secrets_in(&node.recorded("root"))
            .is_superset(&["marker-name", "pid", "tid", "peer"].into())
    );
    assert_eq!(own["verdict/cause"], "storage", "{own:?}");
    assert_close(
        "the stall",
        own.number("verdict/data_stall"),
        root.number("verdict/data_stall"),
        0.15,
    );
    let link = &own.rows("verdict/chain/links")[1];
    assert!(link["pid"].is_null() && link["comm"] == "a process that is not yours", "{link:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_gpu_is_shown_no_longer_once_it_has_passed_to_another_user() {
    let (disk, node) = (SlowDisk::parallel(ms(1)), UserAgent::start(""));
    let mut tracer = node.trace("--record run");
    let job = Running::start(&mut node.shell(node.loader(USER, &disk, "")));
    tracer.wait_for("the GPU is shown", |line| {
        line.0.pointer("/gpus/0/utilization").is_some_and(|share| share.is_number())
    });
    drop(job);
    fs::remove_file(node.gpus.folder().join("busy-0")).unwrap();
    let _next = Running::start(&mut node.shell(node.loader(OTHER_USER, &disk, "")));
    node.gpus.wait_for_first_step(0);
    let passed = tracer.lines().len() + 4;
    wait_until("the next job has run for a while", || tracer.lines().len() > passed + 8);
    tracer.stop();
    let lines = Vec::from_iter(node.recorded("run").lines().map(Report::parse));
    let closings = Vec::from_iter(lines.iter().filter(|line| line["type"] == "interval"));
    let last_sample = lines.iter().rfind(|line| line["type"] == "gpu_samples").unwrap();
    assert!(last_sample.count("end_ns") <= closings[passed].count("end_ns"));
}
