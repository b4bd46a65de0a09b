//! Finds each trace of a node, in one file or in the flight recorder's many.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    error::Problem,
    file::{is_gone, naming, open},
    reader::Reader,
};
use crate::model::Header;

const SUFFIXES: [&str; 2] = [".jsonl.zst", ".jsonl"];

pub struct Run {
    pub header: Header,
    /// The file or the directory, as it was given.
    pub source: PathBuf,
    /// By the start of their first interval.
    pub(super) parts: BTreeMap<u64, Part>,
}

pub(super) struct Part {
    pub path: PathBuf,
    bytes: u64,
}

/// By host, then by time. `skipped` hears of the files in a directory that are left out.
pub fn find_runs(sources: &[PathBuf], mut skipped: impl FnMut(anyhow::Error)) -> Result<Vec<Run>> {
    let mut runs: BTreeMap<(String, u64), Run> = BTreeMap::new();
    for source in sources {
        let name = source.display();
        let kind = fs::metadata(source).map_err(Problem::Io).map_err(naming(source))?.file_type();
        if !(kind.is_file() || kind.is_dir()) {
            bail!("{name} is a pipe or a device. Save the recording to a file, and give that");
        }
        let mut has_any = false;
        for path in if kind.is_dir() { recordings_in(source)? } else { vec![source.clone()] } {
            let Reader { header, reached_ns, .. } = match open(&path) {
                // The flight recorder may have just removed it.
                Err(problem) if kind.is_dir() && is_gone(&problem) => continue,
                Err(problem)
                    if kind.is_dir()
                        && !matches!(problem, Problem::Io(_) | Problem::Newer { .. }) =>
                {
                    skipped(naming(&path)(problem));
                    continue;
                }
                opened => opened.map_err(naming(&path))?,
            };
            let bytes = fs::metadata(&path).map_or(0, |found| found.len());
            let key = (header.host.clone(), header.started_unix_ns);
            let new = Run { header, source: source.clone(), parts: BTreeMap::new() };
            runs.entry(key).or_insert(new).parts.insert(reached_ns, Part { path, bytes });
            has_any = true;
        }
        if !has_any {
            let suffixes = SUFFIXES.join(" or ");
            bail!("{name} holds no recording: no readable file there ends in {suffixes}");
        }
    }
    Ok(runs.into_values().collect())
}

fn recordings_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| {
        format!("cannot list {} (the directory of `serve` takes sudo)", directory.display())
    })?;
    let is_recording = |path: &PathBuf| {
        SUFFIXES.iter().any(|suffix| path.to_string_lossy().ends_with(suffix)) && path.is_file()
    };
    let mut paths: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(is_recording).collect();
    paths.sort();
    Ok(paths)
}

impl Run {
    pub fn start_unix_ns(&self) -> u64 {
        self.header.started_unix_ns + self.parts.keys().next().copied().unwrap_or(0)
    }

    /// Of the files that have anything between two times.
    pub fn bytes(&self, from_ns: u64, to_ns: u64) -> u64 {
        let parts = self.parts.range(self.part_at(from_ns)..);
        parts.take_while(|(start_ns, _)| **start_ns < to_ns).map(|(_, part)| part.bytes).sum()
    }

    pub(super) fn part_at(&self, at_ns: u64) -> u64 {
        let mut starts = self.parts.keys().copied();
        starts.clone().rfind(|start_ns| *start_ns <= at_ns).or(starts.next()).unwrap_or(0)
    }
}
