//! The CUDA probes, on the doubles of libcuda, libnccl and libcufile.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::fs::FileExt,
    process::{Command, Stdio},
    thread,
};

use procfs::process::{MMPermissions, MMapPath, Process};
use rustix::process::Signal;
use serde_json::{Value, json};
use stallscope_tests::*;

/// The calls and the bytes of one line to `cuda-job --known-calls`.
const KNOWN_CALLS: [(&str, [u64; 2]); 9] = [
    ("collective", [2, 0]),
    ("copy_to_gpu", [4, 11_111]),
    ("copy_to_host", [2, 22]),
    ("file_read", [3, 4444]),
    ("file_write", [2, 4405]),
    ("launch", [4, 0]),
    ("other_copy", [1, 3]),
    ("point_to_point", [1, 0]),
    ("synchronize", [3, 0]),
];
const ROUNDS: u64 = 5;

fn one_gpu() -> SimulatedGpus {
    SimulatedGpus::new(json!({"gpus": 1}))
}

fn trace(gpus: &SimulatedGpus, pid: u32, disabled: &str, options: &str) -> Tracer {
    let mut command = gpus.tracer(&format!("trace --format jsonl --pid {pid} {options}"));
    Tracer::spawn(command.env("STALLSCOPE_DISABLE", disabled))
}

pub fn wait_until_probed(tracer: &Tracer) {
    tracer.wait_for("the probes are attached", |line| {
        let watched = line.0.pointer("/jobs/0/ranks/0/cuda/watched").and_then(Value::as_object);
        watched.is_some_and(|shares| shares.values().all(|share| share.as_f64() > Some(0.5)))
    });
}

/// The fields drop in this order.
struct Training {
    job: Running,
    gpus: SimulatedGpus,
}

impl Training {
    fn start(options: &str) -> Self {
        let gpus = one_gpu();
        let job = Running::start(&mut gpus.cuda_job(options));
        gpus.wait_for_first_step(0);
        Self { job, gpus }
    }

    /// Also gives the GPU's true busy share.
    fn trace(&self, disabled: &str, options: &str) -> (Report, f64) {
        let mut tracer =
            trace(&self.gpus, self.job.pid(), disabled, &format!("--duration 3s {options}"));
        let from_ns = monotonic_ns();
        (tracer.wait(), self.gpus.busy_share(0, from_ns..from_ns + 3_000_000_000))
    }

    fn assert_goes_on(&self) {
        let from_ns = monotonic_ns();
        wait_until("it takes another step", || {
            self.gpus.busy_share(0, from_ns + 100_000_000..u64::MAX) > 0.0
        });
    }
}

/// Whether the code of the process's libcuda differs from the file's, as it does under a probe.
pub fn has_changed_code(pid: u32) -> bool {
    let maps = Process::new(pid as i32).unwrap().maps().unwrap();
    let code = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    let mut libcuda = code.filter_map(|map| match &map.pathname {
        MMapPath::Path(path) if path.ends_with("libcuda.so.1") => Some((path.clone(), map)),
        _ => None,
    });
    let (path, map) = libcuda.next().unwrap();
    let read = |file: File, offset| {
        let mut bytes = vec![0; (map.address.1 - map.address.0) as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).unwrap()
    };
    read(File::open(format!("/proc/{pid}/mem")).unwrap(), map.address.0)
        != read(File::open(path).unwrap(), map.offset)
}

/// Holds a recording's sums against those of `cuda-job --known-calls`, which `command` starts.
pub fn assert_known_calls_are_counted(gpus: &SimulatedGpus, command: &mut Command, disabled: &str) {
    assert_known_calls_are_counted_by(gpus, command, |pid, options| {
        trace(gpus, pid, disabled, options)
    })
}

/// `start` takes the job's PID and more options.
pub fn assert_known_calls_are_counted_by(
    gpus: &SimulatedGpus,
    command: &mut Command,
    start: impl Fn(u32, &str) -> Tracer,
) {
    let mut job = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut answers = BufReader::new(job.0.stdout.take().unwrap()).lines();
    assert_eq!(answers.next().unwrap().unwrap(), "loaded");
    fs::write(gpus.folder().join(format!("context-0-{}", job.pid())), "30000000000").unwrap();
    let path = gpus.folder().join(format!("{}.jsonl.zst", job.pid()));
    let mut tracer = start(job.pid(), &format!("--record {}", path.display()));
    wait_until_probed(&tracer);
    let attached = tracer.lines().len();
    wait_until("all libraries have their probes", || tracer.lines().len() > attached + 2);
    for _ in 0..ROUNDS {
        writeln!(job.0.stdin.as_ref().unwrap()).unwrap();
        // The real libcufile prints its errors there too.
        assert!(answers.any(|line| line.unwrap() == "called"));
        // An emulated guest would otherwise use up the probes' budget.
        // On arm64 each probe is single-stepped, which costs several times as much.
        thread::sleep(ms(if cfg!(target_arch = "aarch64") { 2000 } else { 300 }));
    }
    let called = tracer.lines().len();
    wait_until("the calls have been read", || tracer.lines().len() > called + 1);
    tracer.stop();

    let mut sums: BTreeMap<String, [u64; 2]> = BTreeMap::new();
    let text = String::from_utf8(zstd::decode_all(File::open(path).unwrap()).unwrap()).unwrap();
    for line in text.lines().map(Report::parse).filter(|line| line["type"] == "cuda") {
        for (row, call) in line.rows("cuda/call").iter().enumerate() {
            let sum = sums.entry(call.0.as_str().unwrap().into()).or_default();
            *sum = [
                sum[0] + line.count(&format!("cuda/calls/{row}")),
                sum[1] + line.count(&format!("cuda/bytes/{row}")),
            ];
        }
    }
    sums.retain(|_, sum| *sum != [0; 2]);
    let expected = KNOWN_CALLS.map(|(call, sum)| (call.to_owned(), sum.map(|each| ROUNDS * each)));
    assert_eq!(sums, expected.into(), "{}", tracer.messages());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_call_is_counted_with_its_bytes_by_either_way_of_attaching() {
    for disabled in ["", "uprobe_multi"] {
        let gpus = one_gpu();
        assert_known_calls_are_counted(&gpus, &mut gpus.cuda_job("--known-calls"), disabled);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn libraries_are_found_in_an_overlay_that_only_the_job_has_mounted() {
    let gpus = one_gpu();
    let (folder, program) = (gpus.folder().display(), built("cuda-job"));
    let script = format!(
        "cd {folder}; mkdir empty root; mount -t overlay overlay -o lowerdir={CUDA_DOUBLES}:empty root
        NVML_DOUBLE_DIR=. LD_LIBRARY_PATH=root exec {} --known-calls",
        program.display()
    );
    assert_known_calls_are_counted(
        &gpus,
        Command::new("unshare").args(["--mount", "sh", "-ec", &script]),
        "",
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn slow_copies_are_named_and_only_pageable_ones_get_the_advice_to_pin() {
    // Either copy takes 20 ms, as the step's kernels do.
    for (options, bytes, advice) in [("", 120e6, true), ("--pinned", 480e6, false)] {
        let (report, busy) =
            Training::start(&format!("--copy-bytes {bytes} {options}")).trace("", "");
        let (job, steps_per_s) = (&report.rows("jobs")[0], busy / 0.02);
        assert_close(
            "bytes",
            job.number("ranks/0/cuda/h2d_bytes_per_s"),
            bytes * steps_per_s,
            0.02,
        );
        assert_close("the copies' share", 1.0 - job.number("verdict/gpu_idle"), busy, 0.1);
        assert_eq!(job["verdict/trainer_limit"], "copies", "{job:?}");
        assert!(job.text("verdict/sentence").starts_with("Copies to the GPU limit"), "{job:?}");
        assert_eq!(
            job.rows_with("advice", "id", "pinned_memory").len(),
            usize::from(advice),
            "{job:?}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_job_that_its_launches_limit_is_told_so_and_probed_only_in_windows() {
    let (report, _) = Training::start("--launches 1000 --kernel 1us --work 5us").trace("", "");
    let job = &report.rows("jobs")[0];
    assert!(job.text("verdict/sentence").starts_with("Kernel launches limit"), "{job:?}");
    let cuda = Report(job["ranks/0/cuda"].clone());
    assert!(
        cuda.number("watched/launches") < 0.2 && cuda.number("watched/syncs") > 0.8,
        "{cuda:?}"
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn launches_that_wait_for_a_full_queue_are_timed() {
    let (report, busy) = Training::start("--launches 1000000000 --kernel 2ms").trace("", "");
    let cuda = Report(report["jobs/0/ranks/0/cuda"].clone());
    assert_close("launches", cuda.number("launches_per_s"), busy / 0.002, 0.05);
    assert!(cuda.number("launch_wait") > 0.9 && cuda["sync_wait"] == 0.0, "{cuda:?}");
    assert_eq!(report["verdict/cause"], "compute");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_return_probes_a_synchronize_is_timed_where_it_was_called() {
    let training = Training::start("--launches 1 --kernel 100ms");
    let mut tracer = trace(&training.gpus, training.job.pid(), "uretprobe", "");
    // In an emulated guest, finding the libraries and then the call site takes seconds.
    tracer.wait_for("the call site has its probe", |line| {
        line.0.pointer("/jobs/0/ranks/0/cuda/sync_wait").is_some_and(Value::is_number)
    });
    thread::sleep(ms(3000));
    let cuda = Report(tracer.stop()["jobs/0/ranks/0/cuda"].clone());
    assert!(cuda.number("sync_wait") > 0.6 && cuda["launch_wait"].is_null(), "{cuda:?}");
    assert_close("launches", cuda.number("launches_per_s"), 10.0, 0.2);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_caller_whose_file_claims_gigabytes_of_symbols_takes_no_such_memory() {
    const SHT_DYNSYM: u32 = 11;
    const CLAIMED_BYTES: u64 = 3 << 30;
    let (elf, mut file) = (fs::read("/bin/true").unwrap(), tempfile::tempfile().unwrap());
    let first_section = u64::from_le_bytes(elf[0x28..0x30].try_into().unwrap()) as usize;
    let is_symbols = |section: &usize| elf[section + 4..][..4] == SHT_DYNSYM.to_le_bytes();
    let section = (first_section..elf.len()).step_by(64).find(is_symbols).unwrap();
    file.write_all(&elf).unwrap();
    file.write_all_at(&CLAIMED_BYTES.to_le_bytes(), section as u64 + 32).unwrap();
    file.set_len(2 * CLAIMED_BYTES).unwrap();
    let mut helper = stallscope("stallscope-file IsCallSite 8192");
    let mebibytes = peak_memory_mib(helper.stdin(file).stdout(Stdio::null()));
    assert!(mebibytes < 512.0, "{mebibytes} MiB");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cufile_read_is_a_wait_on_its_file_with_or_without_the_probes() {
    let filesystem = SlowFs::mount(ms(30));
    let file = filesystem.file("disk").display().to_string();
    let training = Training::start(&format!("--cufile {file}"));
    for switch in ["off", "on"] {
        let (report, busy) = training.trace("", &format!("--cuda {switch}"));
        assert_eq!(
            (report.text("verdict/cause"), report.text("files/0/path")),
            ("storage", &*file)
        );
        assert_close("the stall", report.number("verdict/data_stall"), 1.0 - busy, 0.1);
        let cuda = Report(report["jobs/0/ranks/0/cuda"].clone());
        if switch == "off" {
            assert!(cuda.0.is_null(), "{cuda:?}");
            continue;
        }
        assert_close(
            "bytes",
            cuda.number("cufile_read_bytes_per_s"),
            f64::from(1 << 20) * busy / 0.02,
            0.05,
        );
        assert_close("latency", cuda.number("cufile_read_us/p50"), 30e3, 0.1);
        assert_eq!(cuda.text("cufile_file"), file);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_exception_passes_through_a_probed_cufile_read() {
    let filesystem = SlowFs::mount(ms(10));
    let training =
        Training::start(&format!("--throws --cufile {}", filesystem.file("disk").display()));
    let (report, _) = training.trace("", "");
    assert_close("latency", report.number("jobs/0/ranks/0/cuda/cufile_read_us/p50"), 10e3, 0.2);
    training.assert_goes_on();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_the_traced_job_is_probed_and_kill_9_leaves_its_code_as_it_was() {
    let (training, bystander) = (Training::start(""), Training::start(""));
    for (disabled, signal) in
        [("", Signal::KILL), ("uprobe_multi", Signal::KILL), ("", Signal::INT)]
    {
        let mut tracer = trace(&training.gpus, training.job.pid(), disabled, "");
        wait_until_probed(&tracer);
        assert!(has_changed_code(training.job.pid()) && !has_changed_code(bystander.job.pid()));
        tracer.process.signal(signal);
        _ = tracer.exit_status();
        wait_until("its code is as it was", || !has_changed_code(training.job.pid()));
        training.assert_goes_on();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_late_rank_is_named_in_every_output_and_its_death_in_mid_call_ends_no_trace() {
    let (gpus, recordings) = (SimulatedGpus::new(json!({"gpus": 3})), Recordings::default());
    let start = |(rank, late)| {
        Running::start(&mut gpus.cuda_job(&format!("--ranks 3 --rank {rank} --late {late}ms")))
    };
    let mut ranks = [(0, 0), (1, 40), (2, 0)].map(start);
    gpus.wait_for_first_step(1);
    let [first, late, third] = ranks.each_ref().map(Running::pid);
    let options = format!(
        "--pid {late} --pid {third} --record {}",
        recordings.path("run.jsonl.zst").display()
    );
    let mut tracer = trace(&gpus, first, "", &options);
    tracer.wait_for("3 s have passed", |_| tracer.lines().len() > 12);
    ranks[0].signal(Signal::KILL);
    let lines = tracer.lines().len();
    wait_until("the trace goes on", || tracer.lines().len() > lines + 1);
    let live = tracer.stop();
    assert!(live.row("jobs/0/ranks", "pid", late).number("last") > 0.95, "{live:?}");
    assert_eq!(live["verdict/straggler_pid"], late);
    assert_eq!(recordings.json("report run.jsonl.zst")["jobs"], live["jobs"]);

    for format in ["text", "html"] {
        assert!(
            recordings
                .text(&format!("report run.jsonl.zst --format {format}"))
                .contains("COLLECTIVE/S")
        );
    }
    let terminal = Terminal::run(&format!(
        "{} replay {}",
        stallscope("").get_program().display(),
        recordings.path("run.jsonl.zst").display()
    ));
    terminal.wait_for("q quit");
    terminal.press("Tab", "BUSY");
    terminal.press("Tab", "COLLECTIVE/S");
    recordings.text("export run.jsonl.zst --format perfetto --output trace");
    let trace = recordings.python("perfetto_trace.py", &["trace"]);
    for name in ["collectives", "launches/s", "in synchronize, %"] {
        assert_eq!(trace.rows_with("tracks", "name", name).len(), 3, "{name} in {trace:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn serve_probes_only_when_told_to() {
    let training = Training::start("--copy-bytes 6000000");
    let agent = Agent::start(training.gpus.tracer("serve --interval 500ms"));
    agent.wait_for("judged_seconds_total", &[], |seconds| seconds > 0.0);
    assert!(!has_changed_code(training.job.pid()) && !agent.metrics().contains("cuda_calls_total"));
    agent.stop();
    let agent = Agent::start(training.gpus.tracer("serve --interval 500ms --cuda on"));
    agent.wait_for("cuda_calls_total", &["copy_to_gpu", "gpu=\"0\""], |calls| calls > 20.0);
    let page = agent.metrics();
    let value = |metric: &str| -> f64 {
        let line = page.lines().find(|line| line.contains(metric) && line.contains("copy_to_gpu"));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert_eq!(value("cuda_bytes_total"), 6e6 * value("cuda_calls_total"));
    agent.stop();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_the_library_a_symbol_or_the_capability_one_line_says_why() {
    let assert_says = |gpus: &SimulatedGpus, command: &mut Command, reason: &str| {
        gpus.wait_for_first_step(0);
        let mut tracer = Tracer::spawn(command);
        assert!(tracer.wait().number("verdict/gpu_idle") < 0.5);
        assert_eq!(tracer.messages().matches(reason).count(), 1, "{}", tracer.messages());
    };
    let arguments =
        |job: &Running| format!("trace --format json --duration 2s --pid {}", job.pid());

    let (disk, gpus) = (SlowDisk::parallel(ms(1)), SimulatedGpus::new(json!({"gpus": 2})));
    let job = Running::start(&mut shell(gpus.loader(&disk, "--ranks 2")));
    assert_says(&gpus, &mut gpus.tracer(&arguments(&job)), "has not loaded libcuda");

    let gpus = one_gpu();
    fs::copy(built("libnvml_double.so"), gpus.folder().join("libnccl.so.2")).unwrap();
    let path = format!("{}:{CUDA_DOUBLES}", gpus.folder().display());
    let job = Running::start(gpus.cuda_job("").env("LD_LIBRARY_PATH", path));
    assert_says(&gpus, &mut gpus.tracer(&arguments(&job)), "libnccl.so.2 lacks the symbols");

    let tracer = gpus.tracer(&arguments(&job));
    let mut limited = Command::new("setpriv");
    limited
        .args(["--bounding-set=-sys_admin", "--inh-caps=-all"])
        .arg(tracer.get_program())
        .args(tracer.get_args());
    limited.envs(tracer.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_says(&gpus, limited.env("STALLSCOPE_DISABLE", "uprobe_multi"), "add CAP_SYS_ADMIN");
}
