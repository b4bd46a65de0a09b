//! Starts a live trace.

use std::{collections::BTreeSet, path::PathBuf, sync::mpsc::Sender, time::Duration};

use procfs::process::{Process, StatFlags, Status};
use tokio::sync::mpsc;

use super::{
    block::devices,
    bpf::preflight,
    clock::{self, Clock},
    cuda::feed::CudaFeed,
    describer::Describer,
    error::Error,
    feed::{Feed, QUEUED_INTERVALS},
    gpu::feed::GpuFeed,
    orders::Order,
    pollers::Pollers,
    probes::Probes,
    process::{cgroups::Cgroups, workloads},
    python::feed::PythonFeed,
    reader::Reader,
    sched::mounts::Mounts,
    sysfs::{self, host_and_kernel},
    user::caller::Caller,
};
use crate::model::{DeviceId, Header, Interval, Selection, Selectors, Source};

#[derive(Default)]
pub struct Settings {
    pub selectors: Selectors,
    /// The caller will start a COMMAND, as a child of its own.
    pub has_command: bool,
    pub description: String,
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub nvml_library: Option<PathBuf>,
    /// The process that writes the recording.
    pub recorder_pid: Option<u32>,
    /// NVML is kept open only while a process uses a GPU.
    pub releases_gpus: bool,
    /// An interval ends early rather than hold many thousands of processes.
    pub closes_early: bool,
    pub probes_cuda: bool,
    pub samples_python: bool,
}

/// A trace whose probes are attached.
pub(super) struct Attached {
    pub header: Header,
    pub clock: Clock,
    pub reader: Reader,
    pub intervals: mpsc::Receiver<Interval>,
    pub describer: Describer,
    pub orders: Sender<Order>,
}

/// Attaches the probes. The reader must then be run, and the feed read on another thread.
pub fn start_trace(settings: Settings) -> Result<(Header, Reader, Feed), Error> {
    preflight::privileges()?;
    let (samples_python, devices) = (settings.samples_python, find_devices(&settings.selectors)?);
    let Attached { header, clock, mut reader, intervals, mut describer, orders } =
        attach(settings, devices, None)?;
    let samples_python = samples_python && !header.is_off(Source::Python);
    reader.python = samples_python.then(|| PythonFeed::start(clock));
    let feed = Feed::new(
        intervals,
        move |interval| describer.describe(interval),
        move |processes, ranks| _ = orders.send(Order::Watch(processes, ranks)),
        reader.python.as_ref().map(PythonFeed::sampled),
    );
    Ok((header, reader, feed))
}

pub(super) fn find_devices(selectors: &Selectors) -> Result<BTreeSet<DeviceId>, Error> {
    selectors.devices.iter().map(|name| devices::find(name)).collect()
}

pub(super) fn attach(
    settings: Settings,
    devices: BTreeSet<DeviceId>,
    caller: Option<&Caller>,
) -> Result<Attached, Error> {
    let Settings { selectors, interval, duration, description, .. } = settings;
    preflight::pid_namespace()?;
    preflight::lockdown()?;
    let pids: Vec<u32> =
        selectors.pids.iter().map(|&pid| process_of(pid)).collect::<Result<_, _>>()?;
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
    let mut probes = Probes::attach(&cgroup_keys, every_process, caller)?;
    let (mut off, mut nvme) = (probes.off.clone(), probes.nvme());
    nvme.attach_new().into_iter().for_each(|(needs, reason)| off.add(needs.source, reason));
    let mut notes = off.notes();
    notes.extend(nvme.note_waiting());
    let loaded = probes.loaded();

    release_freed_memory();
    let clock = Clock::now();
    let (sender, intervals) = mpsc::channel(QUEUED_INTERVALS);
    let cuda = probes.cuda.take().filter(|_| settings.probes_cuda);
    let client_uid = caller.map(|caller| caller.credentials.uid);
    let mut reader = Reader::new(probes, gpu_feed, caller, clock, interval, duration, sender);
    reader.cuda = cuda.map(|parts| CudaFeed::start(parts, clock, client_uid));
    reader.closes_early = settings.closes_early;
    reader.select_trees(&pids, settings.has_command)?;
    let (orders, pollers) = (reader.orders(is_by_name), Pollers::start(nvme, clock, &off));
    let mounts =
        Mounts::new(caller.map(|caller| reader.processes().find(caller.pid).unwrap_or_default()));
    let describer =
        Describer::new(cgroups, mounts, Vec::from_iter(devices.clone()), pollers, notes);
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
    Ok(Attached { header, clock, reader, intervals, describer, orders })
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
pub(super) fn process_of(pid: u32) -> Result<u32, Error> {
    let Ok(process) = Process::new(pid as i32) else {
        // /proc may hide it. The kernel side has the last word.
        return Ok(pid);
    };
    if process.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0) {
        return Err(Error::KernelThread(pid));
    }
    Ok(sysfs::of_process::<Status>(pid, "status").map_or(pid, |status| status.tgid as u32))
}
