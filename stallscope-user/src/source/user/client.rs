//! The user's side of a trace through the agent. It reads the CUDA libraries and samples Python
//! itself, with no more than the user's own rights.

use std::{
    collections::BTreeSet,
    env,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Sender, channel},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::mpsc;

use super::protocol::{self, Accepted, MOST_DESCRIPTORS, Reply, Request, Update, VERSION};
use crate::model::{Interval, Owner};
use crate::source::{
    bpf::preflight,
    cuda::search::{Finding, Ranks, start_search},
    error::Error,
    feed::{Feed, QUEUED_INTERVALS},
    python::feed::PythonFeed,
    start::{Settings, find_devices, process_of},
};

pub const DEFAULT_SOCKET: &str = "/run/stallscope/agent.sock";
/// Attaching takes under a second, and some tens of seconds on a node that is overwhelmed.
const REPLY_PATIENCE: Duration = Duration::from_secs(60);
/// So many fit in a message.
const PROCESSES_AN_UPDATE: usize = 2048;
const NO_CUDA: &str = "the ranks' CUDA calls are not seen. Ask the node's operator to add --user-cuda to `stallscope serve`";
const IN_NAMESPACE: &str = "in a PID namespace, a trace through the agent has no Python code and no CUDA calls, and shows the host's PIDs";

pub fn socket_path() -> PathBuf {
    env::var_os("STALLSCOPE_SOCKET").map_or(DEFAULT_SOCKET.into(), PathBuf::from)
}

/// A trace that the agent has accepted.
pub struct Connection {
    /// The recording comes over it. Closing its writing half ends the trace.
    pub socket: Arc<UnixStream>,
    /// Takes that recording's intervals.
    pub intervals: mpsc::Sender<Interval>,
    pub feed: Feed,
}

/// None if this process can trace by itself.
pub fn connect_if_unprivileged(settings: &Settings) -> Result<Option<Connection>> {
    let Err(lack) = preflight::privileges() else { return Ok(None) };
    let path = socket_path();
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Err(lack.into());
    }
    // Before it connects, so that a mistake does not count against the user's limits.
    let (request, pidfds) = request(settings)?;
    let socket = UnixStream::connect(&path).with_context(|| {
        format!("no privileges to trace, and the node's agent cannot be reached at {}. Use sudo, or ask the operator to check `stallscope serve --user-socket`", path.display())
    })?;
    // If the agent has refused already, its reason can still be read.
    _ = protocol::send(&socket, &request, &Vec::from_iter(pidfds.iter().map(AsFd::as_fd)));
    socket.set_read_timeout(Some(REPLY_PATIENCE))?;
    let Ok(Some((reply, _))) = protocol::receive::<Reply>(&socket) else {
        bail!(
            "the node's agent does not answer at {}. Ask the operator to check it",
            path.display()
        );
    };
    let accepted = reply.map_err(|reason| {
        // The agent closes the socket once this attempt no longer counts as a running trace.
        _ = io::copy(&mut &socket, &mut io::sink());
        anyhow!("the node's agent refuses: {reason}")
    })?;
    socket.set_read_timeout(None)?;
    let (socket, (intervals, received)) = (Arc::new(socket), mpsc::channel(QUEUED_INTERVALS));
    let feed = feed(settings, &accepted, received, start_sending(Arc::clone(&socket)));
    Ok(Some(Connection { socket, intervals, feed }))
}

fn request(settings: &Settings) -> Result<(Request, Vec<OwnedFd>)> {
    let selectors = &settings.selectors;
    for (option, is_given) in [
        ("--cgroup", !selectors.cgroups.is_empty()),
        ("--pod", !selectors.pods.is_empty()),
        ("--container", !selectors.containers.is_empty()),
        ("--nvml-lib", settings.nvml_library.is_some()),
    ] {
        ensure!(
            !is_given,
            "{option} takes sudo. Through the node's agent, select by --pid, --job, --gpu or a COMMAND"
        );
    }
    ensure!(
        selectors.pids.len() <= MOST_DESCRIPTORS,
        "the node's agent takes at most {MOST_DESCRIPTORS} PIDs. Give their common ancestor"
    );
    let pin = |&pid: &u32| {
        let process = Pid::from_raw(process_of(pid)? as i32);
        process
            .and_then(|own| pidfd_open(own, PidfdFlags::empty()).ok())
            .ok_or(Error::NoProcess(pid))
    };
    let request = Request {
        version: VERSION,
        pids: selectors.pids.clone(),
        jobs: selectors.jobs.clone(),
        gpus: selectors.gpus.clone(),
        devices: find_devices(selectors)?,
        has_command: settings.has_command,
        description: settings.description.replace("all processes", "your processes"),
        interval: settings.interval,
        duration: settings.duration,
    };
    Ok((request, selectors.pids.iter().map(pin).collect::<Result<_, _>>()?))
}

type Outgoing = (Update, Option<Arc<File>>);

/// On a thread of its own, since the agent reads at its own pace.
fn start_sending(socket: Arc<UnixStream>) -> Sender<Outgoing> {
    let (sender, updates) = channel::<Outgoing>();
    thread::spawn(move || {
        updates.iter().try_for_each(|(update, file)| {
            protocol::send(&socket, &update, file.as_ref().map(|file| file.as_fd()).as_slice())
        })
    });
    sender
}

fn feed(
    settings: &Settings,
    &Accepted { clock, probes_cuda }: &Accepted,
    intervals: mpsc::Receiver<Interval>,
    updates: Sender<Outgoing>,
) -> Feed {
    let (note, notes) = channel::<String>();
    // The intervals have the host's PIDs.
    let knows_pids = preflight::pid_namespace().is_ok();
    if !knows_pids && (settings.samples_python || settings.probes_cuda) {
        _ = note.send(IN_NAMESPACE.into());
    }
    let offers = updates.clone();
    let report = move |finding| match finding {
        Finding::Library(rank, library) if probes_cuda => {
            _ = offers
                .send((Update::Library { rank, entries: library.entries }, Some(library.file)))
        }
        Finding::Library(..) => _ = note.send(NO_CUDA.into()),
        Finding::Note(text) => _ = note.send(text),
    };
    let search = (knows_pids && settings.probes_cuda).then(|| start_search(report));
    let python = (knows_pids && settings.samples_python).then(|| PythonFeed::start(clock));
    let (sampled, mut noted) = (python.as_ref().map(PythonFeed::sampled), BTreeSet::new());
    let complete = move |mut interval: Interval| {
        interval.notes.extend(notes.try_iter().filter(|note| noted.insert(note.clone())));
        if let Some(python) = &python {
            let has_exited =
                |owner: &Owner| owner.process().is_some_and(|facts| facts.exited_ns.is_some());
            interval
                .owners
                .iter()
                .filter(|(_, owner)| has_exited(owner))
                .for_each(|(id, _)| python.forget(*id));
            python.collect(&mut interval);
        }
        interval
    };
    let order_watch = move |mut rest: Vec<_>, ranks: Ranks| {
        loop {
            let processes = rest.split_off(rest.len().saturating_sub(PROCESSES_AN_UPDATE));
            _ = updates.send((Update::Watch { processes, ranks: ranks.clone() }, None));
            if rest.is_empty() {
                break;
            }
        }
        // Only now, since the agent takes libraries only for the ranks that it knows.
        search.iter().for_each(|search| _ = search.send(ranks.clone()));
    };
    Feed::new(intervals, complete, order_watch, sampled)
}
