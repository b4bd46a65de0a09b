//! The command line.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

const EXAMPLES: &str = "\
Examples:
  sudo stallscope trace --pid 4240                 watch a running job and its workers
  sudo stallscope trace --gpu 0 --duration 30s     watch whatever feeds GPU 0
  sudo stallscope trace -- python train.py         run a job, then print a summary
  sudo stallscope trace --format json --duration 10s --output node.json";

/// Shows which of a GPU job's processes wait on which disk, and whether the GPU idles meanwhile.
#[derive(Parser)]
#[command(name = "stallscope", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print diagnostics, the kernel programs' included, on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Trace the block I/O of running processes, beside their GPUs' activity
    #[command(after_help = EXAMPLES)]
    Trace(TraceArguments),

    /// Say what this node supports and lacks, and map its mounts to devices and paths
    Doctor(DoctorArguments),
}

#[derive(Args)]
pub struct DoctorArguments {
    /// How to print the findings
    #[arg(short, long, default_value = "text")]
    pub format: DoctorFormat,

    /// NVIDIA's management library, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DoctorFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct TraceArguments {
    /// A process and all its descendants, present and future
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)), help_heading = "Selection")]
    pub pids: Vec<u32>,

    /// The processes in a cgroup or below it
    #[arg(long = "cgroup", value_name = "PATH", help_heading = "Selection")]
    pub cgroups: Vec<PathBuf>,

    /// The processes that work on a GPU, and their loaders
    #[arg(
        long = "gpu",
        value_name = "INDEX|UUID",
        value_delimiter = ',',
        help_heading = "Selection"
    )]
    pub gpus: Vec<String>,

    /// Only the I/O on this device: a name from lsblk, or a path in /dev
    #[arg(long = "device", value_name = "NAME", help_heading = "Selection")]
    pub devices: Vec<String>,

    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_parser = duration)]
    pub duration: Option<Duration>,

    /// The length of one time slice, from 20ms to 1h
    #[arg(short, long, default_value = "250ms", value_parser = interval)]
    pub interval: Duration,

    /// [default: tui on a terminal; text otherwise, or with a COMMAND]
    #[arg(short, long)]
    pub format: Option<Format>,

    /// Write the results here; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// NVIDIA's management library, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,

    /// Run and trace this command. Under sudo it runs as you
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// The live view, then a text summary
    Tui,
    /// A line each second, then a summary
    Text,
    /// One summary at the end
    Json,
    /// One line for each interval, then the summary
    Jsonl,
}

fn duration(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_millis(1), Duration::from_hours(24 * 30))
}

fn interval(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_millis(20), Duration::from_hours(1))
}

fn within(text: &str, shortest: Duration, longest: Duration) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if !(shortest..=longest).contains(&duration) {
        let [shortest, longest] = [shortest, longest].map(humantime::format_duration);
        return Err(format!("give a time from {shortest} to {longest}"));
    }
    Ok(duration)
}
