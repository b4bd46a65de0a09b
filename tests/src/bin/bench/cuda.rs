//! Jobs on the doubles of libcuda and libnccl, which have targets of their own.

use std::{path::Path, thread, time::Duration};

use fastrand::Rng;
use serde_json::json;
use stallscope_tests::*;

use crate::truth::TRACED;

const STALL_ERROR: f64 = 0.05;
const STEPS_ERROR: f64 = 0.03;
const BYTES_ERROR: f64 = 0.02;
const COPY_SHARE_ERROR: f64 = 0.05;
const LAUNCHES_ERROR: f64 = 0.15;
/// The double's, in bytes a second.
const PAGEABLE_SPEED: f64 = 6e9;
const TWO_LONG_INTERVALS: Duration = Duration::from_secs(10);

/// A figure, what was found of it, its truth, and by how much the two may differ.
pub type Row = (String, Option<f64>, f64, f64);
type Case = fn(&mut PyTorch, &mut Rng, Option<&Path>) -> Vec<Row>;

pub const CASES: [(&str, Case); 8] = [
    ("4-ranks-in-turn", |pytorch, random, path| in_turn(pytorch, random, path, 4, false, false)),
    ("6-ranks-in-turn-ahead", |pytorch, random, path| {
        in_turn(pytorch, random, path, 6, false, true)
    }),
    ("8-ranks-in-turn-mpi", |pytorch, random, path| in_turn(pytorch, random, path, 8, true, false)),
    ("copies", |pytorch, random, path| copies(pytorch, random, path, 0.0, false)),
    ("copies-and-host-work", |pytorch, random, path| copies(pytorch, random, path, 0.5, false)),
    ("copies-behind-kernels", |pytorch, random, path| copies(pytorch, random, path, 0.0, true)),
    ("launches-in-bursts", launches_in_bursts),
    ("launches-without-pause", launches_without_pause),
];

fn figure(report: &Report, path: &str) -> Option<f64> {
    report.0.pointer(&format!("/jobs/0/{path}"))?.as_f64()
}

fn settled(pytorch: &mut PyTorch, job: &Job) -> RunningJob {
    let job = pytorch.run(job);
    thread::sleep(ms(1000));
    job
}

fn in_turn(
    pytorch: &mut PyTorch,
    random: &mut Rng,
    recording: Option<&Path>,
    ranks: u32,
    has_groups: bool,
    runs_ahead: bool,
) -> Vec<Row> {
    let (disk, step_ms) = (SlowDisk::parallel(ms(10)), random.u32(50..90));
    let (late_every, late_reads) = (random.u32(1..4), step_ms * random.u32(45..70) / 100);
    let cuda =
        Some(CudaStep { launches: 20, runs_ahead, late_every, late_reads, ..CudaStep::default() });
    let job = Job {
        ranks,
        workers: 1,
        batch: 1,
        step_ms: step_ms.into(),
        cuda,
        has_groups,
        ..Job::default()
    };
    let fastest = settled(pytorch, &job).busy_share(ms(4000));
    let job = settled(pytorch, &Job { source: Source::Direct(disk.path().into()), ..job });
    let mut rows = Vec::new();
    for (interval, length) in [("250ms", TRACED), ("5s", TWO_LONG_INTERVALS)] {
        for switch in ["on", "off"] {
            let options = format!("--interval {interval} --cuda {switch}");
            let (report, busy) =
                job.trace_with(&options, length, recording.filter(|_| rows.is_empty()));
            let stall =
                figure(&report, "verdict/data_stall").filter(|_| report.rows("jobs").len() == 1);
            rows.push((
                format!("data_stall, {interval}, cuda {switch}"),
                stall,
                1.0 - busy / fastest,
                STALL_ERROR,
            ));
            if rows.len() == 1 {
                let per_s = busy * 1e3 / f64::from(step_ms);
                rows.push((
                    "steps a second".into(),
                    figure(&report, "steps/per_s"),
                    per_s,
                    STEPS_ERROR * per_s,
                ));
            }
        }
    }
    rows
}

fn copies(
    pytorch: &mut PyTorch,
    random: &mut Rng,
    recording: Option<&Path>,
    host_steps: f64,
    runs_ahead: bool,
) -> Vec<Row> {
    let (step_ms, copy_bytes) = (f64::from(random.u32(15..35)), random.u64(40..150) << 20);
    let cuda = Some(CudaStep { launches: 20, copy_bytes, runs_ahead, ..CudaStep::default() });
    let job = Job { step_ms, host_ms: host_steps * step_ms, cuda, ..Job::default() };
    let (report, busy) = settled(pytorch, &job).trace(TRACED, recording);
    let (bytes, found) =
        (busy * 1e3 / step_ms * copy_bytes as f64, figure(&report, "ranks/0/cuda/h2d_bytes_per_s"));
    vec![
        (
            "copied GB/s".into(),
            found.map(|rate| rate / 1e9),
            bytes / 1e9,
            BYTES_ERROR * bytes / 1e9,
        ),
        (
            "the copies' share".into(),
            figure(&report, "steps/shares/copy"),
            bytes / PAGEABLE_SPEED,
            COPY_SHARE_ERROR,
        ),
    ]
}

fn launches(report: &Report, per_s: f64) -> Vec<Row> {
    vec![(
        "launches a second".into(),
        figure(report, "ranks/0/cuda/launches_per_s"),
        per_s,
        LAUNCHES_ERROR * per_s,
    )]
}

fn launches_in_bursts(
    pytorch: &mut PyTorch,
    random: &mut Rng,
    recording: Option<&Path>,
) -> Vec<Row> {
    let (step_ms, count) = (f64::from(random.u32(20..60)), random.u32(100..600));
    let job = Job {
        step_ms,
        cuda: Some(CudaStep { launches: count, ..CudaStep::default() }),
        ..Job::default()
    };
    let (report, busy) = settled(pytorch, &job).trace(TWO_LONG_INTERVALS, recording);
    launches(&report, busy * 1e3 / step_ms * f64::from(count))
}

fn launches_without_pause(_: &mut PyTorch, random: &mut Rng, _: Option<&Path>) -> Vec<Row> {
    let job = LaunchingJob::start(random.u32(60_000..140_000));
    let mut tracer = Tracer::spawn(
        &mut job
            .gpus
            .tracer(&format!("trace --format json --duration 10s --pid {}", job.process.pid())),
    );
    let per_s = job.launches_per_s(TWO_LONG_INTERVALS);
    launches(&tracer.wait(), per_s)
}

/// A job that does nothing but prepare kernels and launch them. The fields drop in this order.
pub struct LaunchingJob {
    pub process: Running,
    pub gpus: SimulatedGpus,
}

impl LaunchingJob {
    const KERNEL_S: f64 = 1e-6;

    /// It launches about so many a second.
    pub fn start(per_s: u32) -> Self {
        let (gpus, work_ns) = (SimulatedGpus::new(json!({"gpus": 1})), 1_000_000_000 / per_s);
        let process = Running::start(
            &mut gpus.cuda_job(&format!("--launches 2000 --kernel 1us --work {work_ns}ns")),
        );
        gpus.wait_for_first_step(0);
        Self { process, gpus }
    }

    pub fn launches_per_s(&self, length: Duration) -> f64 {
        let from_ns = monotonic_ns();
        thread::sleep(length);
        self.gpus.busy_share(0, from_ns..monotonic_ns()) / Self::KERNEL_S
    }
}

/// Says whether they all meet their targets.
pub fn print(name: &str, rows: &[Row]) -> bool {
    let print = |(what, found, truth, within): &Row| {
        let is_met = found.is_some_and(|found| (found - truth).abs() <= *within);
        let (found, missed) = (
            found.map_or("-".into(), |found| format!("{found:.3}")),
            if is_met { "" } else { "  MISSED" },
        );
        println!("{name:<26}{what:<30}{found:>12}{truth:>12.3}{within:>12.3}{missed}");
        is_met
    };
    rows.iter().filter(|row| !print(row)).count() == 0
}
