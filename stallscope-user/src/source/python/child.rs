//! Starts the child, asks it, and replaces it when it crashes or hangs.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Stdio},
    time::Duration,
};

use procfs::process::Stat;

use super::protocol::{Failure, Reply, Stacks};
use crate::model::SECOND_NS;
use crate::source::{
    helpers::{PYTHON_HELPER, own_program},
    sysfs::of_process,
};

/// The slowest honest answer, which parses a binary on a busy CPU, takes a quarter of this.
const PATIENCE: Duration = Duration::from_secs(2);
/// A child that waits on a dead mount may outlive being killed. With so many, no more are started.
const MOST_STUCK: usize = 4;

#[derive(Default)]
pub struct StackReader {
    running: Option<Running>,
    killed: Vec<Child>,
    /// Of all the children so far.
    pub cpu_ns: u64,
}

struct Running {
    child: Child,
    socket: BufReader<UnixStream>,
    cpu_ns: u64,
}

impl Running {
    fn start() -> io::Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        own.set_read_timeout(Some(PATIENCE))?;
        let child = own_program(PYTHON_HELPER)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(own), cpu_ns: 0 })
    }

    fn ask(&mut self, pid: u32) -> io::Result<Reply> {
        self.socket.get_mut().write_all(format!("{pid}\n").as_bytes())?;
        let mut line = Vec::new();
        self.socket.read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// For a child that can no longer say.
    fn measure_cpu_ns(&self) -> Option<u64> {
        let stat = of_process::<Stat>(self.child.id(), "stat").ok()?;
        Some((stat.utime + stat.stime) * (SECOND_NS / procfs::ticks_per_second()))
    }
}

impl StackReader {
    /// The outer error is for a child that cannot be started.
    pub fn read(&mut self, pid: u32) -> io::Result<Result<Stacks, Failure>> {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        // One that was killed between two questions is no process's fault.
        self.running.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        let running = match &mut self.running {
            Some(running) => running,
            None if self.killed.len() < MOST_STUCK => self.running.insert(Running::start()?),
            None => return Err(io::Error::other("the earlier ones are stuck on a filesystem")),
        };
        let reply = running.ask(pid);
        let cpu_ns = reply.as_ref().map(|reply| reply.cpu_ns).ok();
        let cpu_ns = cpu_ns.or_else(|| running.measure_cpu_ns()).unwrap_or(0);
        self.cpu_ns += cpu_ns.saturating_sub(std::mem::replace(&mut running.cpu_ns, cpu_ns));
        Ok(reply.map_or_else(|error| Err(self.give_up(&error)), |reply| reply.stacks))
    }

    fn give_up(&mut self, error: &io::Error) -> Failure {
        self.kill();
        if error.kind() == ErrorKind::WouldBlock { Failure::TimedOut } else { Failure::Crashed }
    }

    fn kill(&mut self) {
        if let Some(Running { mut child, .. }) = self.running.take() {
            _ = child.kill();
            self.killed.push(child);
        }
    }
}

impl Drop for StackReader {
    fn drop(&mut self) {
        self.kill();
        // Only the sampler's thread waits here, and nothing waits for that.
        self.killed.iter_mut().for_each(|child| _ = child.wait());
    }
}
