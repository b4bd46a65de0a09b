//! The tracer's start, and its own CPU time and memory.

use std::{process::Command, thread, time::Duration};

use serde_json::json;
use stallscope_tests::*;

use crate::Spread;

const WATCHED: Duration = Duration::from_secs(15);

fn report(what: &str, found: f64, unit: &str, target: f64) -> bool {
    println!("{what}: {found:.2}{unit}; the target is {target}{unit}");
    found < target
}

/// Of one core, in the kernel programs and in the process.
fn cpu_percent(pid: u32) -> f64 {
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("BPF statistics need root");
    let spent_ns = || cpu_ns(pid).iter().sum::<f64>();
    thread::sleep(ms(2000));
    let before_ns = spent_ns();
    thread::sleep(WATCHED);
    100.0 * (spent_ns() - before_ns) / WATCHED.as_nanos() as f64
}

pub fn run() -> bool {
    let starts =
        Spread::of((0..9).map(|_| 1000.0 * live_view(stallscope("trace")).1.as_secs_f64()));
    println!("From the command to the first frame: {starts:.0} ms; the target is 500 ms");
    let mut met = vec![starts.median < 500.0];
    met.push(report("CPU on an idle node", cpu_percent(Tracer::start("").process.pid()), "%", 0.5));
    met.push(report(
        "CPU on an idle node, with the live view",
        cpu_percent(live_view(stallscope("trace")).0.pid()),
        "%",
        3.0,
    ));
    {
        let (disk, gpus) = (SlowDisk::parallel(ms(5)), SimulatedGpus::new(json!({"gpus": 1})));
        let job = Running::start(&mut shell(gpus.loader(&disk, "--workers 8")));
        let (tracer, _) = live_view(gpus.tracer(&format!("trace --pid {}", job.pid())));
        met.push(report(
            "CPU with the live view of 8 workers, the NVML double included",
            cpu_percent(tracer.pid()),
            "%",
            3.0,
        ));
    }

    let disk = LoopDevice::in_memory(64);
    {
        let (tracer, _) = live_view(stallscope("trace"));
        sh(&format!("{} ten-thousand-in-turn {}", built("odd-reader").display(), disk.path()));
        let what = "CPU with the live view of 10,000 processes that have just exited";
        met.push(report(what, cpu_percent(tracer.pid()), "%", 5.0));
    }
    let _readers = Running::start(
        Command::new(built("odd-reader")).args(["a-thousand-at-once", &disk.path()]),
    );
    let (quiet, (live, _)) = (Tracer::start(""), live_view(stallscope("trace")));
    thread::sleep(4 * WATCHED);
    met.push(report(
        "Memory with 1,000 processes, maps included",
        memory_mib(quiet.process.pid()),
        " MiB",
        100.0,
    ));
    met.push(report("The same with the live view", memory_mib(live.pid()), " MiB", 100.0));
    !met.contains(&false)
}
