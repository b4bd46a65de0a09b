//! The code that is named, in real Python processes whose costly line is known.

use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use stallscope_tests::*;

fn trace(job: &PythonJob, options: &str) -> Report {
    Tracer::spawn(&mut job.tracer(&format!("--duration 3s {options}"))).wait()
}

/// The costliest line is the one with this comment, and has most of `lost`. Returns its row.
#[track_caller]
fn assert_named(report: &Report, [role, function, state]: [&str; 3], lost: f64) -> Report {
    let rows = report.nonempty_rows("jobs/0/code");
    let top = &rows[0];
    assert_eq!(
        json!([top["role"], top["function"], top["file"], top["line"], top["state"]]),
        json!([role, function, "stacks.py", PythonJob::line(function), state]),
        "{rows:?}"
    );
    let sum: f64 = rows.iter().map(|row| row.number("share")).sum();
    // Handing a batch over takes some of the time too, and more on a busy machine.
    assert!(top.number("share") > 0.7 * lost && sum < lost + 0.05, "{lost} in {rows:?}");
    top.clone()
}

/// Against the idle time that the job's own log gives.
#[track_caller]
fn assert_names(job: &PythonJob, options: &str, expected: [&str; 3]) -> Report {
    let mut tracer = Tracer::spawn(&mut job.tracer(&format!("--duration 3s {options}")));
    let start_ns = monotonic_ns();
    let report = tracer.wait();
    let idle = 1.0 - job.gpus.busy_share(0, start_ns..start_ns + 3_000_000_000);
    assert_named(&report, expected, idle);
    report
}

/// Starting the workers takes an unknown part of the idle time.
#[track_caller]
fn assert_follows_spawned(job: &PythonJob) {
    let naps = trace(job, "").rows_with("jobs/0/code", "function", "nap");
    assert!(naps[0]["state"] == "sleeping" && naps[0].number("share") > 0.2, "{naps:?}");
}

fn notes_with(report: &Report, text: &str) -> usize {
    report.rows("quality/notes").iter().filter(|note| note.0.to_string().contains(text)).count()
}

fn wait_for_reader(tracer: &Tracer, other_than: u32) -> u32 {
    let mut found = None;
    wait_until("a child reads stacks", || {
        found = stack_readers(tracer.process.pid()).into_iter().find(|pid| *pid != other_than);
        found.is_some()
    });
    found.unwrap()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

const DECODING: [&str; 3] = ["loader", "decode", "running"];

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn names_a_forked_workers_line_and_no_bystander_also_from_the_recording() {
    let (job, recordings) = (PythonJob::start("fork decode bystander"), Recordings::default());
    let report =
        assert_names(&job, &format!("--record {}", recordings.path("run").display()), DECODING);
    assert!(report.rows_with("jobs/0/code", "function", "bystander").is_empty(), "{report:?}");
    let line = format!("% in decode, stacks.py:{}, running", PythonJob::line("decode"));
    assert!(report["verdict/evidence"].to_string().contains(&line), "{report:?}");
    assert_eq!(&recordings.json("report run")["jobs/0/code"], report.non_null("jobs/0/code"));
    let late = recordings.json("report run --from +1s");
    assert_named(&late, DECODING, late.number("verdict/gpu_idle"));
    assert!(recordings.text("report run").contains(&line));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tells_storage_from_the_network() {
    let (disk, server) = (SlowDisk::parallel(ms(30)), SlowServer::start(ms(30)));
    assert_names(
        &PythonJob::start(&format!("fork read {}", disk.path())),
        "",
        ["loader", "read", "storage"],
    );
    let job = PythonJob::start(&format!("inline download {}", server.address.port()));
    assert_names(&job, "", ["trainer", "download", "network"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_that_its_gpu_limits_blames_no_more_than_that_idles() {
    let report = trace(&PythonJob::start("fork nothing"), "");
    let sum: f64 = report.rows("jobs/0/code").iter().map(|row| row.number("share")).sum();
    assert!(sum <= report.number("verdict/gpu_idle") + 0.01, "{report:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn says_who_holds_the_lock() {
    assert_names_the_holder(&PythonJob::start("threads contend"));
}

#[track_caller]
fn assert_names_the_holder(job: &PythonJob) {
    let report = trace(job, "");
    // The trainer and the loader both wait for it.
    let waiting = report.rows_with("jobs/0/code", "state", "lock");
    let holder = json!({"function": "hog", "file": "stacks.py", "line": PythonJob::line("hog")});
    let held = waiting.iter().filter(|row| row["holder"] == holder);
    let share: f64 = held.clone().map(|row| row.number("share")).sum();
    assert!(share > 0.7 * report.number("verdict/gpu_idle"), "{}", report["jobs/0"]);
    let is_loader =
        |row: &Report| row["role"] == "loader" && row["line"] == PythonJob::line("contend");
    assert!(held.clone().any(is_loader), "{waiting:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn follows_workers_that_are_spawned_anew_twice_a_second() {
    assert_follows_spawned(&PythonJob::start("epochs nap"));
}

/// The host sees neither this Python's file nor its threads' ids, and has no NVML.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn finds_a_thread_in_a_container_without_a_gpu() {
    let folder = tempfile::TempDir::new().unwrap();
    let inside = format!(
        r#"mount -t tmpfs none {0}; cp /usr/bin/python3 {0}; exec {0}/python3 "$0" "$@""#,
        folder.path().display()
    );
    let python = format!("unshare --pid --fork --mount-proc sh -ec '{inside}'");
    let job = PythonJob::start_with(&python, "threads nap");
    let report = Tracer::start(&format!("--pid {} --duration 3s", job.pid())).wait();
    assert!(report.rows("gpus").is_empty());
    assert_named(&report, ["loader", "nap", "sleeping"], 2.0 / 3.0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn processes_that_are_not_python_get_one_line() {
    let (disk, gpus) = (SlowDisk::parallel(ms(10)), SimulatedGpus::new(json!({"gpus": 1})));
    let job = Running::start(&mut shell(gpus.loader(&disk, "--workers 8")));
    gpus.wait_for_first_step(0);
    let arguments = format!("trace --format json --duration 3s --pid {}", job.pid());
    let report = Tracer::spawn(&mut gpus.tracer(&arguments)).wait();
    assert!(
        report["jobs/0/code"].is_null() && notes_with(&report, "not Python") == 1,
        "{report:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hostile_name_is_cut_short_and_escaped() {
    let (job, recordings) = (PythonJob::start("fork hostile"), Recordings::default());
    let report = trace(&job, &format!("--record {}", recordings.path("run").display()));
    let file = report.text("jobs/0/code/0/file");
    assert!(file.len() < 128 && file.ends_with("\x1b]0;owned\x07\n<b>.py"), "{file:?}");
    let text = recordings.text("report run");
    assert!(text.contains(r"\u{1b}]0;owned\u{7}\n<b>.py") && !text.contains('\x1b'), "{text}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_corrupt_process_costs_only_its_own_stacks() {
    let report = assert_names(&PythonJob::start("fork decode pointer"), "", DECODING);
    assert_eq!(notes_with(&report, "cannot be read"), 1, "{report:?}");

    let disk = SlowDisk::parallel(ms(0));
    disk.hold();
    let job = PythonJob::start(&format!("fork decode {}", disk.path()));
    let report = Tracer::spawn(&mut job.tracer("--duration 5s")).wait();
    disk.set_delay(ms(0));
    assert_eq!(notes_with(&report, "took too long"), 1, "{report:?}");
    assert_named(&report, DECODING, report.number("verdict/gpu_idle"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_reader_is_replaced_when_killed_or_stopped_and_dies_with_the_tracer() {
    let job = PythonJob::start("fork nap");
    let mut tracer = Tracer::spawn(&mut job.tracer(""));
    let mut reader = wait_for_reader(&tracer, 0);
    for mishap in [Signal::KILL, Signal::STOP] {
        signal(reader, mishap);
        reader = wait_for_reader(&tracer, reader);
    }
    // Stopped, it cannot see its input end.
    signal(reader, Signal::STOP);
    tracer.process.signal(Signal::KILL);
    wait_until("the reader has died", || {
        fs::read_to_string(format!("/proc/{reader}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stopped_reader_is_not_traced_and_does_not_hold_the_trace_open() {
    let job = PythonJob::start("fork nap");
    let mut tracer = Tracer::spawn(&mut job.tracer(""));
    let reader = wait_for_reader(&tracer, 0);
    signal(reader, Signal::STOP);
    let _gpus = job.end();
    assert!(tracer.wait().rows_with("processes", "pid", reader).is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn off_reads_nothing() {
    let job = PythonJob::start("fork nap");
    let tracer = Tracer::spawn(
        &mut job.gpus.tracer(&format!("trace -f jsonl --python off --pid {}", job.pid())),
    );
    wait_until("two seconds are traced", || tracer.lines().len() >= 8);
    let line = tracer.lines().remove(7);
    assert!(line["jobs/0/code"].is_null() && stack_readers(tracer.process.pid()).is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_live_view_has_a_panel() {
    let job = PythonJob::start("fork nap");
    let (folder, program) = (job.gpus.folder().display(), stallscope("").get_program().to_owned());
    let terminal = Terminal::run(&format!(
        "NVML_DOUBLE_DIR={folder} LD_LIBRARY_PATH={folder} {} trace --pid {}",
        program.display(),
        job.pid()
    ));
    terminal.wait_for("PYTHON THAT HOLDS THE JOB UP");
    terminal.wait_for(&format!("% in nap, stacks.py:{}, sleeping", PythonJob::line("nap")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test --long`"]
fn every_version() {
    let pythons = env::var("PYTHON_VERSIONS").expect("`cargo xtask test --long` sets it");
    let pythons = Vec::from_iter(pythons.split(':'));
    assert_eq!(pythons.len(), 6);
    for (minor, python) in (9..).zip(pythons) {
        println!("Python 3.{minor}");
        let report = assert_names(&PythonJob::start_with(python, "fork decode"), "", DECODING);
        assert_eq!(notes_with(&report, "only the code of main threads"), usize::from(minor < 11));
        assert_follows_spawned(&PythonJob::start_with(python, "epochs nap"));
        if minor >= 11 {
            assert_names_the_holder(&PythonJob::start_with(python, "threads contend"));
        }
    }
}
