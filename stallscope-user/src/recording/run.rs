//! One trace of one node, in one file or in the flight recorder's many.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};

use super::{Problem, Reader};
use crate::model::{Header, Interval};

const SUFFIXES: [&str; 2] = [".jsonl.zst", ".jsonl"];

pub struct Run {
    pub header: Header,
    /// The file or the directory, as it was given.
    pub source: PathBuf,
    /// By the start of their first interval.
    parts: BTreeMap<u64, Part>,
}

struct Part {
    path: PathBuf,
    bytes: u64,
}

fn open(path: &Path) -> Result<Reader<BufReader<File>>, Problem> {
    Reader::open(BufReader::with_capacity(128 << 10, File::open(path)?))
}

fn naming(path: &Path) -> impl Fn(Problem) -> anyhow::Error {
    move |problem| anyhow!("{} {problem}", path.display())
}

fn is_gone(problem: &Problem) -> bool {
    matches!(problem, Problem::Io(error) if error.kind() == io::ErrorKind::NotFound)
}

/// A recording cannot be made again, so `--output` never replaces one.
pub fn refuse_to_replace(output: &Path) -> Result<()> {
    if output.is_file() && matches!(open(output), Ok(_) | Err(Problem::Newer { .. })) {
        bail!(
            "--output {} is a recording, which would be lost. Give another name",
            output.display()
        );
    }
    Ok(())
}

/// By host, then by time. `skipped` hears of the files in a directory that are left out.
pub fn find_runs(sources: &[PathBuf], mut skipped: impl FnMut(anyhow::Error)) -> Result<Vec<Run>> {
    let mut runs: BTreeMap<(String, u64), Run> = BTreeMap::new();
    for source in sources {
        let kind = fs::metadata(source).map_err(Problem::Io).map_err(naming(source))?.file_type();
        if !(kind.is_file() || kind.is_dir()) {
            bail!(
                "{} is a pipe or a device. Save the recording to a file, and give that",
                source.display()
            );
        }
        let mut has_any = false;
        for path in if kind.is_dir() { recordings_in(source)? } else { vec![source.clone()] } {
            let reader = match open(&path) {
                // The flight recorder may have just removed it.
                Err(problem) if kind.is_dir() && is_gone(&problem) => continue,
                Err(problem @ (Problem::Empty | Problem::CutHeader | Problem::Foreign))
                    if kind.is_dir() =>
                {
                    skipped(naming(&path)(problem));
                    continue;
                }
                opened => opened.map_err(naming(&path))?,
            };
            let (Reader { header, reached_ns, .. }, bytes) =
                (reader, fs::metadata(&path).map_or(0, |found| found.len()));
            let run = runs.entry((header.host.clone(), header.started_unix_ns)).or_insert(Run {
                header,
                source: source.clone(),
                parts: BTreeMap::new(),
            });
            run.parts.insert(reached_ns, Part { path, bytes });
            has_any = true;
        }
        if !has_any {
            bail!(
                "{} holds no recording: no readable file there ends in {}",
                source.display(),
                SUFFIXES.join(" or ")
            );
        }
    }
    Ok(runs.into_values().collect())
}

fn recordings_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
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

    /// This reads through the last file.
    pub fn end_unix_ns(&self) -> Result<u64> {
        let mut playback = self.play(u64::MAX)?;
        while playback.next(u64::MAX)?.is_some() {}
        Ok(self.header.started_unix_ns + playback.reached_ns())
    }

    /// Of the files that have anything between two times.
    pub fn bytes(&self, from_ns: u64, to_ns: u64) -> u64 {
        self.parts
            .range(self.part_at(from_ns)..)
            .take_while(|(start_ns, _)| **start_ns < to_ns)
            .map(|(_, part)| part.bytes)
            .sum()
    }

    fn part_at(&self, at_ns: u64) -> u64 {
        let mut starts = self.parts.keys().copied();
        starts.clone().rfind(|start_ns| *start_ns <= at_ns).or(starts.next()).unwrap_or(0)
    }

    /// From the file that has `from_ns`. Each file names all that it needs.
    pub fn play(&self, from_ns: u64) -> Result<Playback<'_>> {
        let mut parts = self.parts.range(self.part_at(from_ns)..).peekable();
        while let Some((&part, Part { path, .. })) = parts.next() {
            match open(path) {
                Err(problem) if is_gone(&problem) && parts.peek().is_some() => {}
                opened => {
                    return Ok(Playback {
                        run: self,
                        part,
                        reader: opened.map_err(naming(path))?,
                        earlier_bytes: 0,
                    });
                }
            }
        }
        unreachable!("a run has a file")
    }
}

pub struct Playback<'a> {
    run: &'a Run,
    /// Its key.
    part: u64,
    reader: Reader<BufReader<File>>,
    earlier_bytes: u64,
}

/// A place to come back to.
#[derive(Clone, Copy)]
pub struct Mark {
    part: u64,
    position: u64,
    reached_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    Growing,
    Cut,
    /// A file is missing. The next starts at this time.
    Gap(u64),
}

impl Playback<'_> {
    /// See `Reader::next`.
    pub fn next(&mut self, skim_until_ns: u64) -> Result<Option<Interval>> {
        loop {
            let interval = self
                .reader
                .next(skim_until_ns)
                .map_err(naming(&self.run.parts[&self.part].path))?;
            let reached_ns = self.reached_ns();
            if interval.is_some()
                || reached_ns == self.part
                || !self.run.parts.contains_key(&reached_ns)
            {
                return Ok(interval);
            }
            self.earlier_bytes += self.reader.offset();
            self.enter(reached_ns)?;
        }
    }

    fn enter(&mut self, part: u64) -> Result<()> {
        let path = &self.run.parts[&part].path;
        (self.reader, self.part) = (open(path).map_err(naming(path))?, part);
        Ok(())
    }

    pub fn reached_ns(&self) -> u64 {
        self.reader.reached_ns
    }

    pub fn bytes_read(&self) -> u64 {
        self.earlier_bytes + self.reader.offset()
    }

    /// Once `next` has given None.
    pub fn ending(&self) -> Ending {
        let is_locked = || {
            File::open(&self.run.parts[&self.part].path)
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        };
        match self.run.parts.range(self.part + 1..).next() {
            Some((start_ns, _)) => Ending::Gap(*start_ns),
            None if self.reader.is_whole => Ending::Whole,
            None if is_locked() => Ending::Growing,
            None => Ending::Cut,
        }
    }

    /// None within a frame.
    pub fn mark(&self) -> Option<Mark> {
        Some(Mark {
            part: self.part,
            position: self.reader.position()?,
            reached_ns: self.reached_ns(),
        })
    }

    pub fn resume(&mut self, mark: Mark) -> Result<()> {
        self.enter(mark.part)?;
        self.reader
            .resume(mark.position, mark.reached_ns)
            .map_err(naming(&self.run.parts[&self.part].path))
    }
}
