//! The command line.

pub mod readers;
pub mod selection;
pub mod values;

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::{
    Args, CommandFactory, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ContextValue, ErrorKind},
    value_parser,
};

use self::{
    readers::{
        CheckArguments, CompareArguments, ExportArguments, ReplayArguments, ReportArguments,
    },
    selection::Selection,
    values::PlainFormat,
};
use crate::source::user::client::DEFAULT_SOCKET;

const EXAMPLES: &str = "\
Examples:
  sudo stallscope trace --pid 4240                 watch a running job and its workers
  sudo stallscope trace --gpu 0 --duration 30s     watch whatever feeds GPU 0
  sudo stallscope trace -- python train.py         run a job, then print a summary
  sudo stallscope trace --job 4711 --duration 1m --record run.jsonl.zst
  stallscope trace --job 4711 --all-nodes -d 30s   a whole Slurm job, through the nodes' agents
  stallscope report run.jsonl.zst --output report.html";

/// Exits with the status for wrong usage.
pub fn refuse(problem: &str) -> ! {
    Cli::command().error(ErrorKind::InvalidValue, problem).exit()
}

/// Says how much GPU time storage costs, why, and what to do about it.
#[derive(Parser)]
#[command(name = "stallscope", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print diagnostics, the kernel programs' included, on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

impl Cli {
    pub fn parse_with_tips() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let is_word = matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'));
            let is_trace = std::env::args_os().nth(1).is_some_and(|word| word == "trace");
            if is_trace && is_word && error.kind() == ErrorKind::UnknownArgument {
                let tip = "a running process takes --pid, and a command to run goes after --";
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Trace the block I/O of running processes, beside their GPUs' activity
    #[command(after_help = EXAMPLES)]
    Trace(TraceArguments),
    /// Show a recording in the live view, with seek and zoom
    Replay(ReplayArguments),
    /// Report on a recording, or on one from each node, as text, JSON or a page to send on
    Report(ReportArguments),
    /// Compare runs: before and after a change, two kinds of storage, or a sweep over workers
    Compare(CompareArguments),
    /// Hold a recording against limits, for CI
    #[command(
        after_help = "Exit status: 0 within all limits, 3 one was exceeded, 1 one could not be answered."
    )]
    Check(CheckArguments),
    /// Turn recordings into tables, a fio job or a Perfetto trace
    Export(ExportArguments),
    /// Trace the whole node for Prometheus, and keep its last hours
    Serve(ServeArguments),

    /// Say what this node supports and lacks, and map its mounts to devices and paths
    Doctor(DoctorArguments),
}

#[derive(Args)]
pub struct DoctorArguments {
    /// How to print the findings
    #[arg(short, long, default_value = "text")]
    pub format: PlainFormat,

    /// NVIDIA's management library, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,
}

#[derive(Args)]
pub struct TraceArguments {
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_parser = values::duration)]
    pub duration: Option<Duration>,

    /// The length of one time slice, from 20ms to 1h
    #[arg(short, long, default_value = "250ms", value_parser = values::interval)]
    pub interval: Duration,

    /// [default: tui on a terminal; text otherwise, or with a COMMAND]
    #[arg(short, long)]
    pub format: Option<Format>,

    /// Write the results here; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Also keep a recording, for replay, report, compare, check and export: run.jsonl.zst
    #[arg(short, long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Let --record replace an existing file
    #[arg(long, requires = "record")]
    pub overwrite: bool,

    /// NVIDIA's management library, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,

    /// Probe the ranks' CUDA, NCCL and cuFile calls
    #[arg(long, default_value = "on")]
    pub cuda: Switch,
    /// Sample the Python stacks of the jobs, to name the code that holds them up
    #[arg(long, default_value = "on")]
    pub python: Switch,

    /// Trace the Slurm job of --job on all its nodes, and print one report. --record then takes a folder
    #[arg(long, requires_all = ["jobs", "duration"],
          conflicts_with_all = ["pids", "cgroups", "gpus", "pods", "containers", "devices", "command", "overwrite"])]
    pub all_nodes: bool,

    /// Run and trace this command. Under sudo it runs as you
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub selection: Selection,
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Args)]
pub struct ServeArguments {
    /// Where to answer /metrics and /healthz; 0.0.0.0:9843 opens them to the network
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9843")]
    pub listen: SocketAddr,
    /// How often the metrics change, and the length of a recorded time slice
    #[arg(short, long, default_value = "5s", value_parser = values::interval)]
    pub interval: Duration,
    /// Keep the latest recordings in this directory
    #[arg(long, value_name = "DIRECTORY")]
    pub record_dir: Option<PathBuf>,
    /// The most that those may take
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::room, requires = "record_dir")]
    pub record_size: ByteSize,
    /// The most series of one metric. Further ones are summed under overflow="true"
    #[arg(long, value_name = "COUNT", default_value_t = 5000, value_parser = value_parser!(u32).range(64..))]
    pub max_series: u32,
    /// Drop a series that has had nothing to count for this long
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = values::duration)]
    pub expire: Duration,
    /// Probe the ranks' CUDA, NCCL and cuFile calls
    #[arg(long, default_value = "off")]
    pub cuda: Switch,
    /// Sample the Python stacks of the jobs, to name the code that holds them up
    #[arg(long, default_value = "off")]
    pub python: Switch,
    /// NVIDIA's management library, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    pub nvml_lib: Option<PathBuf>,
    #[command(flatten)]
    pub users: UserArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Traces for users without privileges")]
pub struct UserArguments {
    /// Let each user trace their own processes through this socket [default: /run/stallscope/agent.sock]
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = DEFAULT_SOCKET)]
    pub user_socket: Option<PathBuf>,
    /// Let them probe their ranks' CUDA calls too. It needs CAP_SYS_ADMIN
    #[arg(long, requires = "user_socket")]
    pub user_cuda: bool,
    /// The most traces of one user at a time
    #[arg(long, value_name = "COUNT", default_value_t = 2, requires = "user_socket", value_parser = value_parser!(u16).range(1..))]
    pub user_max_traces: u16,
    /// The most traces of all users together
    #[arg(long, value_name = "COUNT", default_value_t = 4, requires = "user_socket", value_parser = value_parser!(u16).range(1..))]
    pub user_max_total: u16,
    /// The longest trace
    #[arg(long, value_name = "TIME", default_value = "1h", requires = "user_socket", value_parser = values::duration)]
    pub user_max_duration: Duration,
}
