//! The flight recorder's thread, which may wait for its disk for as long as that takes.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, SyncSender, TrySendError, channel, sync_channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    file_series::FileSeries,
    folder::{Folder, Request},
};
use crate::commands::file_process::{FileProcess, OVERDUE_AFTER, Waiting};
use crate::model::{Header, Interval, SECOND_NS};
use crate::render::{RecorderHealth, message};

const RETRY_AFTER_NS: u64 = 30 * SECOND_NS;

pub struct FlightRecorder {
    path: PathBuf,
    intervals: SyncSender<Interval>,
    /// What a slow disk has had no time for.
    backlog: Option<Interval>,
    started_unix_ns: u64,
    errors: Arc<AtomicU64>,
    waiting: Waiting,
    is_overdue: bool,
    thread: JoinHandle<()>,
}

impl FlightRecorder {
    /// Fails if the directory cannot be claimed. One that does not answer is no failure.
    pub fn start(
        mut folder: FileProcess<Folder>,
        path: PathBuf,
        most_bytes: u64,
        header: Header,
    ) -> io::Result<Self> {
        let ((intervals, received), (claimed, claim)) = (sync_channel(1), channel());
        let (errors, waiting) = (Arc::new(AtomicU64::new(0)), folder.waiting.clone());
        let (started_unix_ns, counted, name) =
            (header.started_unix_ns, Arc::clone(&errors), path.clone());
        let thread = thread::spawn(move || {
            _ = claimed.send(folder.ask(Request::Claim, &[]));
            let ask = |request, bytes: &[u8]| folder.ask(request, bytes);
            record(FileSeries::new(ask, header, most_bytes), received, &name, &counted);
            folder.close();
        });
        claim.recv_timeout(OVERDUE_AFTER).ok().transpose()?;
        Ok(Self {
            path,
            intervals,
            backlog: None,
            started_unix_ns,
            errors,
            waiting,
            is_overdue: false,
            thread,
        })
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

    /// Also tells the user when the disk stops answering, and when it answers again.
    pub fn check(&mut self) -> RecorderHealth {
        let (blocked, path) = (self.waiting.so_far(), self.path.display());
        let is_overdue = self.waiting.is_overdue();
        match (std::mem::replace(&mut self.is_overdue, is_overdue), is_overdue) {
            (false, true) => {
                message(&format!("--record-dir {path} does not answer. Tracing goes on"))
            }
            (true, false) => message(&format!("--record-dir {path} answers again")),
            _ => {}
        }
        let blocked = if is_overdue { blocked } else { Duration::ZERO };
        RecorderHealth { errors: self.errors.load(Ordering::Relaxed), blocked }
    }

    /// Waits for all to be written, as long as the disk keeps answering.
    pub fn finish(self) -> Result<()> {
        let Self { intervals, backlog, waiting, thread, path, .. } = self;
        thread::spawn(move || backlog.map(|backlog| intervals.send(backlog).is_ok()));
        ensure!(
            waiting.wait_until(|| thread.is_finished()),
            "--record-dir {} does not answer, so its last file is cut short",
            path.display()
        );
        Ok(())
    }
}

fn record(
    mut series: FileSeries<impl FnMut(Request, &[u8]) -> io::Result<Option<u64>>>,
    intervals: Receiver<Interval>,
    path: &Path,
    errors: &AtomicU64,
) {
    let (mut retry_ns, mut is_failing) = (0, false);
    for interval in intervals {
        if interval.start_ns >= retry_ns {
            let mut written = series.write(&interval);
            // The open file alone may have filled the disk. A new one takes its place.
            if written.is_err() && !is_failing {
                errors.fetch_add(1, Ordering::Relaxed);
                written = series.write(&interval);
            }
            if let Err(error) = &written {
                retry_ns = interval.end_ns + RETRY_AFTER_NS;
                errors.fetch_add(1, Ordering::Relaxed);
                if !is_failing {
                    let path = path.display();
                    message(&format!("cannot record to {path}, and will keep trying: {error}"));
                }
            }
            is_failing = written.is_err();
        }
        series.learn_names(&interval);
    }
    if let Err(error) = series.finish() {
        message(&format!("the last recording is cut short: {error}"));
    }
}
