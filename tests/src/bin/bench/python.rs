//! What sampling Python's stacks costs the tracer and the job.

use std::{thread, time::Duration};

use procfs::process::Process;
use stallscope_tests::*;

use crate::harm::{compare_rounds, with_busy_job};

const WATCHED: Duration = Duration::from_secs(10);
const MOST_PERCENT: f64 = 5.0;

/// Of the tracer's thread that samples Python stacks, and of its child.
fn sampling_percent(tracer: u32) -> f64 {
    let spent_ns = || {
        let tasks = Process::new(tracer as i32).unwrap().tasks().unwrap().flatten();
        let sampler =
            tasks.filter(|task| task.stat().is_ok_and(|stat| stat.comm == "stallscope-py"));
        let own_ns: u64 = sampler.map(|task| task.schedstat().unwrap().sum_exec_runtime).sum();
        own_ns as f64 + cpu_ns(stack_readers(tracer)[0])[1]
    };
    thread::sleep(ms(2000));
    let before_ns = spent_ns();
    thread::sleep(WATCHED);
    100.0 * (spent_ns() - before_ns) / WATCHED.as_nanos() as f64
}

pub fn run() -> bool {
    let percent = {
        let job = PythonJob::start("many deep");
        let tracer = Tracer::spawn(&mut job.tracer(""));
        sampling_percent(tracer.process.pid())
    };
    println!(
        "The stacks of 128 workers, each 40 frames deep: {percent:.1}% of a core; the target is {MOST_PERCENT}%"
    );
    let is_harmless = with_busy_job(|job| {
        let time = |setting: &str| {
            let arguments = format!("trace --format json --pid {} --python {setting}", job.pid);
            let mut tracer = Tracer::spawn(&mut job.gpus.tracer(&arguments));
            // The sampler may spend more as it starts.
            thread::sleep(ms(1000));
            let time = 1.0 / job.busy_share(ms(2000));
            assert_eq!(tracer.stop()["jobs/0/code"].is_null(), setting == "off");
            time
        };
        let what = "A PyTorch job that keeps both CPUs busy, against a trace with `--python off`";
        compare_rounds(what, 1.0, false, || time("off"), || time("on"))
    });
    percent < MOST_PERCENT && is_harmless
}
