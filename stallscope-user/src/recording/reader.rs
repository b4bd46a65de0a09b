//! Reads one file of a recording, an interval at a time.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, Read, Seek},
};

use super::{
    error::Problem,
    line::{self, FORMAT, FirstLine, Line, Stamp, VERSION},
    text::{Text, unpacker},
};
use crate::model::{Header, Interval};

const LONGEST_LINE_BYTES: usize = 8 << 20;
const LARGEST_INTERVAL_BYTES: usize = 128 << 20;
const UNKNOWN_ROWS: &str =
    "the recording has kinds of rows that this release does not know, and they are left out";

pub struct Reader<R> {
    pub(super) text: Text<R>,
    line: Vec<u8>,
    pub header: Header,
    /// Where the next interval starts.
    pub reached_ns: u64,
    /// Its end record has been read.
    pub is_whole: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn open(mut source: R) -> Result<Self, Problem> {
        if source.fill_buf()?.is_empty() {
            return Err(Problem::Empty);
        } else if let Some(command) = unpacker(source.fill_buf()?) {
            return Err(Problem::Packed(command));
        }
        let (text, header) = (Text::new(source)?, Header::default());
        let mut reader = Self { text, line: Vec::new(), header, reached_ns: 0, is_whole: false };
        if !reader.next_line()? {
            let is_cut = reader.text.position().is_none();
            return Err(if is_cut { Problem::CutHeader } else { Problem::Foreign });
        }
        let first = String::from_utf8_lossy(&reader.line);
        let parsed = serde_json::from_str::<FirstLine>(first.trim_start_matches('\u{feff}'));
        let first_line = match parsed {
            Ok(first_line) if first_line.format == FORMAT => first_line,
            Err(error) if error.is_eof() && !first.ends_with('\n') => {
                return Err(Problem::CutHeader);
            }
            _ => return Err(Problem::Foreign),
        };
        if first_line.version > VERSION {
            let release = first_line.header["release"].as_str().unwrap_or("?").to_owned();
            return Err(Problem::Newer { version: first_line.version, release });
        }
        reader.header =
            serde_json::from_value(first_line.header).map_err(|error| reader.damaged(error))?;
        if !line::is_plausible(&reader.header, first_line.start_ns) {
            return Err(reader.damaged("its header's times are impossible"));
        }
        reader.reached_ns = first_line.start_ns;
        Ok(reader)
    }

    /// One that ends by `skim_until_ns` comes without its measurements, which is much faster.
    pub fn next(&mut self, skim_until_ns: u64) -> Result<Option<Interval>, Problem> {
        let (mut tables, mut lines, mut bytes) = (Interval::default(), 0, 0);
        let mut notes = BTreeSet::new();
        while self.next_line()? {
            bytes += self.line.len();
            if self.is_whole {
                return Err(self.damaged("more follows its end, as when two files are joined"));
            } else if bytes > LARGEST_INTERVAL_BYTES {
                let reason = format!("an interval is over {} MiB", LARGEST_INTERVAL_BYTES >> 20);
                return Err(self.damaged(reason));
            }
            if self.reached_ns < skim_until_ns && self.is_skimmed(skim_until_ns) {
                lines += 1;
                continue;
            }
            let mut line: Line = match serde_json::from_slice(&self.line) {
                Ok(line) => line,
                Err(_) if !self.line.ends_with(b"\n") => break,
                Err(error) => {
                    notes.insert(UNKNOWN_ROWS.to_owned());
                    let damaged =
                        || self.damaged(format!("a line is not as it was written ({error})"));
                    line::without_unknown_values(&self.line).ok_or_else(damaged)?
                }
            };
            let kind = line.kind.clone();
            let mut missing = |column| {
                let lack = format!("the recording has no column {kind}.{column}");
                notes.insert(lack + ", so figures that need it are incomplete");
            };
            line.add_rows(&mut tables, &mut missing)
                .ok_or_else(|| self.damaged("a table lacks some of its rows"))?;
            self.is_whole = line.kind == "end";
            let Some(closing) = line.interval else {
                lines += 1;
                continue;
            };
            let mut interval = line::joined(tables, *closing);
            interval.notes.extend(notes);
            if line.lines != Some(lines) || interval.start_ns != self.reached_ns {
                return Err(self.damaged("lines are missing, or out of order"));
            } else if !line::is_orderly(&interval) {
                return Err(self.damaged("an interval's times are impossible"));
            }
            self.reached_ns = interval.end_ns;
            return Ok(Some(interval));
        }
        if self.is_whole && lines > 1 {
            return Err(self.damaged("its last interval is missing"));
        }
        Ok(None)
    }

    pub fn resume(&mut self, position: u64, reached_ns: u64) -> Result<(), Problem>
    where
        R: Seek,
    {
        (self.reached_ns, self.is_whole) = (reached_ns, false);
        Ok(self.text.seek(position)?)
    }

    fn is_skimmed(&self, until_ns: u64) -> bool {
        serde_json::from_slice(&self.line).is_ok_and(|Stamp { kind, end_ns }| {
            !["interval", "owners", "frames", "end"].contains(&kind)
                && end_ns.is_some_and(|ns| ns <= until_ns)
        })
    }

    /// Passes over blank lines. Returns false at the end.
    fn next_line(&mut self) -> Result<bool, Problem> {
        self.line.clear();
        let mut limited = (&mut self.text).take(LONGEST_LINE_BYTES as u64);
        let read = loop {
            match limited.read_until(b'\n', &mut self.line) {
                Ok(1..) if self.line.trim_ascii().is_empty() => self.line.clear(),
                read => break read,
            }
        };
        match read {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(self.damaged(error)),
            Err(error) => Err(error.into()),
            Ok(_) if limited.limit() == 0 => {
                Err(self.damaged(format!("a line is over {} MiB", LONGEST_LINE_BYTES >> 20)))
            }
            Ok(bytes) => Ok(bytes != 0),
        }
    }

    fn damaged(&self, reason: impl ToString) -> Problem {
        let sound_unix_ns =
            (self.reached_ns != 0).then(|| self.header.started_unix_ns + self.reached_ns);
        Problem::Damaged { offset: self.text.offset, reason: reason.to_string(), sound_unix_ns }
    }
}
