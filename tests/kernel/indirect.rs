//! The verdict on waits that reach the trainer through something else, against reruns.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use stallscope_tests::*;
use tempfile::TempDir;

/// The benchmark's target for the largest error.
const TOLERANCE: f64 = 0.08;

fn python(script: &str) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.arg(format!("{}/python/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// A job of `python/indirect.py`, with its slow mount or server.
struct Trial {
    job: Running,
    server: Option<Running>,
    gpus: SimulatedGpus,
    filesystem: SlowFs,
    folder: TempDir,
    place: String,
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.filesystem.set_delay(ms(0));
        _ = kill_process_group(Pid::from_raw(self.job.pid() as i32).unwrap(), Signal::KILL);
    }
}

impl Trial {
    fn start(name: &str, server: Option<&str>) -> Self {
        let (filesystem, folder) = (SlowFs::mount(ms(12)), TempDir::new().unwrap());
        let mut place = filesystem.path().display().to_string();
        let server = server.map(|kind| {
            let mut command = python("servers.py");
            command.arg(kind).arg(folder.path().join("fast")).arg(&place).stdout(Stdio::piped());
            let mut server = Running::start(&mut command);
            let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
            place = lines.next().unwrap().unwrap();
            server
        });
        let gpus = SimulatedGpus::new(json!({"gpus": 2}));
        let mut command = python("indirect.py");
        let job = Running::start(command.arg(name).arg(gpus.folder()).arg(&place).process_group(0));
        gpus.wait_for_first_step(0);
        Self { job, server, gpus, filesystem, folder, place }
    }

    fn recording(&self) -> String {
        self.folder.path().join("trace.jsonl.zst").display().to_string()
    }

    fn busy_share_while<T>(&self, wait: impl FnOnce() -> T) -> (T, f64) {
        let (from_ns, result) = (monotonic_ns(), wait());
        (result, self.gpus.busy_share(0, from_ns..monotonic_ns()))
    }

    fn trace_with(&self, tracer: impl Fn(&str) -> Command, options: &str) -> (Report, f64) {
        let (pid, recording) = (self.job.pid(), self.recording());
        let arguments =
            format!("trace --format json --pid {pid} -d 5s --overwrite --record {recording}");
        let mut tracer = Tracer::spawn(&mut tracer(&format!("{arguments} {options}")));
        let ((), busy) = self.busy_share_while(|| thread::sleep(ms(5000)));
        (tracer.wait(), busy)
    }

    /// With the GPU's true utilization meanwhile.
    fn trace(&self, options: &str) -> (Report, f64) {
        self.trace_with(|arguments| self.gpus.tracer(arguments), options)
    }

    /// What the job saves as its delay is taken away.
    fn true_stall(&self, busy: f64) -> f64 {
        self.filesystem.set_delay(ms(0));
        fs::write(self.folder.path().join("fast"), "").unwrap();
        thread::sleep(ms(700));
        1.0 - busy / self.busy_share_while(|| thread::sleep(ms(1500))).1
    }

    #[track_caller]
    fn assert_predicted(&self, (report, busy): (Report, f64), cause: &str) -> Report {
        let (truth, sentence) = (self.true_stall(busy), report.text("verdict/sentence"));
        assert_eq!(report.text("verdict/cause"), cause, "{sentence}");
        let stall = report["verdict/data_stall"].as_f64().unwrap();
        assert!((stall - truth).abs() <= TOLERANCE, "the truth is {truth}: {sentence}");
        assert_eq!(self.check(), Some(CHECK_EXCEEDED));
        report
    }

    #[track_caller]
    fn assert_verdict(&self, cause: &str, access: &str) -> Report {
        let report = self.assert_predicted(self.trace(""), cause);
        assert_eq!(report.text("verdict/waits_on/access"), access);
        if cause == "network" || self.server.is_none() {
            assert_eq!(report.text("verdict/waits_on/name"), self.place);
        }
        report
    }

    fn check(&self) -> Option<i32> {
        let mut check = stallscope(&format!("check --max-stall 5% {}", self.recording()));
        check.output().unwrap().status.code()
    }
}

const CHECK_EXCEEDED: i32 = 3;
const CHECK_UNANSWERED: i32 = 1;

fn chain(report: &Report) -> Vec<&str> {
    let links = report["verdict/chain/links"].as_array().unwrap();
    links.iter().map(|link| link["role"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn readers_behind_one_lock() {
    let report = Trial::start("lock", None).assert_verdict("storage", "read");
    assert_eq!(chain(&report), ["trainer", "thread"]);
    assert_eq!(report["verdict/chain/lock"], true);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reader_daemon_outside_the_selection_is_named() {
    let trial = Trial::start("daemon", Some("daemon"));
    let report = trial.assert_verdict("storage", "read");
    assert_eq!(chain(&report), ["trainer", "process"]);
    assert_eq!(report["verdict/chain/links/1/pid"], trial.server.as_ref().unwrap().pid());
    assert_eq!(report.text("verdict/waits_on/name"), trial.filesystem.path().to_str().unwrap());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_upload_is_a_checkpoint() {
    let report = Trial::start("upload", Some("http")).assert_verdict("network", "write");
    assert_eq!(report.text("jobs/0/advice/0/id"), "async_checkpoints");
    assert!(report["peers/0/write/blocked_s"].as_f64() > Some(1.5));
    // Each upload is 32 MiB and a header.
    let uploads = report.count("peers/0/sent/requests");
    assert_close("uploaded", report.number("peers/0/sent/bytes"), (uploads << 25) as f64, 0.01);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_checkpoint_by_sendfile() {
    Trial::start("sendfile", None).assert_verdict("storage", "write");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_checkpoint_by_msync() {
    Trial::start("msync", None).assert_verdict("storage", "write");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn retries_on_a_throttled_store() {
    Trial::start("retries", Some("http")).assert_verdict("network", "read");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn shards_through_curl_with_a_late_first_byte() {
    let report = Trial::start("curl", Some("http")).assert_verdict("network", "read");
    assert_eq!(chain(&report), ["trainer", "worker", "worker"]);
    assert_eq!(report.text("verdict/chain/links/2/comm"), "curl");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn long_requests_in_an_event_loop_cost_the_same_at_any_interval() {
    let trial = Trial::start("event_loop", Some("http"));
    let coarse = trial.trace("--interval 5s").0;
    let fine = trial.assert_verdict("network", "read");
    let [coarse, fine] =
        [coarse, fine].map(|report| report["verdict/data_stall"].as_f64().unwrap());
    assert!((coarse - fine).abs() <= 0.02, "{coarse} and {fine}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mild_stall_is_storages_though_the_loader_also_computes() {
    Trial::start("mild", None).assert_verdict("storage", "read");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rank_on_slow_storage_holds_up_the_one_that_sleeps_for_it() {
    let trial = Trial::start("slow_rank", None);
    let report = trial.assert_verdict("storage", "read");
    let ranks = report["jobs/0/ranks"].as_array().unwrap();
    let slow = ranks.iter().find(|rank| rank["gpus"] == json!([1])).unwrap();
    assert_eq!(report["verdict/straggler_pid"], slow["pid"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_between_ranks_is_no_download() {
    let report = Trial::start("busy_rank", None).trace("").0;
    let sentence = report.text("verdict/sentence");
    assert_eq!(report.text("verdict/cause"), "other", "{sentence}");
    assert!(report["verdict/data_stall"].as_f64().unwrap() < 0.02, "{sentence}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sleep_that_nothing_explains_never_clears_storage() {
    let trial = Trial::start("uninterruptible", None);
    let (report, busy) = trial.trace("");
    assert_eq!(report.text("verdict/cause"), "unknown");
    assert!(report["verdict/unexplained"].as_f64().unwrap() > 1.0 - busy - TOLERANCE);
    assert_eq!((&report["jobs/0/advice"], trial.check()), (&json!([]), Some(CHECK_UNANSWERED)));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_trainer_that_polls_for_its_batch() {
    Trial::start("polling_trainer", None).assert_verdict("storage", "read");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_worker_that_polls_for_a_download() {
    Trial::start("polling_worker", None).assert_verdict("storage", "read");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_thread_on_a_timer_does_not_hide_the_stall_or_the_steps() {
    let trial = Trial::start("logger", None);
    let (report, busy) = trial.trace("");
    let per_s = report["jobs/0/steps/per_s"].as_f64().unwrap();
    assert!((per_s / (busy / 0.02) - 1.0).abs() <= 0.03, "{per_s} at a utilization of {busy}");
    trial.assert_predicted((report, busy), "storage");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_storm_of_wakeups_is_sampled() {
    let trial = Trial::start("storm", None);
    let report = trial.assert_verdict("storage", "read");
    assert!(report["quality/sampled_sleeps_us"].as_u64() > Some(1000));
    assert_eq!(report["quality/lost_wakeups"], 0);
    assert!(fs::metadata(trial.recording()).unwrap().len() < 500_000);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_without_nvml_gets_a_verdict() {
    let trial = Trial::start("no_gpu", None);
    let report = trial.assert_predicted(trial.trace_with(stallscope, ""), "storage");
    assert_eq!(
        (&report["jobs/0/pids"], &report["verdict/gpu_idle"]),
        (&json!([trial.job.pid()]), &json!(null))
    );
    assert!(report["verdict/evidence"].to_string().contains("the trainer is taken to be"));
}

/// Traces a job from its start to its end.
fn whole(name: &str, place: &SlowFs) -> Report {
    let gpus = SimulatedGpus::new(json!({"gpus": 1}));
    let (job, mut tracer) = (python("indirect.py"), gpus.tracer("trace --format json --"));
    tracer
        .arg(job.get_program())
        .args(job.get_args())
        .arg(name)
        .arg(gpus.folder())
        .arg(place.path());
    Tracer::spawn(&mut tracer).wait()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_headline_has_the_seconds_lost_at_the_start_and_the_exit_is_no_stall() {
    let report = whole("slow_start", &SlowFs::mount(ms(12)));
    let (sentence, lost_s) = (report.text("verdict/sentence"), &report["verdict/startup_lost_s"]);
    assert!((2.2..3.2).contains(&lost_s.as_f64().unwrap()), "{sentence}");
    assert!(sentence.contains("cost its start"), "{sentence}");
    assert_eq!(report.text("verdict/cause"), "compute", "{sentence}");
    // The job sleeps for its last 0.7 s. On a busy node, a brief stall can come at any other time.
    let last = report.rows("jobs/0/episodes").pop().unwrap();
    let end_s = last.number("offset_s") + last.number("duration_s");
    assert!(end_s < report.number("duration_s") - 0.4, "{}", report["jobs/0/episodes"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn polling_a_pidfd_is_no_wait_on_storage() {
    let report = whole("pidfd", &SlowFs::mount(ms(0)));
    let processes = report["processes"].as_array().unwrap();
    let waits = processes.iter().filter_map(|process| process["time"]["filesystem_s"].as_f64());
    assert!(report["duration_s"].as_f64() > Some(1.5) && waits.sum::<f64>() < 0.1);
}
