//! The agent's side of one user's trace. It runs in a process of its own, which the client may stall.

use std::{
    collections::BTreeSet,
    fs,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use humantime::format_duration;
use procfs::ProcessCGroups;
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{
    allow_list::AllowList,
    caller::{Caller, live_pid},
    protocol::{self, Accepted, Reply, Request, Update, VERSION},
};
use crate::model::{Header, OwnerId, Selectors, Workload};
use crate::source::{
    cuda::search::Offer,
    error::Error,
    feed::Feed,
    orders::Order,
    reader::Reader,
    start::{Attached, Settings, attach},
    sysfs::of_process,
};

/// A client sends its request as soon as it has connected.
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
/// The agent's cgroup pays for the work of each interval.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// A client sends an update for each interval, and one for each library of each rank.
const PAUSE_AFTER_UPDATE: Duration = Duration::from_millis(10);
/// Each holds a descriptor. Eight ranks have some 32 libraries.
const MOST_LIBRARIES: usize = 512;
/// Of each kind. The kernel side has a table of the selected cgroups.
const MOST_SELECTORS: usize = protocol::MOST_DESCRIPTORS;
const YOURS: &str = "Without privileges you can trace only processes that have your user and group ids, \
    are dumpable, and have no more capabilities than you. Any other takes sudo";

/// What the operator allows each trace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub longest: Duration,
    pub probes_cuda: bool,
    pub nvml_library: Option<PathBuf>,
}

impl Terms {
    /// Whether this process has what it takes to keep to them.
    pub fn check_capabilities(&self) -> Result<()> {
        let held = capabilities(None)?.effective;
        ensure!(
            held.contains(CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH),
            "--user-socket needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, to tell who calls. Add them, or run it as root"
        );
        ensure!(
            !self.probes_cuda || held.contains(CapabilitySet::SYS_ADMIN),
            "--user-cuda needs CAP_SYS_ADMIN. Add that, or leave the option out"
        );
        Ok(())
    }
}

/// If the agent's cgroup runs out of memory, the kernel is to kill this process and not the agent.
pub fn yield_memory() {
    // It is only a preference.
    _ = fs::write("/proc/self/oom_score_adj", "1000");
}

pub struct Session {
    pub header: Header,
    pub reader: Reader,
    /// It has only what the user may see.
    pub feed: Feed,
    /// Resolves when the client has ended the trace, has died, or has broken the protocol.
    pub closed: oneshot::Receiver<()>,
}

/// Answers the client either way. The caller must then send it the recording.
pub fn accept(socket: &UnixStream, terms: &Terms) -> Option<Session> {
    start(socket, terms).map_err(|error| protocol::refuse(socket, format!("{error:#}"))).ok()
}

fn start(socket: &UnixStream, terms: &Terms) -> Result<Session> {
    let caller = Caller::of(socket).context("it cannot tell who you are")?;
    let (request, pidfds) = read_request(socket).context("it cannot read the request")?;
    check_limits(&request, pidfds.len(), terms)?;
    let Request { pids: own_pids, jobs, gpus, has_command, description, interval, .. } = request;
    let not_yours = |pid: u32| anyhow!("PID {pid} is not yours, or has exited. {YOURS}");
    let pinned = || own_pids.iter().zip(&pidfds);
    let pids = pinned().map(|(own, pidfd)| live_pid(pidfd).ok_or_else(|| not_yours(*own)));
    let mut selectors =
        Selectors { pids: pids.collect::<Result<_>>()?, jobs, gpus, ..Selectors::default() };
    let takes_all = selectors.takes_every_process() && !has_command;
    if takes_all {
        // Of which only the caller's are selected.
        selectors.cgroups.push("/".into());
    }
    let jobs = selectors.jobs.clone();
    // The same for a job that does not exist, and without the list of those that do.
    let no_job = || {
        anyhow!("you have no process in the job {} on this node. {YOURS}", jobs.join(", or in "))
    };
    let settings = Settings {
        selectors,
        has_command,
        description,
        interval,
        duration: request.duration,
        nvml_library: terms.nvml_library.clone(),
        probes_cuda: terms.probes_cuda,
        ..Settings::default()
    };
    let Attached { header, clock, mut reader, intervals, mut describer, orders } =
        attach(settings, request.devices, Some(&caller)).map_err(|error| match error {
            Error::NoWorkload { .. } | Error::NoCgroup(_) => no_job(),
            Error::NoProcess(_) | Error::KernelThread(_) => {
                anyhow!("a PID is not yours, or has exited. {YOURS}")
            }
            error => error.into(),
        })?;

    reader.outlasts_selection |= takes_all;

    // A process that is alive now has had its PID all along.
    let processes = reader.processes();
    let is_theirs = |pidfd: &OwnedFd| {
        live_pid(pidfd)
            .and_then(|pid| processes.find(pid))
            .is_some_and(|id| processes.is_visible(id))
    };
    ensure!(is_theirs(&caller.pidfd), "it serves no setuid program, and none that is not dumpable");
    if let Some((pid, _)) = pinned().find(|(_, pidfd)| !is_theirs(pidfd)) {
        return Err(not_yours(*pid));
    }
    let own_jobs = BTreeSet::from_iter(
        processes.selected().filter(|id| processes.is_visible(*id)).flat_map(jobs_of),
    );
    // Those of the header have no cgroup of their name, and are found by the caller's own ranks.
    if jobs.iter().any(|job| !own_jobs.contains(job) && !header.selection.jobs.contains(job)) {
        return Err(no_job());
    }

    protocol::send(socket, &Reply::Ok(Accepted { clock, probes_cuda: terms.probes_cuda }), &[])?;
    let ((open, closed), updates) = (oneshot::channel(), socket.try_clone()?);
    thread::spawn(move || {
        _ = pass_updates_on(&updates, &orders);
        drop(open);
    });
    let mut allow_list = AllowList::default();
    let complete = move |interval| allow_list.apply(describer.describe(interval));
    let feed = Feed::new(intervals, complete, |_, _| {}, None);
    Ok(Session { header, reader, feed, closed })
}

/// One for each hierarchy of cgroups in which it is in a job.
fn jobs_of(id: OwnerId) -> impl Iterator<Item = String> {
    let found = id.pid().and_then(|pid| of_process::<ProcessCGroups>(pid, "cgroup").ok());
    found.into_iter().flatten().filter_map(|own| Workload::of(&own.pathname).job())
}

/// A timeout on each read would let a client send a byte now and then.
fn read_request(socket: &UnixStream) -> Result<(Request, Vec<OwnedFd>)> {
    let ((_reading, done), watched) = (channel::<()>(), socket.try_clone()?);
    thread::spawn(move || {
        if done.recv_timeout(REQUEST_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            _ = watched.shutdown(Shutdown::Read);
        }
    });
    let late = || format!("none came within {}", format_duration(REQUEST_PATIENCE));
    protocol::receive(socket)?.with_context(late)
}

fn check_limits(request: &Request, descriptors: usize, terms: &Terms) -> Result<()> {
    let Request { version, pids, jobs, gpus, devices, interval, duration, .. } = request;
    let (release, longest) = (env!("CARGO_PKG_VERSION"), format_duration(terms.longest));
    ensure!(
        *version == VERSION,
        "it is stallscope {release}, and speaks another protocol. Install that release"
    );
    ensure!(pids.len() == descriptors, "each PID must come with a pidfd");
    ensure!(
        jobs.len().max(gpus.len()).max(devices.len()) <= MOST_SELECTORS,
        "it takes at most {MOST_SELECTORS} selectors of each kind"
    );
    ensure!(
        (SHORTEST_INTERVAL..=Duration::from_hours(1)).contains(interval),
        "it takes an --interval from {} to 1h",
        format_duration(SHORTEST_INTERVAL)
    );
    ensure!(
        duration.is_none_or(|duration| duration <= terms.longest),
        "it traces for at most {longest}. Give a shorter --duration, or ask the operator to raise --user-max-duration"
    );
    Ok(())
}

fn pass_updates_on(socket: &UnixStream, orders: &Sender<Order>) -> Result<()> {
    let mut libraries = 0..MOST_LIBRARIES;
    while let Some((update, mut descriptors)) = protocol::receive(socket)? {
        match (update, descriptors.pop()) {
            (Update::Watch { processes, ranks }, _) => {
                orders.send(Order::Watch(processes, ranks)).ok()
            }
            (Update::Library { rank, entries }, Some(file)) => libraries.next().and_then(|_| {
                orders.send(Order::Probe(Offer { rank, file: file.into(), entries })).ok()
            }),
            (Update::Library { .. }, None) => bail!("a library lacks its descriptor"),
        };
        thread::sleep(PAUSE_AFTER_UPDATE);
    }
    Ok(())
}
