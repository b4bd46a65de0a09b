//! Where a trace's results go.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::Path,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    destination::{FileId, file_id},
    invoker::{self, Invoker, Opening},
    spool::Spool,
};

pub enum Results {
    /// Standard output, a pipe or a device. A write waits for its reader.
    Stream(File),
    File(Spool),
}

impl Results {
    pub fn standard_output() -> io::Result<Self> {
        Ok(Self::Stream(io::stdout().as_fd().try_clone_to_owned()?.into()))
    }

    /// `spool` has opened `path`.
    pub fn to(path: &Path, spool: Spool, invoker: Option<&Invoker>) -> io::Result<Self> {
        if !spool.is_pipe_or_device() {
            return Ok(Self::File(spool));
        }
        invoker::open(invoker, path, Opening { must_be_new: false, mode: 0o600 }).map(Self::Stream)
    }

    pub fn file_id(&self) -> Option<FileId> {
        match self {
            Self::Stream(file) => file_id(file),
            Self::File(spool) => spool.file_id(),
        }
    }

    pub fn note_delay(&mut self) -> Option<String> {
        match self {
            Self::Stream(_) => None,
            Self::File(spool) => spool.note_delay(),
        }
    }

    /// A format that writes only at the end would otherwise trace on for nobody.
    pub fn check_reader(&self) -> io::Result<()> {
        let Self::Stream(file) = self else { return Ok(()) };
        let mut watched = [PollFd::new(file, PollFlags::empty())];
        _ = poll(&mut watched, Some(&Timespec::default()));
        let has_gone = watched[0].revents().contains(PollFlags::ERR);
        if has_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl Write for Results {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stream(file) => file.write(bytes),
            Self::File(spool) => spool.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
