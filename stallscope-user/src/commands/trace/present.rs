//! Turns the feed into output, on a thread of its own that may block for as long as it likes.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    task::Poll,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::Signal,
};
use tokio::sync::watch;

use super::recorder::Recorder;
use crate::commands::cli::Format;
use crate::model::{Header, Interval, SECOND_NS};
use crate::query::Trace;
use crate::render::{Line, json, message, text, tui::live};
use crate::source::Feed;
use crate::store::Totals;

pub struct Presenter {
    pub recorder: Option<Recorder>,
    pub format: Format,
    pub output: File,
    /// Not when a COMMAND writes to the same place.
    pub shows_progress: bool,
    /// Ends the trace without a signal.
    pub stop: watch::Sender<Option<Signal>>,
}

impl Presenter {
    /// Returns how the output and the recording went.
    pub fn run(mut self, header: Header, feed: Feed) -> (io::Result<()>, anyhow::Result<()>) {
        let mut recorder = self.recorder.take();
        let shown = self.show(header, feed, |interval| {
            recorder.iter_mut().for_each(|recorder| recorder.write(interval))
        });
        (shown, recorder.map_or(Ok(()), Recorder::finish))
    }

    fn show(
        &self,
        header: Header,
        mut feed: Feed,
        mut record: impl FnMut(&mut Interval),
    ) -> io::Result<()> {
        let mut trace = Trace::new(header);
        let mut output = BufWriter::new(&self.output);
        if self.format == Format::Tui {
            let mut watched_ns = 0;
            let shown = live::run(&mut trace, |trace| {
                if std::mem::replace(&mut watched_ns, trace.end_ns()) != watched_ns {
                    feed.watch(trace.store().selected_by_inference(), trace.store().live_ranks());
                    feed.sample(trace.live_job_processes());
                }
                let mut polled = feed.poll();
                if let Poll::Ready(Some(interval)) = &mut polled {
                    record(interval);
                }
                polled
            });
            self.stop.send_replace(None);
            // A terminal that has hung up leaves the summary to be written to --output.
            shown.unwrap_or_else(|error| message(&format!("the live view ended: {error}")));
        }
        let mut recent = Totals::default();
        while let Some(mut interval) = feed.next() {
            record(&mut interval);
            trace.absorb(&interval);
            feed.watch(trace.store().selected_by_inference(), trace.store().live_ranks());
            feed.sample(trace.live_job_processes());
            if self.format != Format::Tui {
                interval.notes.iter().for_each(|note| message(note));
            }
            match self.format {
                Format::Jsonl => {
                    let summary = trace.summary_of(&Totals::of([&interval]));
                    json::write_line(&mut output, &Line::Interval(&summary))?;
                }
                Format::Text if self.shows_progress => {
                    recent.absorb(&interval);
                    if recent.end_ns / SECOND_NS > recent.start_ns / SECOND_NS {
                        let progress = trace.progress(&std::mem::take(&mut recent));
                        text::write_progress(&mut output, &progress)?;
                    }
                }
                _ => {}
            }
            output.flush()?;
            self.check_reader()?;
        }
        match self.format {
            Format::Json => json::write_pretty(&mut output, &trace.summary())?,
            Format::Jsonl => json::write_line(&mut output, &Line::Summary(&trace.summary()))?,
            Format::Text | Format::Tui => {
                if self.format == Format::Text && self.shows_progress && trace.end_ns() >= SECOND_NS
                {
                    writeln!(output)?;
                }
                text::write_summary(&mut output, &trace)?;
            }
        }
        output.flush()
    }

    /// A format that writes only at the end would otherwise trace on for nobody.
    fn check_reader(&self) -> io::Result<()> {
        let mut watched = [PollFd::new(&self.output, PollFlags::empty())];
        _ = poll(&mut watched, Some(&Timespec::default()));
        let has_gone = watched[0].revents().contains(PollFlags::ERR);
        if has_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}
