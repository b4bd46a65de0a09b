//! One endless recording, cut into files that each open alone.

use std::io;

use super::folder::Request;
use crate::model::{Header, Interval, NAMED_FOR_NS, SECOND_NS};
use crate::recording::Writer;
use crate::store::Catalog;

/// A reader skims one file to find a time.
const LONGEST_FILE_NS: u64 = 600 * SECOND_NS;
/// So about this small a part of the history goes at once.
const FEWEST_FILES: u64 = 16;

struct OpenFile {
    writer: Writer<Vec<u8>>,
    start_ns: u64,
}

/// `A` passes a request on to the `Folder`.
pub struct FileSeries<A> {
    ask: A,
    header: Header,
    most_bytes: u64,
    /// What the disk has been found to hold, if that is less.
    fitting_bytes: u64,
    /// What each new file has to name again.
    catalog: Catalog,
    open: Option<OpenFile>,
    /// The most that one interval has taken.
    largest_bytes: u64,
    /// The step of the wall clock that `header` has followed.
    clock_step_ms: i64,
}

impl<A: FnMut(Request, &[u8]) -> io::Result<Option<u64>>> FileSeries<A> {
    pub fn new(ask: A, header: Header, most_bytes: u64) -> Self {
        let (catalog, fitting_bytes) = (Catalog::default(), most_bytes);
        Self {
            ask,
            header,
            most_bytes,
            fitting_bytes,
            catalog,
            open: None,
            largest_bytes: 0,
            clock_step_ms: 0,
        }
    }

    /// Call for every interval, after `write` if it is written.
    pub fn learn_names(&mut self, interval: &Interval) {
        self.header.sources_off.extend(interval.sources_off.iter().cloned());
        self.catalog.absorb(interval);
        self.catalog.forget_exited(interval.end_ns);
        let unused_by_ns = interval.end_ns.saturating_sub(NAMED_FOR_NS);
        self.catalog.forget_unused(unused_by_ns, unused_by_ns);
    }

    /// After a failure, the next interval begins a new file.
    pub fn write(&mut self, interval: &Interval) -> io::Result<()> {
        // A header with another start makes a run of its own, whose times are right again.
        let step_ms = Some(interval.clock_step_ms - self.clock_step_ms)
            .filter(|step_ms| step_ms.abs() >= 1000)
            .unwrap_or(0);
        self.header.started_unix_ns =
            self.header.started_unix_ns.saturating_add_signed(step_ms * 1_000_000);
        self.clock_step_ms += step_ms;
        let is_full = |open: &OpenFile| {
            step_ms != 0
                || open.writer.bytes_written >= self.fitting_bytes / FEWEST_FILES
                || interval.start_ns >= open.start_ns + LONGEST_FILE_NS
        };
        if self.open.as_ref().is_some_and(is_full) {
            self.finish()?;
        }
        let (request, mut open) = match self.open.take() {
            Some(mut open) => open.writer.write(interval).map(|()| (Request::Append, open))?,
            None => self.begin_file(interval)?,
        };
        let bytes = std::mem::take(&mut open.writer.sink);
        self.largest_bytes = self.largest_bytes.max(bytes.len() as u64);
        self.send(request, &bytes)?;
        self.open = Some(open);
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        self.send(Request::Append, &open.writer.finish()?)
    }

    fn send(&mut self, request: Request, bytes: &[u8]) -> io::Result<()> {
        if let Some(fitting_bytes) = (self.ask)(request, bytes)? {
            self.fitting_bytes = fitting_bytes.min(self.most_bytes);
        }
        Ok(())
    }

    fn begin_file(&self, interval: &Interval) -> io::Result<(Request, OpenFile)> {
        let start_ns = interval.start_ns;
        let mut first = self.catalog.snapshot_with_frames(start_ns);
        first.merge(interval.clone());
        let mut writer = Writer::start(Vec::new(), &self.header, start_ns)?;
        writer.write(&first)?;
        // For the whole file, which its last interval takes past its size.
        let room_bytes = self.most_bytes / FEWEST_FILES + 2 * self.largest_bytes;
        let start_unix_ns = self.header.started_unix_ns + start_ns;
        Ok((Request::Begin { start_unix_ns, room_bytes }, OpenFile { writer, start_ns }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::{file_process::Files, serve::folder::Folder};
    use crate::{recording::find_runs, testing::Scene};

    #[test]
    fn a_step_of_the_wall_clock_starts_a_run_with_the_right_times() {
        let (directory, scene) = (tempfile::tempdir().unwrap(), Scene::training(1, 1));
        let header = scene.trace.header();
        let mut folder = Folder::new(directory.path().into(), "node", 1 << 30);
        let ask = |request, bytes: &[u8]| Ok(folder.handle(request, bytes).unwrap());
        let mut series = FileSeries::new(ask, header.clone(), 1 << 30);
        for (interval, clock_step_ms) in scene.closed[..4].iter().zip([0, 3, 3_600_000, 3_600_002])
        {
            series.write(&Interval { clock_step_ms, ..interval.clone() }).unwrap();
        }
        series.finish().unwrap();
        let runs = find_runs(&[directory.path().into()], |error| panic!("{error}")).unwrap();
        let starts_ms = Vec::from_iter(
            runs.iter().map(|run| (run.start_unix_ns() - header.started_unix_ns) / 1_000_000),
        );
        assert_eq!(starts_ms, [0, 3_600_500]);
    }
}
