//! Holds what is written to a `Destination` until its disk takes it, so that no write ever blocks.

use std::{
    io::{self, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{Sender, channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::destination::{Destination, FileId, Request};
use crate::commands::file_process::{FileProcess, Waiting};

/// Several minutes of a large job's recording.
const MOST_HELD_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Progress {
    held_bytes: AtomicUsize,
    opened: OnceLock<Option<FileId>>,
    failure: OnceLock<String>,
}

pub struct Spool {
    /// The flag and its path.
    pub name: String,
    chunks: Option<Sender<Vec<u8>>>,
    progress: Arc<Progress>,
    waiting: Waiting,
    thread: JoinHandle<()>,
    has_told_of_delay: bool,
}

impl Spool {
    /// A disk that does not answer is no failure yet.
    pub fn open(mut process: FileProcess<Destination>, name: String) -> io::Result<Self> {
        let ((chunks, queued), progress) = (channel::<Vec<u8>>(), Arc::new(Progress::default()));
        let (waiting, shared) = (process.waiting.clone(), Arc::clone(&progress));
        let thread = thread::spawn(move || {
            let written = process.ask(Request::Open, &[]).and_then(|id| {
                _ = shared.opened.set(id);
                queued.iter().try_for_each(|chunk| {
                    shared.held_bytes.fetch_sub(chunk.len(), Relaxed);
                    process.ask(Request::Write, &chunk).map(drop)
                })
            });
            _ = written.map_err(|error| shared.failure.set(error.to_string()));
            process.close();
        });
        let spool = Self {
            name,
            chunks: Some(chunks),
            progress,
            waiting,
            thread,
            has_told_of_delay: false,
        };
        spool
            .waiting
            .wait_until(|| spool.progress.opened.get().is_some() || spool.thread.is_finished());
        spool.check().map(|()| spool)
    }

    /// None for a pipe or a device, and while it is being opened.
    pub fn file_id(&self) -> Option<FileId> {
        *self.progress.opened.get()?
    }

    pub fn is_pipe_or_device(&self) -> bool {
        self.progress.opened.get() == Some(&None)
    }

    /// Any write does that too.
    pub fn empty(&self) {
        self.chunks.iter().for_each(|chunks| _ = chunks.send(Vec::new()));
    }

    /// Once for each time that the disk stops answering.
    pub fn note_delay(&mut self) -> Option<String> {
        let is_overdue = self.waiting.is_overdue();
        let has_told = std::mem::replace(&mut self.has_told_of_delay, is_overdue);
        (is_overdue && !has_told).then(|| {
            let (name, mebibytes) = (&self.name, MOST_HELD_BYTES >> 20);
            format!(
                "{name} does not answer. Tracing goes on, and holds up to {mebibytes} MiB for it"
            )
        })
    }

    /// Waits for all to be written, as long as the disk keeps answering.
    pub fn close(&mut self) -> io::Result<()> {
        self.chunks = None;
        // A pipe's reader may take its time.
        while !self.waiting.wait_until(|| self.thread.is_finished()) && self.is_pipe_or_device() {
            thread::sleep(Duration::from_millis(100));
        }
        self.check()?;
        if !self.thread.is_finished() {
            return Err(io::Error::other("its disk does not answer"));
        }
        Ok(())
    }

    fn check(&self) -> io::Result<()> {
        self.progress.failure.get().map_or(Ok(()), |failure| Err(io::Error::other(failure.clone())))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check()?;
        if self.progress.held_bytes.fetch_add(bytes.len(), Relaxed) > MOST_HELD_BYTES {
            return Err(io::Error::other("its disk has not answered for too long"));
        }
        self.chunks.iter().for_each(|chunks| _ = chunks.send(bytes.to_owned()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        _ = self.close();
    }
}
