//! Traces the sample loader on a disk that turns from fast to slow and back.

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use serde_json::json;
use stallscope_tests::{Running, SimulatedGpus, SlowDisk, shell};

const FAST: Duration = Duration::from_micros(250);
const SLOW: Duration = Duration::from_millis(12);
const PHASE: Duration = Duration::from_secs(4);

#[derive(Parser)]
#[command(name = "cargo xtask demo")]
struct Demo {
    #[arg(long, default_value_t = 1)]
    ranks: u32,
    /// For each rank
    #[arg(long, default_value_t = 4)]
    workers: u32,
    /// Replace the workers after this many steps
    #[arg(long, default_value_t = u32::MAX)]
    steps_per_epoch: u32,
    /// More arguments for `stallscope trace`
    #[arg(last = true)]
    trace: Vec<String>,
}

fn main() -> ExitCode {
    let Demo { ranks, workers, steps_per_epoch, trace } = Demo::parse();
    extern "C" fn carry_on(_: libc::c_int) {}
    for signal in [libc::SIGINT, libc::SIGHUP] {
        // SAFETY: the handler does nothing. The tracer gets the signal too, and its exit lets
        // this process remove the devices.
        unsafe { libc::signal(signal, carry_on as *const () as libc::sighandler_t) };
    }
    eprintln!(
        "Demo: real I/O on a loop device that slows down and recovers. The GPU is simulated."
    );
    let (disk, gpus) = (SlowDisk::parallel(FAST), SimulatedGpus::new(json!({"gpus": ranks})));
    disk.backing.vary();
    let options = format!(
        "--ranks {ranks} --workers {workers} --steps-per-epoch {steps_per_epoch} --batch {} --step {}ms",
        4 * workers,
        20 * ranks
    );
    let job = Running::start(shell(gpus.loader(&disk, &options)).process_group(0));
    gpus.wait_for_first_step(0);

    let mut command = gpus.tracer(&format!("trace --pid {}", job.pid()));
    if !io::stdout().is_terminal()
        && !trace.iter().any(|argument| argument.starts_with("--duration"))
    {
        command.arg(format!("--duration={}s", 3 * PHASE.as_secs()));
    }
    let (mut tracer, started) = (Running::start(command.args(trace)), Instant::now());
    while tracer.0.try_wait().unwrap().is_none() {
        let phase = started.elapsed().div_duration_f64(PHASE) as u64;
        disk.set_delay(if phase % 3 == 1 { SLOW } else { FAST });
        thread::sleep(Duration::from_millis(50));
    }
    if tracer.wait().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
