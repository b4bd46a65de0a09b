//! Makes intervals from the running system. No other module touches BPF, NVML, /proc or /sys.

mod aggregate;
mod cgroups;
mod clock;
mod describe;
mod devices;
mod error;
mod examine;
mod gpu;
mod kernel;
mod mounts;
mod processes;
mod reader;
mod survey;
mod sysfs;
mod usage;
mod workloads;

use std::{collections::BTreeSet, path::PathBuf, task::Poll, time::Duration};

#[cfg(feature = "internals")]
pub use aggregate::speed::records_per_second;
pub use error::Error;
pub use examine::examine;
use procfs::process::{Process, StatFlags, Status};
pub use reader::Reader;
use tokio::sync::mpsc::{self, error::TryRecvError};
pub use usage::own_usage;

use self::{
    cgroups::Cgroups,
    clock::Clock,
    describe::Describer,
    gpu::GpuFeed,
    kernel::{Probes, preflight},
    survey::Surveys,
};
use crate::model::{Header, Interval, OwnerId, Selection, Selectors};

/// With the queue full, the reader merges further intervals into one.
const QUEUED_INTERVALS: usize = 4;

#[derive(Default)]
pub struct Settings {
    pub selectors: Selectors,
    /// The caller will start a COMMAND, as this process's only child.
    pub has_command: bool,
    pub description: String,
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub nvml_library: Option<PathBuf>,
    pub is_recorded: bool,
    /// NVML is kept open only while a process uses a GPU.
    pub releases_gpus: bool,
}

/// Attaches the probes. The reader must then be run, and the feed read on another thread.
pub fn start(settings: Settings) -> Result<(Header, Reader, Feed), Error> {
    let selectors = settings.selectors;
    preflight::check()?;
    let pids: Vec<u32> =
        selectors.pids.iter().map(|&pid| process_of(pid)).collect::<Result<_, _>>()?;
    let devices: BTreeSet<_> =
        selectors.devices.iter().map(|name| devices::find(name)).collect::<Result<_, _>>()?;
    let mut cgroups = Cgroups::mounted()?;
    let mut cgroup_keys = Vec::new();
    let (of_workloads, jobs) = workloads::cgroups_of(&selectors, &cgroups)?;
    let is_by_name = !(selectors.pods.is_empty() && jobs.is_empty());
    for path in selectors.cgroups.iter().chain(&of_workloads) {
        cgroup_keys.extend(cgroups.select(path)?);
    }
    let mut gpu_feed = GpuFeed::start(settings.nvml_library, settings.releases_gpus);
    let gpus = gpu_feed.select(&selectors.gpus)?;
    let every_process = pids.is_empty()
        && cgroup_keys.is_empty()
        && gpus.is_empty()
        && !is_by_name
        && !settings.has_command;
    let probes = Probes::attach(&cgroup_keys, every_process)?;
    let misses_throttling = !probes.sees_throttling;
    let mut nvme = probes.nvme();
    let mut notes = nvme.attach_new();
    notes.extend(nvme.note_waiting());
    let loaded = probes.loaded();
    if !probes.sees_io_uring {
        notes.push("waits in io_uring count as idle: telling them needs Linux 5.18".into());
    }

    release_freed_memory();
    let clock = Clock::now();
    let (sender, intervals) = mpsc::channel(QUEUED_INTERVALS);
    let mut reader =
        Reader::new(probes, gpu_feed, clock, settings.interval, settings.duration, sender);
    if is_by_name {
        reader.follow_names();
    }
    reader.select_trees(&pids)?;
    let watcher = reader.watcher();
    let describer = Describer::new(
        cgroups,
        devices.iter().copied().collect(),
        Surveys::start(nvme, clock),
        notes,
    );
    let (host, kernel) = host_and_kernel();
    let header = Header {
        host,
        kernel,
        started_unix_ns: clock.unix_ns,
        interval_ns: settings.interval.as_nanos() as u64,
        misses_throttling,
        release: env!("CARGO_PKG_VERSION").into(),
        clock_error_ns: clock::wall_clock_error_ns(),
        probes: loaded,
        recorder_pid: settings.is_recorded.then(std::process::id),
        selection: Selection {
            every_process,
            gpus,
            pods: selectors.pods,
            jobs,
            devices,
            description: settings.description,
        },
    };
    Ok((header, reader, Feed { intervals, describer, watcher, watched: BTreeSet::new() }))
}

/// Parsing BTF takes tens of megabytes for a moment, which glibc would keep.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

fn host_and_kernel() -> (String, String) {
    let system = rustix::system::uname();
    // A pod's own host name is not its node's.
    let chosen = std::env::var("STALLSCOPE_HOST").ok().filter(|name| !name.is_empty());
    (
        chosen.unwrap_or_else(|| system.nodename().to_string_lossy().into_owned()),
        system.release().to_string_lossy().into_owned(),
    )
}

/// `top -H` shows threads' ids, which stand for their process here.
fn process_of(pid: u32) -> Result<u32, Error> {
    let Ok(process) = Process::new(pid as i32) else {
        // /proc may hide it. The kernel side has the last word.
        return Ok(pid);
    };
    if process.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0) {
        return Err(Error::KernelThread(pid));
    }
    Ok(sysfs::of_process::<Status>(pid, "status").map_or(pid, |status| status.tgid as u32))
}

/// The intervals of a live trace. Dropping it ends the trace.
pub struct Feed {
    intervals: mpsc::Receiver<Interval>,
    describer: Describer,
    watcher: std::sync::mpsc::Sender<OwnerId>,
    watched: BTreeSet<OwnerId>,
}

impl Feed {
    /// Has the threads of these processes watched. Which ones feed a GPU is a conclusion, and to
    /// watch all until then would slow every context switch on the node.
    pub fn watch(&mut self, processes: impl Iterator<Item = OwnerId>) {
        let before = std::mem::replace(&mut self.watched, processes.collect());
        self.watched.difference(&before).for_each(|id| _ = self.watcher.send(*id));
    }

    /// Ready with None at the end.
    pub fn poll(&mut self) -> Poll<Option<Interval>> {
        match self.intervals.try_recv() {
            Ok(interval) => Poll::Ready(Some(self.described(interval))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        }
    }

    fn described(&mut self, mut interval: Interval) -> Interval {
        self.describer.describe(&mut interval);
        interval
    }
}

impl Iterator for Feed {
    type Item = Interval;

    fn next(&mut self) -> Option<Interval> {
        let interval = self.intervals.blocking_recv()?;
        Some(self.described(interval))
    }
}
