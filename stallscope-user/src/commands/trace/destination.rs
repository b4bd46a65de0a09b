//! The file of `--record` or `--output`, as the process that writes it has it.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::invoker::{self, Invoker, Opening};
use crate::commands::file_process::{FileProcess, Files};
use crate::recording::{refuse_to_replace, submit_writes};

/// The device and inode of a regular file.
pub type FileId = (u64, u64);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Record { may_overwrite: bool },
    Output,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Changes nothing in a file that exists.
    Open,
    /// The first empties the file.
    Write,
}

/// If nothing is ever written, a new file is removed.
pub struct Destination {
    path: PathBuf,
    purpose: Purpose,
    /// It will name every user's files.
    is_private: bool,
    invoker: Option<Invoker>,
    file: Option<File>,
    is_new: bool,
    has_started: bool,
}

pub fn file_id(file: &File) -> Option<FileId> {
    let found = file.metadata().ok().filter(fs::Metadata::is_file)?;
    Some((found.dev(), found.ino()))
}

impl Destination {
    pub fn fork(
        path: &Path,
        purpose: Purpose,
        is_private: bool,
        invoker: Option<Invoker>,
    ) -> io::Result<FileProcess<Self>> {
        let may_be_stream = ["-", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|stream| path.starts_with(stream));
        let (path, file) = (path.to_owned(), None);
        let own =
            Self { path, purpose, is_private, invoker, file, is_new: false, has_started: false };
        FileProcess::fork(own, may_be_stream)
    }

    fn is_standard_output(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    fn open(&mut self) -> Result<File> {
        let (path, name) = (&self.path, self.path.display());
        if self.is_standard_output() {
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        let flag = if self.purpose == Purpose::Output { "--output" } else { "--record" };
        let mode = if self.is_private { 0o600 } else { 0o666 };
        let open =
            |must_be_new| invoker::open(self.invoker.as_ref(), path, Opening { must_be_new, mode });
        let opened = match (open(true), self.purpose) {
            (Ok(file), _) => {
                self.is_new = true;
                Ok(file)
            }
            (Err(_), Purpose::Record { .. }) if path.is_dir() => {
                bail!("--record {name} is a directory. Give a file in it, such as run.jsonl.zst")
            }
            (Err(error), _) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            (Err(_), Purpose::Record { may_overwrite: false }) => {
                bail!("--record {name} exists. Give another name, or pass --overwrite")
            }
            (Err(_), Purpose::Record { .. }) => open(false),
            (Err(_), Purpose::Output) => refuse_to_replace(path).map(|()| open(false))?,
        };
        let file = opened.with_context(|| format!("cannot write {flag} {name}"))?;
        if self.purpose != Purpose::Output
            && matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        {
            bail!("another trace is writing --record {name}. Give another name");
        }
        Ok(file)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut file = self.file.as_ref().context("it is not open")?;
        let is_record = self.purpose != Purpose::Output;
        if !std::mem::replace(&mut self.has_started, true) && file_id(file).is_some() {
            if !self.is_standard_output() {
                file.set_len(0)?;
            }
            if is_record {
                // Tells readers that it is growing, not cut. Where locks fail, they say the latter.
                _ = file.try_lock();
            }
            if is_record && self.is_private {
                // Some filesystems have no modes.
                _ = file.set_permissions(Permissions::from_mode(0o600));
            }
        }
        file.write_all(bytes)?;
        if is_record {
            submit_writes(file);
        }
        Ok(())
    }
}

impl Files for Destination {
    type Request = Request;
    /// Of the file that has been opened.
    type Reply = Option<FileId>;

    fn handle(&mut self, request: Request, bytes: &[u8]) -> Result<Option<FileId>> {
        match request {
            Request::Open => self.open().map(|file| file_id(self.file.insert(file))),
            Request::Write => self.write(bytes).map(|()| None),
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_new && !self.has_started {
            _ = fs::remove_file(&self.path);
        }
    }
}
