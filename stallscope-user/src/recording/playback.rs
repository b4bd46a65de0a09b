//! Reads a run's intervals across its files.

use std::{
    fs::{File, TryLockError},
    io::BufReader,
    path::Path,
};

use anyhow::Result;

use super::{
    file::{is_gone, naming, open},
    reader::Reader,
    run::{Part, Run},
};
use crate::model::Interval;

impl Run {
    /// This reads through the last file.
    pub fn end_unix_ns(&self) -> Result<u64> {
        let mut playback = self.play(u64::MAX)?;
        while playback.next(u64::MAX)?.is_some() {}
        Ok(self.header.started_unix_ns + playback.reached_ns())
    }

    /// From the file that has `from_ns`. Each file names all that it needs.
    pub fn play(&self, from_ns: u64) -> Result<Playback<'_>> {
        let mut parts = self.parts.range(self.part_at(from_ns)..).peekable();
        while let Some((&part, Part { path, .. })) = parts.next() {
            match open(path) {
                Err(problem) if is_gone(&problem) && parts.peek().is_some() => {}
                opened => {
                    let reader = opened.map_err(naming(path))?;
                    return Ok(Playback { run: self, part, reader, earlier_bytes: 0 });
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
            let interval = self.reader.next(skim_until_ns).map_err(naming(self.path()))?;
            let reached_ns = self.reached_ns();
            let has_next_part = reached_ns != self.part && self.run.parts.contains_key(&reached_ns);
            if interval.is_some() || !has_next_part {
                return Ok(interval);
            }
            self.earlier_bytes += self.reader.text.offset;
            self.enter(reached_ns)?;
        }
    }

    fn path(&self) -> &Path {
        &self.run.parts[&self.part].path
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
        self.earlier_bytes + self.reader.text.offset
    }

    /// Once `next` has given None.
    pub fn ending(&self) -> Ending {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        match self.run.parts.range(self.part + 1..).next() {
            Some((start_ns, _)) => Ending::Gap(*start_ns),
            None if self.reader.is_whole => Ending::Whole,
            None if File::open(self.path()).is_ok_and(is_locked) => Ending::Growing,
            None => Ending::Cut,
        }
    }

    /// None within a frame.
    pub fn mark(&self) -> Option<Mark> {
        let position = self.reader.text.position()?;
        Some(Mark { part: self.part, position, reached_ns: self.reached_ns() })
    }

    pub fn resume(&mut self, mark: Mark) -> Result<()> {
        self.enter(mark.part)?;
        self.reader.resume(mark.position, mark.reached_ns).map_err(naming(self.path()))
    }
}
