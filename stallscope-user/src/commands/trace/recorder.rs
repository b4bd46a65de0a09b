//! `--record`. A recording that fails does not end the trace.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::invoker::{self, Invoker};
use crate::model::{Header, Interval};
use crate::recording::{RecordingFile, Writer};

/// The file, before anything in it has changed. If the trace does not start, a new one is removed.
pub struct Destination {
    file: Option<File>,
    path: PathBuf,
    is_new: bool,
    is_replaced: bool,
}

impl Destination {
    pub fn open(path: &Path, may_overwrite: bool, invoker: Option<&Invoker>) -> Result<Self> {
        if path.as_os_str() == "-" {
            let file = Some(io::stdout().as_fd().try_clone_to_owned()?.into());
            let path = "standard output".into();
            return Ok(Self { file, path, is_new: false, is_replaced: false });
        }
        let name = path.display();
        let (file, is_new) = match invoker::create_new(invoker, path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !path.is_dir() => {
                if !may_overwrite {
                    bail!("--record {name} exists. Give another name, or pass --overwrite");
                }
                (invoker::open(invoker, path), false)
            }
            Err(_) if path.is_dir() => {
                bail!("--record {name} is a directory. Give a file in it, such as run.jsonl.zst")
            }
            created => (created, true),
        };
        let file = file.with_context(|| format!("cannot write --record {name}"))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another trace is writing --record {name}. Give another name");
        }
        let is_replaced = !is_new && path.is_file();
        Ok(Self { file: Some(file), path: path.to_owned(), is_new, is_replaced })
    }

    pub fn is_also(&self, other: &File) -> bool {
        let identity = |file: &File| {
            let found = file.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((found.dev(), found.ino()))
        };
        identity(other).is_some() && self.file.as_ref().and_then(identity) == identity(other)
    }

    pub fn start(mut self, header: &Header) -> Recorder {
        let file = self.file.take().expect("it starts once");
        let emptied = if self.is_replaced { file.set_len(0) } else { Ok(()) };
        let writer = emptied.and_then(|()| Writer::start(RecordingFile::new(file), header, 0));
        Recorder { writer, path: self.path.clone(), has_told: false }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_new && self.file.is_some() {
            _ = fs::remove_file(&self.path);
        }
    }
}

pub struct Recorder {
    writer: io::Result<Writer<RecordingFile>>,
    path: PathBuf,
    has_told: bool,
}

impl Recorder {
    /// The first failure becomes a note of the interval.
    pub fn write(&mut self, interval: &mut Interval) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = writer.write(interval)
        {
            self.writer = Err(error);
        }
        if let Err(error) = &self.writer
            && !std::mem::replace(&mut self.has_told, true)
        {
            interval.notes.push(format!("recording has stopped, but tracing goes on: {error}"));
        }
    }

    pub fn finish(self) -> Result<()> {
        let finished = self.writer.and_then(Writer::finish).map(drop);
        finished.with_context(|| {
            format!("{} is cut short, though what it has can be read", self.path.display())
        })
    }
}
