//! Reads /sys and /proc, where anything may vanish at any moment.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use procfs::{FromRead, ProcResult};

pub fn attribute(directory: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(directory.join(name)).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn number<T: FromStr>(directory: &Path, name: &str) -> Option<T> {
    attribute(directory, name)?.parse().ok()
}

/// In order of name.
pub fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// A file of /proc/PROCESS. procfs's own readers give up at the first name that is not UTF-8.
pub fn of_process<T: FromRead>(process: impl Display, file: &str) -> ProcResult<T> {
    let bytes = fs::read(format!("/proc/{process}/{file}"))?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes())
}

pub fn host_and_kernel() -> (String, String) {
    let system = rustix::system::uname();
    // A pod's own host name is not its node's.
    let chosen = std::env::var("STALLSCOPE_HOST").ok().filter(|name| !name.is_empty());
    (
        chosen.unwrap_or_else(|| system.nodename().to_string_lossy().into_owned()),
        system.release().to_string_lossy().into_owned(),
    )
}
