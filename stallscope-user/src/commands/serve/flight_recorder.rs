//! The flight recorder: one endless recording, in files that each open alone, the oldest of which go.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{SyncSender, TrySendError, sync_channel},
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, bail};

use crate::model::{Header, Interval, SECOND_NS, timestamp};
use crate::recording::{RecordingFile, Writer};
use crate::render::message;
use crate::store::Catalog;

const SUFFIX: &str = ".jsonl.zst";
/// A reader skims one file to find a time.
const LONGEST_FILE_NS: u64 = 600 * SECOND_NS;
/// So about this small a part of the history goes at once.
const FEWEST_FILES: u64 = 16;
const RETRY_AFTER_NS: u64 = 30 * SECOND_NS;

/// This node's files in a directory, which other nodes and other files may share.
pub struct Folder {
    path: PathBuf,
    prefix: String,
    most_bytes: u64,
    _lock: File,
}

impl Folder {
    pub fn claim(path: PathBuf, host: &str, most_bytes: u64) -> Result<Self> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-".contains(letter);
        let prefix = format!("stallscope-{}-", host.replace(|letter| !is_plain(letter), "_"));
        // Recordings name every user's files.
        let lock = DirBuilder::new().recursive(true).mode(0o750).create(&path).and_then(|()| {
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
        Ok(Self { path, prefix, most_bytes, _lock: lock })
    }

    fn create(&self, start_unix_ns: u64) -> io::Result<(PathBuf, File)> {
        let time = timestamp(start_unix_ns).replace([':', '-'], "");
        let path = self.path.join(format!("{}{time}{SUFFIX}", self.prefix));
        let file = File::options().write(true).create_new(true).mode(0o640).open(&path)?;
        Ok((path, file))
    }

    /// Only by the whole name that `create` gives, so that a renamed copy is safe.
    fn is_own(&self, name: &str) -> bool {
        let time = name.strip_prefix(&self.prefix).and_then(|rest| rest.strip_suffix(SUFFIX));
        let shape = time.map(|time| time.replace(|letter: char| letter.is_ascii_digit(), "0"));
        shape.is_some_and(|shape| shape == "00000000T000000.000Z")
    }

    /// Removes the oldest files until `room_bytes` more would fit.
    fn make_room(&self, room_bytes: u64) -> io::Result<()> {
        let own = fs::read_dir(&self.path)?
            .flatten()
            .filter(|entry| self.is_own(&entry.file_name().to_string_lossy()));
        let mut files = Vec::from_iter(own.filter_map(|entry| {
            Some((entry.path(), entry.metadata().ok().filter(fs::Metadata::is_file)?.len()))
        }));
        files.sort();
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

struct OpenFile {
    writer: Writer<RecordingFile>,
    start_ns: u64,
}

struct FileSeries {
    folder: Folder,
    header: Header,
    /// What each new file has to name again.
    catalog: Catalog,
    open: Option<OpenFile>,
    /// The most that one interval has taken.
    largest_bytes: u64,
    /// The step of the wall clock that `header` has followed.
    clock_step_ms: i64,
}

impl FileSeries {
    fn write(&mut self, interval: &Interval) -> io::Result<()> {
        // A header with another start makes a run of its own, whose times are right again.
        let step_ms = Some(interval.clock_step_ms - self.clock_step_ms)
            .filter(|step_ms| step_ms.abs() >= 1000)
            .unwrap_or(0);
        self.header.started_unix_ns =
            self.header.started_unix_ns.saturating_add_signed(step_ms * 1_000_000);
        self.clock_step_ms += step_ms;
        let is_full = |open: &mut OpenFile| {
            step_ms != 0
                || open.writer.bytes_written >= self.folder.most_bytes / FEWEST_FILES
                || interval.start_ns >= open.start_ns + LONGEST_FILE_NS
        };
        self.open.take_if(is_full).map(|full| full.writer.finish()).transpose()?;
        let before_bytes = self.open.as_ref().map_or(0, |open| open.writer.bytes_written);
        let open = match self.open.take() {
            Some(mut open) => open.writer.write(interval).map(|()| open)?,
            None => self.begin_file(interval)?,
        };
        self.largest_bytes = self.largest_bytes.max(open.writer.bytes_written - before_bytes);
        self.open = Some(open);
        Ok(())
    }

    fn begin_file(&self, interval: &Interval) -> io::Result<OpenFile> {
        let start_ns = interval.start_ns;
        // For the whole file, which its last interval takes past its size.
        self.folder.make_room(self.folder.most_bytes / FEWEST_FILES + 2 * self.largest_bytes)?;
        let (path, file) = self.folder.create(self.header.started_unix_ns + start_ns)?;
        let mut first = self.catalog.snapshot_with_frames(start_ns);
        first.merge(interval.clone());
        let written = Writer::start(RecordingFile::new(file), &self.header, start_ns)
            .and_then(|mut writer| writer.write(&first).map(|()| writer));
        // A full disk would otherwise gain an empty file at each try.
        let writer = written.inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(OpenFile { writer, start_ns })
    }
}

pub struct FlightRecorder {
    intervals: SyncSender<Interval>,
    /// What a slow disk has had no time for.
    backlog: Option<Interval>,
    started_unix_ns: u64,
    errors: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl FlightRecorder {
    pub fn start(folder: Folder, header: Header) -> Self {
        let (intervals, received) = sync_channel::<Interval>(4);
        let errors = Arc::new(AtomicU64::new(0));
        let (started_unix_ns, counted) = (header.started_unix_ns, Arc::clone(&errors));
        let catalog = Catalog::default();
        let mut series =
            FileSeries { folder, header, catalog, open: None, largest_bytes: 0, clock_step_ms: 0 };
        let thread = thread::spawn(move || {
            let (mut retry_ns, mut is_failing) = (0, false);
            for interval in received {
                if interval.start_ns >= retry_ns {
                    let written = series.write(&interval);
                    if let Err(error) = &written {
                        (series.open, retry_ns) = (None, interval.end_ns + RETRY_AFTER_NS);
                        counted.fetch_add(1, Ordering::Relaxed);
                        if !is_failing {
                            let path = series.folder.path.display();
                            message(&format!(
                                "cannot record to {path}, and will keep trying: {error}"
                            ));
                        }
                    }
                    is_failing = written.is_err();
                }
                series.catalog.forget_exited(interval.start_ns);
                series.catalog.absorb(&interval);
            }
            if let Some(Err(error)) = series.open.map(|open| open.writer.finish()) {
                message(&format!("the last recording is cut short: {error}"));
            }
        });
        Self { intervals, backlog: None, started_unix_ns, errors, thread }
    }

    pub fn add(&mut self, interval: Interval) {
        let whole = match self.backlog.take() {
            Some(mut backlog) => {
                backlog.merge(interval);
                backlog.shrink(self.started_unix_ns + backlog.start_ns);
                backlog
            }
            None => interval,
        };
        if let Err(TrySendError::Full(whole)) = self.intervals.try_send(whole) {
            self.backlog = Some(whole);
        }
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    pub fn finish(self) {
        self.backlog.into_iter().for_each(|backlog| _ = self.intervals.send(backlog));
        drop(self.intervals);
        _ = self.thread.join();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{recording::find_runs, testing::Scene};

    #[test]
    fn a_step_of_the_wall_clock_starts_a_run_with_the_right_times() {
        let (directory, scene) = (tempfile::tempdir().unwrap(), Scene::training(1, 1));
        let header = scene.trace.header();
        let folder = Folder::claim(directory.path().into(), "node", 1 << 30).unwrap();
        let mut recorder = FlightRecorder::start(folder, header.clone());
        for (interval, clock_step_ms) in scene.closed[..4].iter().zip([0, 3, 3_600_000, 3_600_002])
        {
            recorder.add(Interval { clock_step_ms, ..interval.clone() });
        }
        recorder.finish();
        let runs = find_runs(&[directory.path().into()], |error| panic!("{error}")).unwrap();
        let starts_ms = Vec::from_iter(
            runs.iter().map(|run| (run.start_unix_ns() - header.started_unix_ns) / 1_000_000),
        );
        assert_eq!(starts_ms, [0, 3_600_500]);
    }
}
