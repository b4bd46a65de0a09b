//! A recording's file on disk.

use std::{
    fs::File,
    io::{self, BufReader},
    os::fd::AsRawFd,
    path::Path,
};

use anyhow::{Result, anyhow, bail};

use super::{error::Problem, reader::Reader};

pub(super) fn open(path: &Path) -> Result<Reader<BufReader<File>>, Problem> {
    Reader::open(BufReader::with_capacity(128 << 10, File::open(path)?))
}

pub(super) fn naming(path: &Path) -> impl Fn(Problem) -> anyhow::Error {
    move |problem| anyhow!("{} {problem}", path.display())
}

pub(super) fn is_gone(problem: &Problem) -> bool {
    matches!(problem, Problem::Io(error) if error.kind() == io::ErrorKind::NotFound)
}

/// A recording cannot be made again, so `--output` never replaces one.
pub fn refuse_to_replace(output: &Path) -> Result<()> {
    let kind = match output.is_file().then(|| open(output)) {
        Some(Ok(_) | Err(Problem::Newer { .. } | Problem::Damaged { .. })) => "a recording",
        Some(Err(Problem::Packed(_))) => "packed, and may be a recording",
        _ => return Ok(()),
    };
    bail!("--output {} is {kind}, which would be lost. Give another name", output.display())
}

/// Submits the writes to a live recording as this process's own. Left to the kernel, they would
/// come later as the writeback of a cgroup that may be the job's.
pub fn submit_writes(file: &File) {
    // SAFETY: it takes only numbers. A pipe refuses it, and needs none.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
