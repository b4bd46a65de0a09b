//! Reads /sys and /proc, where anything may vanish at any moment.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use procfs::{
    FromRead, ProcResult,
    process::{Stat, StatM},
};
use rustix::time::ClockId;

use super::clock::read_ns;
use crate::model::{OwnerId, SECOND_NS, Usage};

pub fn attribute(directory: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(directory.join(name)).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn number<T: FromStr>(directory: &Path, name: &str) -> Option<T> {
    attribute(directory, name)?.parse().ok()
}

/// In order of name.
pub fn children(directory: impl AsRef<Path>) -> std::vec::IntoIter<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A file of /proc/PROCESS. procfs's own readers give up at the first name that is not UTF-8.
pub fn of_process<T: FromRead>(process: impl Display, file: &str) -> ProcResult<T> {
    let bytes = fs::read(format!("/proc/{process}/{file}"))?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes())
}

/// Ask after reading a process's files in /proc. If not, they may have been a stranger's.
pub fn still_has_pid(id: OwnerId) -> bool {
    let tick_ns = SECOND_NS / procfs::ticks_per_second();
    let stat = id.pid().and_then(|pid| of_process::<Stat>(pid, "stat").ok());
    stat.is_some_and(|stat| id.started_within(stat.starttime * tick_ns, tick_ns))
}

/// A pod's own host name is not its node's, and Slurm can have another name for a node.
pub fn chosen_host() -> Option<String> {
    std::env::var("STALLSCOPE_HOST").ok().filter(|name| !name.is_empty())
}

pub fn host_and_kernel() -> (String, String) {
    let system = rustix::system::uname();
    let host = chosen_host().unwrap_or_else(|| system.nodename().to_string_lossy().into_owned());
    (host, system.release().to_string_lossy().into_owned())
}

/// What this process takes of the node.
pub fn own_usage() -> Usage {
    let memory = of_process::<StatM>("self", "statm").ok();
    let resident_bytes = memory.map(|memory| memory.resident * procfs::page_size());
    Usage { cpu_ns: read_ns(ClockId::ProcessCPUTime), resident_bytes }
}
