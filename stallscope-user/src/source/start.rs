//! Starts a live trace.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use procfs::process::{Process, StatFlags, Status};
use tokio::sync::mpsc;

use super::{
    block::devices,
    bpf::preflight,
    clock::{self, Clock},
    cuda::feed::CudaFeed,
    error::Error,
    feed::Feed,
    gpu::feed::GpuFeed,
    pollers::Pollers,
    probes::Probes,
    process::{cgroups::Cgroups, workloads},
    python::feed::PythonFeed,
    reader::Reader,
    sysfs::{self, host_and_kernel},
};
use crate::model::{Header, Selection, Selectors, Source};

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
    /// The processes that write the tracer's files, and the one of them that writes the recording.
    pub helper_pids: Vec<u32>,
    pub recorder_pid: Option<u32>,
    /// NVML is kept open only while a process uses a GPU.
    pub releases_gpus: bool,
    /// An interval ends early rather than hold many thousands of processes.
    pub closes_early: bool,
    pub probes_cuda: bool,
    pub samples_python: bool,
}

/// Attaches the probes. The reader must then be run, and the feed read on another thread.
pub fn start_trace(settings: Settings) -> Result<(Header, Reader, Feed), Error> {
    let Settings { selectors, interval, duration, description, .. } = settings;
    preflight::privileges()?;
    preflight::pid_namespace()?;
    preflight::lockdown()?;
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
    let is_by_id = !(pids.is_empty() && cgroup_keys.is_empty() && gpus.is_empty());
    let every_process = !(is_by_id || is_by_name || settings.has_command);
    let mut probes = Probes::attach(&cgroup_keys, every_process)?;
    let (mut off, mut nvme) = (probes.off.clone(), probes.nvme());
    nvme.attach_new().into_iter().for_each(|(needs, reason)| off.add(needs.source, reason));
    let mut notes = off.notes();
    notes.extend(nvme.note_waiting());
    let loaded = probes.loaded();

    release_freed_memory();
    let clock = Clock::now();
    let (sender, intervals) = mpsc::channel(QUEUED_INTERVALS);
    let cuda = probes.cuda.take().filter(|_| settings.probes_cuda);
    let cuda = cuda.map(|parts| CudaFeed::start(parts, clock));
    let ranks = cuda.as_ref().map(CudaFeed::rank_sender);
    let mut reader = Reader::new(probes, gpu_feed, cuda, clock, interval, duration, sender);
    reader.closes_early = settings.closes_early;
    reader.select_trees(&pids, &settings.helper_pids)?;
    let (watcher, pollers) = (reader.watcher(is_by_name), Pollers::start(nvme, clock, &off));
    let mut feed = Feed::new(
        intervals,
        watcher,
        ranks,
        cgroups,
        Vec::from_iter(devices.clone()),
        pollers,
        notes,
    );
    if settings.samples_python && !off.has(Source::Python) {
        let python = PythonFeed::start(clock);
        (feed.sampled, reader.python) = (Some(python.sampled()), Some(python));
    }
    let has_trees = settings.has_command || !pids.is_empty();
    let Selectors { pods, .. } = selectors;
    let selection = Selection { every_process, has_trees, gpus, pods, jobs, devices, description };
    let (host, kernel) = host_and_kernel();
    let header = Header {
        host,
        kernel,
        started_unix_ns: clock.unix_ns,
        interval_ns: interval.as_nanos() as u64,
        misses_throttling: off.has(Source::Throttle),
        sources_off: off.names(),
        release: env!("CARGO_PKG_VERSION").into(),
        clock_error_ns: clock::wall_clock_error_ns(),
        has_stretches: true,
        probes: loaded,
        recorder_pid: settings.recorder_pid,
        selection,
    };
    Ok((header, reader, feed))
}

/// Parsing BTF takes tens of megabytes for a moment, which glibc would keep.
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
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
