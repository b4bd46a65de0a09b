//! The flight recorder's directory, as the process that writes to it has it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::commands::file_process::Files;
use crate::model::timestamp;
use crate::recording::submit_writes;

const SUFFIX: &str = ".jsonl.zst";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Claim,
    /// Makes so much room within the cap, and writes to a new file.
    Begin {
        start_unix_ns: u64,
        room_bytes: u64,
    },
    Append,
}

/// This node's files in a directory, which other nodes and other files may share.
pub struct Folder {
    path: PathBuf,
    prefix: String,
    most_bytes: u64,
    lock: Option<File>,
    open: Option<(PathBuf, File)>,
    /// What its files held when the disk was last full.
    fitting_bytes: Option<u64>,
}

impl Files for Folder {
    type Request = Request;
    /// `fitting_bytes`, if the disk was full just now.
    type Reply = Option<u64>;

    fn handle(&mut self, request: Request, bytes: &[u8]) -> Result<Option<u64>> {
        self.claim()?;
        match request {
            Request::Claim => {}
            Request::Begin { start_unix_ns, room_bytes } => {
                self.begin(start_unix_ns, room_bytes, bytes)?
            }
            Request::Append => self.append(bytes).inspect_err(|_| self.open = None)?,
        }
        Ok(self.fitting_bytes.take())
    }
}

impl Folder {
    pub fn new(path: PathBuf, host: &str, most_bytes: u64) -> Self {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-".contains(letter);
        let prefix = format!("stallscope-{}-", host.replace(|letter| !is_plain(letter), "_"));
        Self { path, prefix, most_bytes, lock: None, open: None, fitting_bytes: None }
    }

    fn claim(&mut self) -> Result<()> {
        if self.lock.is_some() {
            return Ok(());
        }
        let (path, prefix) = (&self.path, &self.prefix);
        // Recordings name every user's files.
        let lock = DirBuilder::new().recursive(true).mode(0o750).create(path).and_then(|()| {
            File::options()
                .append(true)
                .create(true)
                .custom_flags(libc::O_NOFOLLOW)
                .open(path.join(format!(".{prefix}lock")))
        });
        let lock =
            lock.with_context(|| format!("cannot write to --record-dir {}", path.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another `stallscope serve` on this node records to {}. Stop it, or give another --record-dir",
                path.display()
            );
        }
        self.lock = Some(lock);
        Ok(())
    }

    fn begin(&mut self, start_unix_ns: u64, room_bytes: u64, bytes: &[u8]) -> io::Result<()> {
        self.open = None;
        self.make_room(room_bytes)?;
        let time = timestamp(start_unix_ns).replace([':', '-'], "");
        let path = self.path.join(format!("{}{time}{SUFFIX}", self.prefix));
        let create =
            |_: &Self| File::options().write(true).create_new(true).mode(0o640).open(&path);
        let file = self.dropping_oldest(create)?;
        // Tells readers that it is growing, not cut. Where locks fail, they only say the latter.
        _ = file.try_lock();
        self.open = Some((path.clone(), file));
        // A full disk would otherwise gain an empty file at each try.
        self.append(bytes).inspect_err(|_| (self.open, _) = (None, fs::remove_file(&path)))
    }

    fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = self.dropping_oldest(|folder| folder.file()?.write(bytes))?;
            bytes = bytes.get(written..).filter(|_| written != 0).ok_or(ErrorKind::WriteZero)?;
        }
        self.file().map(submit_writes)
    }

    fn file(&self) -> io::Result<&File> {
        Ok(&self.open.as_ref().ok_or(ErrorKind::NotFound)?.1)
    }

    /// While the disk is too full for `call`, removes the oldest file and tries again.
    fn dropping_oldest<T>(&mut self, call: impl Fn(&Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            let error = match call(self) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    error
                }
                result => return result,
            };
            let files = self.own_files()?;
            self.fitting_bytes =
                self.fitting_bytes.max(Some(files.iter().map(|(_, bytes)| bytes).sum()));
            let is_closed =
                |path: &PathBuf| self.open.as_ref().is_none_or(|(open, _)| open != path);
            let oldest = files.into_iter().map(|(path, _)| path).find(is_closed);
            fs::remove_file(oldest.ok_or(error)?)?;
        }
    }

    /// Only by the whole name that `begin` gives, so that a renamed copy is safe.
    fn is_own(&self, name: &str) -> bool {
        let time = name.strip_prefix(&self.prefix).and_then(|rest| rest.strip_suffix(SUFFIX));
        let shape = time.map(|time| time.replace(|letter: char| letter.is_ascii_digit(), "0"));
        shape.is_some_and(|shape| shape == "00000000T000000.000Z")
    }

    /// The oldest first, each with its size.
    fn own_files(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let own = fs::read_dir(&self.path)?
            .flatten()
            .filter(|entry| self.is_own(&entry.file_name().to_string_lossy()));
        let mut files = Vec::from_iter(own.filter_map(|entry| {
            Some((entry.path(), entry.metadata().ok().filter(fs::Metadata::is_file)?.len()))
        }));
        files.sort();
        Ok(files)
    }

    /// Removes the oldest files until `room_bytes` more would fit.
    fn make_room(&self, room_bytes: u64) -> io::Result<()> {
        let files = self.own_files()?;
        let mut bytes = room_bytes + files.iter().map(|(_, bytes)| bytes).sum::<u64>();
        for (path, own_bytes) in &files {
            if bytes > self.most_bytes {
                fs::remove_file(path)?;
                bytes -= own_bytes;
            }
        }
        Ok(())
    }
}
