//! How much a trace slows a job, and the processes beside it.

use std::{
    hint::black_box,
    io::{self, Read, Write},
    process::Command,
    thread,
    time::Instant,
};

use rustix::thread::{CpuSet, sched_setaffinity};
use stallscope_tests::*;

use crate::{Spread, cuda::LaunchingJob};

/// Rounds differ by about 2%, so the median of so many is good to about 0.4%.
const ROUNDS: usize = 45;

fn work(turns: u64) {
    (0..turns).for_each(|turn| _ = black_box(turn));
}

/// The seconds that so many `steps` take on the first CPU, each with some `work`.
pub fn timed(steps: u32, step: impl Fn(u32) + Send) -> f64 {
    let on_first_cpu = move || {
        let mut cpus = CpuSet::new();
        cpus.set(0);
        sched_setaffinity(None, &cpus).unwrap();
        let started = Instant::now();
        step(steps);
        started.elapsed().as_secs_f64()
    };
    thread::scope(|threads| threads.spawn(on_first_cpu).join().unwrap())
}

fn calling(steps: u32, turns: u64) {
    for _ in 0..steps {
        work(turns);
        black_box(rustix::process::getppid());
    }
}

/// Two threads that take turns.
pub fn switching(steps: u32, turns: u64) {
    let [(first_in, mut first_out), (second_in, second_out)] =
        [(); 2].map(|()| io::pipe().unwrap());
    first_out.write_all(&[0]).unwrap();
    let play = |mut from: &io::PipeReader, mut to: &io::PipeWriter| {
        for _ in 0..steps / 2 {
            from.read_exact(&mut [0]).unwrap();
            work(turns);
            to.write_all(&[0]).unwrap();
        }
    };
    thread::scope(|threads| {
        threads.spawn(|| play(&first_in, &second_out));
        play(&second_in, &first_out);
    });
}

fn compare(what: &str, target: f64, may_be_noise: bool, pid: u32, time: impl Fn() -> f64) -> bool {
    let traced = || {
        let mut tracer = Tracer::start(&format!("--pid {pid}"));
        let traced = time();
        tracer.stop();
        traced
    };
    compare_rounds(what, target, may_be_noise, &time, traced)
}

/// Each round is without, with, without. Passes if the slowdown is under `target` or the noise.
pub fn compare_rounds(
    what: &str,
    target: f64,
    may_be_noise: bool,
    without: impl Fn() -> f64,
    with: impl Fn() -> f64,
) -> bool {
    let mut before = without();
    let mut round = |_| {
        let (slowed, after) = (with(), without());
        let before = std::mem::replace(&mut before, after);
        [slowed / before.midpoint(after), after / before].map(|ratio| 100.0 * (ratio - 1.0))
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(&mut round).collect();
    let slowdown = Spread::of(rounds.iter().map(|[slowdown, _]| *slowdown));
    let noise = Spread::of(rounds.iter().map(|[_, drift]| drift.abs())).median;
    println!(
        "{what}: slower by {slowdown:.1}%, with a noise of {noise:.1}%; the target is {target}%"
    );
    slowdown.median < target || may_be_noise && slowdown.median < noise
}

pub fn run() -> bool {
    let selected = Running::start(Command::new("sleep").arg("1h"));
    let bystanders =
        [("calls the kernel", calling as fn(u32, u64)), ("switches context", switching)];
    let mut has_met_targets = true;
    for (name, bystander) in bystanders {
        let step_ns = |turns| 1e9 * timed(50_000, |steps| bystander(steps, turns)) / 50_000.0;
        let (bare_ns, with_work_ns) = (step_ns(0), step_ns(10_000));
        let turns = (10_000.0 * (5000.0 - bare_ns) / (with_work_ns - bare_ns)) as u64;
        let what =
            format!("An unselected process that {name} every {:.1} µs", step_ns(turns) / 1000.0);
        // The fastest of several, since anything else on the CPU only adds.
        let time =
            || Spread::of((0..5).map(|_| timed(20_000, |steps| bystander(steps, turns)))).least;
        has_met_targets &= compare(&what, 3.0, false, selected.pid(), time);
    }

    let launching = LaunchingJob::start(100_000);
    let what = format!(
        "A traced job that launches {:.0} kernels a second",
        launching.launches_per_s(ms(1000))
    );
    let time = || {
        // The probes may spend more as they begin.
        thread::sleep(ms(1000));
        1.0 / launching.launches_per_s(ms(3000))
    };
    has_met_targets &= compare(&what, 1.0, false, launching.process.pid(), time);
    drop(launching);

    with_busy_job(|job| {
        let what = "A traced PyTorch job that keeps both CPUs busy";
        has_met_targets & compare(what, 1.0, true, job.pid, || 1.0 / job.busy_share(ms(2000)))
    })
}

pub fn with_busy_job(measure: impl FnOnce(&RunningJob) -> bool) -> bool {
    let (disk, mut pytorch) = (LoopDevice::in_memory(256), PyTorch::start());
    let source = Source::Direct(disk.path().into());
    measure(&pytorch.run(&Job {
        source,
        workers: 4,
        batch: 32,
        decode_ms: 1.0,
        step_ms: 10.0,
        ..Job::default()
    }))
}
