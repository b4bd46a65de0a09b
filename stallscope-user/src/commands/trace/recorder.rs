//! `--record`. A recording that fails or hangs does not end the trace.

use std::io::{self, Write};

use anyhow::{Context, Result};

use super::spool::Spool;
use crate::model::{Header, Interval};
use crate::recording::Writer;

pub struct Recorder {
    /// Each frame goes on to the spool.
    writer: io::Result<Writer<Vec<u8>>>,
    spool: Spool,
    has_told: bool,
}

impl Recorder {
    pub fn start(spool: Spool, header: &Header) -> Self {
        let mut recorder =
            Self { writer: Writer::start(Vec::new(), header, 0), spool, has_told: false };
        recorder.pass_on(|_| Ok(()));
        recorder
    }

    fn pass_on(&mut self, write: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) =
                write(writer).and_then(|()| self.spool.write_all(&std::mem::take(&mut writer.sink)))
        {
            self.writer = Err(error);
        }
    }

    /// A delay, and the first failure, become notes of the interval.
    pub fn write(&mut self, interval: &mut Interval) {
        interval.notes.extend(self.spool.note_delay());
        self.pass_on(|writer| writer.write(interval));
        if let Err(error) = &self.writer
            && !std::mem::replace(&mut self.has_told, true)
        {
            interval.notes.push(format!("recording has stopped, but tracing goes on: {error}"));
        }
    }

    pub fn finish(mut self) -> Result<()> {
        let rest = self.writer.and_then(Writer::finish);
        let written = rest.and_then(|rest| self.spool.write_all(&rest));
        let finished = written.and(self.spool.close());
        finished.with_context(|| {
            format!("{} is cut short, though what it has can be read", self.spool.name)
        })
    }
}
