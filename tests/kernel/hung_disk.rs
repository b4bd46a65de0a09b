//! The disk of a file that the user names, or that a traced process has loaded, hangs or fills.

use std::fs;

use rustix::process::Signal;
use stallscope_tests::*;

/// The fields drop in this order.
struct Folder {
    mount: Mount,
    _disk: LoopDevice,
}

impl Folder {
    fn new() -> Self {
        let disk = LoopDevice::in_memory(16);
        Self { mount: Mount::ext4(&disk), _disk: disk }
    }

    fn path(&self, name: &str) -> String {
        self.mount.0.path().join(name).display().to_string()
    }
}

fn says_so(tracer: &Tracer) {
    wait_until("it says so", || tracer.messages().contains("does not answer"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_trace_goes_on_and_ends_when_told_whenever_its_recording_hangs() {
    for hangs_before in [true, false] {
        let (folder, disk) = (Folder::new(), LoopDevice::in_memory(8));
        hangs_before.then(|| folder.mount.set_frozen(true));
        let mut tracer = Tracer::start(&format!("--format jsonl --record {}", folder.path("run")));
        (!hangs_before).then(|| folder.mount.set_frozen(true));
        says_so(&tracer);
        sh(&disk.dd(0, 50));
        let is_read = |line: &Report| !line.rows_with("devices", "name", &*disk.name).is_empty();
        tracer.wait_for("the reads are shown", is_read);
        tracer.process.signal(Signal::INT);
        assert_eq!(tracer.exit_status().code(), Some(1));
        assert!(tracer.messages().contains("is cut short"), "{}", tracer.messages());
        assert_eq!(tracer.lines().pop().unwrap().device(&disk.name).count("read/requests"), 50);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_recording_is_whole_if_its_disk_comes_back() {
    let folder = Folder::new();
    let mut tracer = Tracer::start(&format!("--record {}", folder.path("run")));
    folder.mount.set_frozen(true);
    says_so(&tracer);
    folder.mount.set_frozen(false);
    let live = tracer.stop();
    assert_eq!(Recordings::default().json(&format!("report {}", folder.path("run"))).0, live.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_live_view_quits_and_a_summary_that_cannot_be_written_is_printed() {
    let folder = Folder::new();
    let (program, run) = (stallscope("").get_program().to_owned(), folder.path("run"));
    let terminal = Terminal::run(&format!("{} trace --record {run}", program.display()));
    terminal.wait_for("stallscope");
    folder.mount.set_frozen(true);
    terminal.wait_for("--record");
    terminal.press("q", "status 1");
    assert!(terminal.screen().contains("Traced "), "{}", terminal.screen());

    let mut tracer = Tracer::start(&format!("--duration 500ms --output {}", folder.path("out")));
    assert_eq!(tracer.exit_status().code(), Some(1));
    assert!(tracer.messages().contains("Traced "), "{}", tracer.messages());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_agent_serves_says_so_and_ends_whenever_its_directory_hangs() {
    for hangs_before in [true, false] {
        let (folder, disk) = (Folder::new(), LoopDevice::in_memory(8));
        hangs_before.then(|| folder.mount.set_frozen(true));
        let serve = format!("serve --interval 250ms --record-dir {}", folder.path("box"));
        let mut agent = Agent::start(stallscope(&serve));
        (!hangs_before).then(|| folder.mount.set_frozen(true));
        says_so(&agent.tracer);
        agent.wait_for("recording_blocked_seconds", &[], |seconds| seconds >= 3.0);
        let (status, text) = get(agent.port, "/healthz").unwrap();
        assert!(status == 200 && text.contains("has not answered"), "{text}");
        sh(&disk.dd(0, 50));
        agent.wait_for("ios_total", &[&format!("\"{}\"", disk.name)], |ios| ios == 50.0);
        agent.tracer.process.signal(Signal::TERM);
        assert_eq!(agent.tracer.exit_status().code(), Some(1));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_on_storage_that_hangs_does_not_hold_up_the_trace() {
    let filesystem = SlowFs::mount(ms(0));
    filesystem.set_metadata_delay(ms(3_600_000));
    let mut tracer =
        Tracer::start(&format!("--format jsonl -- {}", filesystem.file("7").display()));
    tracer.wait_for("the trace runs", |line| line["type"] == "interval");
    assert!(tracer.messages().contains("slow to start"), "{}", tracer.messages());
    tracer.process.signal(Signal::TERM);
    assert_eq!(tracer.exit_status().code(), Some(128 + 15));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_library_on_storage_that_hangs_does_not_hold_up_the_exit() {
    let (mirror, gpus) =
        (SlowMirror::of(CUDA_DOUBLES.as_ref()), SimulatedGpus::new(serde_json::json!({"gpus": 1})));
    let job = Running::start(gpus.cuda_job("").env("LD_LIBRARY_PATH", mirror.path()));
    gpus.wait_for_first_step(0);
    let options = format!("trace --format jsonl --pid {}", job.pid());
    let mut probing = Tracer::spawn(&mut gpus.tracer(&options));
    crate::cuda::wait_until_probed(&probing);
    mirror.set_delay(ms(3_600_000));
    let late = Tracer::spawn(&mut gpus.tracer(&options));
    let library = mirror.path().join("libcuda.so.1");
    let without_nvml = Tracer::spawn(stallscope(&options).arg("--nvml-lib").arg(library));
    for mut tracer in [late, without_nvml] {
        tracer.wait_for("its helper is stuck", |_| {
            !helpers(tracer.process.pid(), "stallscope-file").is_empty()
        });
        let stuck = tracer.lines().len();
        wait_until("the trace goes on", || tracer.lines().len() > stuck + 2);
        tracer.stop();
    }
    probing.stop();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_commands_log_on_a_disk_that_hangs_does_not_hold_up_the_exit() {
    let (folder, program) = (Folder::new(), stallscope("").get_program().to_owned());
    folder.mount.set_frozen(true);
    let (pid, script) = (tempfile::NamedTempFile::new().unwrap(), r#"'echo $$ > "$0"; exec "$@"'"#);
    let terminal = Terminal::run(&format!(
        "cd {}; sh -c {script} {} {} trace --format tui -- true",
        folder.path(""),
        pid.path().display(),
        program.display()
    ));
    terminal.wait_for("quit");
    sh(&format!("kill -TERM $(cat {})", pid.path().display()));
    terminal.wait_for("status 143");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn on_a_disk_that_is_smaller_than_its_cap_the_flight_recorder_drops_its_oldest() {
    let (folder, load) = (Folder::new(), LoopDevice::in_memory(8));
    let (filler, directory) = (folder.path("filler"), folder.path("box"));
    _ = shell(format!("mkdir {directory}; dd if=/dev/zero of={filler} bs=1k")).output();
    sh(&format!("sync {filler}; truncate -s -128K {filler}; sync {filler}"));
    let options = "--thread --numjobs=64 --rate_iops=50 --time_based --runtime=120";
    let _load = Running::start(&mut Fio::new(&load, options).command());
    let agent =
        Agent::start(stallscope(&format!("serve --interval 100ms --record-dir {directory}")));
    let files = || {
        let paths = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeSet::from_iter(paths.filter(|path| path.extension().is_some()))
    };
    wait_until("the first file is begun", || !files().is_empty());
    for _ in 0..3 {
        let oldest = files().pop_first().unwrap();
        wait_until("the oldest file goes", || !oldest.exists() && !files().is_empty());
    }
    assert!(!agent.tracer.messages().contains("cannot record"), "{}", agent.tracer.messages());
    agent.stop();
    let report = Recordings::default().json(&format!("report {directory}"));
    assert!(report.device(&load.name).count("read/requests") > 1000, "{report:?}");
}
