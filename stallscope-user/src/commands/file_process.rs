//! A child process that makes the calls on a path which the user has named.
//!
//! That path may be on the very storage that hangs. A thread would not do: a process cannot exit
//! while one of its threads is in such a call, and not even SIGKILL ends most of them.

use std::{
    ffi::CString,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    marker::PhantomData,
    net::Shutdown,
    os::unix::net::UnixStream,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Serialize, de::DeserializeOwned};

use super::signals;
use crate::source::FILE_HELPER;

/// Far longer than a working disk takes for a call, and short enough for a person who waits.
pub const OVERDUE_AFTER: Duration = Duration::from_secs(3);

/// What the child does.
pub trait Files {
    type Request: Serialize + DeserializeOwned;
    type Reply: Serialize + DeserializeOwned;

    fn handle(&mut self, request: Self::Request, bytes: &[u8]) -> anyhow::Result<Self::Reply>;
}

/// Shows other threads for how long the child has been at its present request.
#[derive(Clone, Default)]
pub struct Waiting(Arc<Mutex<Option<Instant>>>);

impl Waiting {
    pub fn so_far(&self) -> Duration {
        self.0.lock().expect("no holder panics").map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn is_overdue(&self) -> bool {
        self.so_far() > OVERDUE_AFTER
    }

    /// Waits for as long as the disk keeps answering. Returns whether it is done.
    pub fn wait_until(&self, is_done: impl Fn() -> bool) -> bool {
        while !is_done() && !self.is_overdue() {
            thread::sleep(Duration::from_millis(2));
        }
        is_done()
    }

    fn during<T>(&self, call: impl FnOnce() -> T) -> T {
        *self.0.lock().expect("no holder panics") = Some(Instant::now());
        let result = call();
        *self.0.lock().expect("no holder panics") = None;
        result
    }
}

/// The child ends when this is closed or dropped, or when this process dies.
pub struct FileProcess<F> {
    socket: BufReader<UnixStream>,
    pid: Pid,
    pub waiting: Waiting,
    files: PhantomData<fn() -> F>,
}

impl<F: Files> FileProcess<F> {
    /// Call while this process has one thread, and before it attaches any probe.
    ///
    /// A child that hangs would hold the standard streams open, and whoever reads those would wait
    /// for it. So it keeps them only if its path may stand for one.
    pub fn fork(files: F, keeps_streams: bool) -> io::Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        // SAFETY: there is no other thread, so the child may do anything.
        let forked = unsafe { libc::fork() };
        if forked < 0 {
            return Err(io::Error::last_os_error());
        } else if let Some(pid) = Pid::from_raw(forked) {
            let (socket, waiting) = (BufReader::new(own), Waiting::default());
            return Ok(Self { socket, pid, waiting, files: PhantomData });
        }
        drop(own);
        _ = catch_unwind(AssertUnwindSafe(|| serve(files, &theirs, keeps_streams)));
        // SAFETY: it has no preconditions. The parent's exit handlers are not for the child.
        unsafe { libc::_exit(0) }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Blocks for as long as the child does.
    pub fn ask(&mut self, request: F::Request, bytes: &[u8]) -> io::Result<F::Reply> {
        let reply: Option<Result<F::Reply, String>> = self.waiting.during(|| {
            send(self.socket.get_ref(), &(request, bytes.len()), bytes)?;
            receive(&mut self.socket)
        })?;
        reply
            .unwrap_or(Err("the process that writes it has ended".into()))
            .map_err(io::Error::other)
    }

    /// Blocks until the child has closed its files, which releases their locks.
    pub fn close(self) {
        // A child that was forked later has a copy of the socket.
        _ = self.socket.get_ref().shutdown(Shutdown::Both);
        _ = self.waiting.during(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

fn serve<F: Files>(mut files: F, socket: &UnixStream, keeps_streams: bool) -> io::Result<()> {
    // These reach a whole process group or cgroup, and the end of the file is still to be written.
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().for_each(signals::ignore);
    rustix::thread::set_name(&CString::new(FILE_HELPER)?)?;
    if !keeps_streams {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)?;
    }
    let mut requests = BufReader::new(socket);
    while let Some((request, length)) = receive::<(F::Request, usize)>(&mut requests)? {
        let mut bytes = vec![0; length];
        requests.read_exact(&mut bytes)?;
        let reply = files.handle(request, &bytes).map_err(|error| format!("{error:#}"));
        send(socket, &reply, &[])?;
    }
    Ok(())
}

fn send(mut socket: &UnixStream, head: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&[&serde_json::to_vec(head)?, &b"\n"[..], bytes].concat())
}

/// None at the end.
fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> io::Result<Option<T>> {
    let line = socket.lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}
