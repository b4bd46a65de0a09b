//! The options that choose processes, devices and times.

use std::path::PathBuf;

use clap::{Args, builder::NonEmptyStringValueParser, value_parser};

use super::values::{self, When};
use crate::model::Selectors;

#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// A process and all its descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',',
          value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pids: Vec<u32>,

    /// The processes in a cgroup or below it
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,

    /// The processes that work on a GPU, and their loaders
    #[arg(long = "gpu", value_name = "INDEX|UUID", value_delimiter = ',')]
    pub gpus: Vec<String>,

    /// A Slurm job by its id, or a pod by its UID
    #[arg(long = "job", value_name = "ID", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    pub jobs: Vec<String>,
    /// A Kubernetes pod, through its restarts
    #[arg(long = "pod", value_name = "NAMESPACE/NAME", value_parser = values::pod)]
    pub pods: Vec<String>,
    /// A container, by its name or the start of its id
    #[arg(long = "container", value_name = "ID", value_parser = values::container)]
    pub containers: Vec<String>,
    /// Only the I/O on this device: a name from lsblk, or a path in /dev
    #[arg(long = "device", value_name = "NAME")]
    pub devices: Vec<String>,
}

impl Selection {
    pub fn selectors(&self) -> Selectors {
        Selectors {
            pids: self.pids.clone(),
            cgroups: self.cgroups.clone(),
            gpus: self.gpus.clone(),
            jobs: self.jobs.clone(),
            pods: self.pods.clone(),
            containers: self.containers.clone(),
            devices: self.devices.clone(),
            one_suffices: false,
        }
    }
}

// What every command that reads a recording takes.
#[derive(Args, Default)]
#[command(next_help_heading = "Selection")]
pub struct Excerpt {
    #[command(flatten)]
    pub selection: Selection,
    /// Only this node's recording
    #[arg(long = "host", value_name = "NAME", value_delimiter = ',')]
    pub hosts: Vec<String>,
    /// Start here: +90s after the start, -10m before the end, 03:15, or "2026-01-31 03:15"
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::when)]
    pub from: Option<When>,
    /// End here. Times are local, unless they end in Z or an offset
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = values::when)]
    pub to: Option<When>,
}
