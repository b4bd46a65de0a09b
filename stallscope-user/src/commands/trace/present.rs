//! Turns the feed into output, on a thread of its own that may block for as long as it likes.

use std::{
    io::{self, BufWriter, Write},
    task::Poll,
};

use rustix::process::Signal;
use tokio::sync::watch;

use super::{recorder::Recorder, results::Results};
use crate::commands::cli::Format;
use crate::model::{Header, Interval, SECOND_NS};
use crate::query::Trace;
use crate::render::{Line, json, message, text, tui::live};
use crate::source::Feed;
use crate::store::Totals;

pub struct Presenter {
    pub recorder: Option<Recorder>,
    pub format: Format,
    pub output: Results,
    /// Not when a COMMAND writes to the same place.
    pub shows_progress: bool,
    /// Ends the trace without a signal.
    pub stop: watch::Sender<Option<Signal>>,
}

impl Presenter {
    /// Returns how the output and the recording went.
    pub fn run(mut self, header: Header, feed: Feed) -> (io::Result<()>, anyhow::Result<()>) {
        let mut recorder = self.recorder.take();
        let mut trace = Trace::new(header);
        let mut shown = self.show(&mut trace, feed, |interval| {
            recorder.iter_mut().for_each(|recorder| recorder.write(interval))
        });
        if let Results::File(spool) = &mut self.output {
            shown = shown.and(spool.close());
            if shown.is_err() {
                message(&format!("{} did not take the summary, so here it is", spool.name));
                _ = text::write_summary(&mut io::stderr(), &trace);
            }
        }
        (shown, recorder.map_or(Ok(()), Recorder::finish))
    }

    fn show(
        &mut self,
        trace: &mut Trace,
        mut feed: Feed,
        mut record: impl FnMut(&mut Interval),
    ) -> io::Result<()> {
        let mut output = BufWriter::new(&mut self.output);
        if self.format == Format::Tui {
            let mut watched_ns = 0;
            let shown = live::run(trace, |trace| {
                if std::mem::replace(&mut watched_ns, trace.end_ns()) != watched_ns {
                    feed.watch(trace.store().selected_by_inference(), trace.store().live_ranks());
                    feed.sample(trace.live_job_processes());
                }
                let mut polled = feed.poll();
                if let Poll::Ready(Some(interval)) = &mut polled {
                    interval.notes.extend(output.get_mut().note_delay());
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
            interval.notes.extend(output.get_mut().note_delay());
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
            output.get_ref().check_reader()?;
        }
        match self.format {
            Format::Json => json::write_pretty(&mut output, &trace.summary())?,
            Format::Jsonl => json::write_line(&mut output, &Line::Summary(&trace.summary()))?,
            Format::Text | Format::Tui => {
                if self.format == Format::Text && self.shows_progress && trace.end_ns() >= SECOND_NS
                {
                    writeln!(output)?;
                }
                text::write_summary(&mut output, trace)?;
            }
        }
        output.flush()
    }
}
