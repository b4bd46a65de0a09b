//! `serve --user-socket`. It reads nothing from a client, and hands each to a process of its own.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::sockopt::socket_peercred,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{quota::Quota, user_trace::ROLE};
use crate::commands::cli::UserArguments;
use crate::render::message;
use crate::source::{
    own_program,
    user::{refuse, session::Terms},
};

/// Beyond the longest trace, for attaching and for the client to take the last intervals.
const GRACE: Duration = Duration::from_secs(90);

/// A refusal takes a moment, unless the client has made its socket slow to close.
const MOST_REFUSALS_AT_ONCE: usize = 256;

/// Dropping it removes the socket's file.
pub struct UserSocket {
    path: PathBuf,
    listener: UnixListener,
    gate: Arc<Gate>,
    most_connections: usize,
}

struct Gate {
    terms: Terms,
    quota: Mutex<Quota>,
}

impl UserSocket {
    /// None unless the operator has asked for it.
    pub fn bind(arguments: &UserArguments, nvml_library: Option<PathBuf>) -> Result<Option<Self>> {
        let Some(path) = arguments.user_socket.clone() else { return Ok(None) };
        let (longest, probes_cuda) = (arguments.user_max_duration, arguments.user_cuda);
        let terms = Terms { longest, probes_cuda, nvml_library };
        terms.check_capabilities()?;
        let listener = listen(&path)
            .with_context(|| format!("cannot listen on --user-socket {}", path.display()))?;
        let quota = Quota::new(arguments.user_max_traces.into(), arguments.user_max_total.into());
        let most_connections = usize::from(arguments.user_max_total) + MOST_REFUSALS_AT_ONCE;
        Ok(Some(Self {
            path,
            listener,
            most_connections,
            gate: Arc::new(Gate { terms, quota: Mutex::new(quota) }),
        }))
    }

    pub fn start_serving(&self) -> io::Result<()> {
        let (listener, gate) = (self.listener.try_clone()?, Arc::clone(&self.gate));
        let most_connections = self.most_connections;
        thread::spawn(move || {
            for socket in listener.incoming() {
                // Each connection's thread holds one.
                while Arc::strong_count(&gate) > most_connections {
                    thread::sleep(Duration::from_millis(100));
                }
                let gate = Arc::clone(&gate);
                // Even closing a socket can wait, on a descriptor that the client has sent along.
                let serving = socket
                    .and_then(|socket| thread::Builder::new().spawn(move || gate.serve(&socket)));
                // That bounds the work for refusals. An error is most likely a lack of descriptors.
                thread::sleep(Duration::from_millis(if serving.is_ok() { 1 } else { 100 }));
            }
        });
        message(&format!("users can trace their own processes through {}", self.path.display()));
        Ok(())
    }
}

impl Drop for UserSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn listen(path: &Path) -> Result<UnixListener> {
    if let Some(folder) =
        path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
    {
        DirBuilder::new().mode(0o755).create(folder)?;
        // Whatever the umask is.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    match fs::symlink_metadata(path).map(|found| found.file_type().is_socket()) {
        Ok(false) => bail!("a file of another kind is there. Give another path"),
        Ok(true) if UnixStream::connect(path).is_ok() => {
            bail!("another agent listens there. End it, or give another path")
        }
        // An agent that was killed has left it.
        Ok(true) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

impl Gate {
    /// The socket stays open until the trace's place is free, so that its user can start the next.
    fn serve(&self, socket: &UnixStream) {
        let Ok(uid) = socket_peercred(socket).map(|peer| peer.uid.as_raw()) else { return };
        let quota = || self.quota.lock().expect("no holder of the lock panics");
        let admitted = quota().admit(uid, Instant::now());
        if let Err(refusal) = admitted {
            return refuse(socket, refusal.to_string());
        }
        message(&format!("the user {uid} asks for a trace"));
        if let Err(error) = self.trace(socket) {
            message(&format!("a trace for the user {uid} failed: {error}"));
        }
        quota().release(uid);
    }

    fn trace(&self, socket: &UnixStream) -> io::Result<()> {
        let mut child = own_program(ROLE)
            .arg(serde_json::to_string(&self.terms)?)
            .stdin(OwnedFd::from(socket.try_clone()?))
            .stdout(Stdio::null())
            .spawn()?;
        let limit = Timespec::try_from(self.terms.longest + GRACE).expect("it is under a year");
        let exited = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).and_then(|pidfd| {
            rustix::io::retry_on_intr(|| {
                poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&limit))
            })
        });
        if exited != Ok(1) {
            child.kill()?;
        }
        let status = child.wait()?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}
