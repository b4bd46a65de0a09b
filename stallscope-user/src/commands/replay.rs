//! `stallscope replay`: reads the recording once for its stalls and for places to resume from.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use indicatif::ProgressBar;

use super::{
    cli::{readers::ReplayArguments, refuse},
    reading::{
        cursor::Cursor,
        select,
        time_range::{TimeRange, progress_bar},
    },
};
use crate::model::{Header, Interval, Selectors};
use crate::query::Trace;
use crate::recording::Mark;
use crate::render::{Seek, tui::replay};
use crate::store::Store;

/// Past this many, every other is dropped.
const BOOKMARKS_KEPT: usize = 512;

/// What a trace needs in order to start there.
struct Bookmark {
    mark: Mark,
    names: Interval,
}

struct Seekable<'a> {
    range: &'a TimeRange,
    selectors: Selectors,
    header: Header,
    cursor: Cursor<'a>,
    bookmarks: Vec<Bookmark>,
}

pub fn run(arguments: ReplayArguments) -> Result<ExitCode> {
    let range = select::find_one(&arguments.file, &arguments.excerpt)?;
    if !io::stdout().is_terminal() {
        refuse(
            "replay needs a terminal on standard output; `stallscope report` prints a recording",
        );
    }
    let (selectors, progress) = (arguments.excerpt.selection.selectors(), progress_bar([&range]));
    let (mut cursor, trace) = Cursor::open_alone(&range, &selectors, &progress)?;
    let (mut bookmarks, mut spacing_ns) = (Vec::<Bookmark>::new(), 8 * trace.header().interval_ns);
    let played = cursor.play(trace, |cursor, trace, interval| {
        let last_ns = bookmarks.last().map_or(0, |last| last.names.end_ns);
        if let Some(mark) = cursor.mark().filter(|_| interval.end_ns >= last_ns + spacing_ns) {
            let names = trace.store().catalog().snapshot(interval.end_ns);
            bookmarks.push(Bookmark { mark, names });
        }
        if bookmarks.len() > BOOKMARKS_KEPT {
            bookmarks = bookmarks.drain(..).step_by(2).collect();
            spacing_ns *= 2;
        }
        Ok(())
    })?;
    progress.finish_and_clear();
    let played = played.fitting(&range)?;
    let started_unix_ns = played.trace.header().started_unix_ns;
    let header = Header { started_unix_ns, ..range.run.header.clone() };
    let recording = Seekable { range: &range, selectors, header, cursor, bookmarks };
    let shown = replay::run(&played.trace, played.gap.clone(), recording);
    played.warn(&range);
    shown.map(|()| ExitCode::SUCCESS)
}

impl Seekable<'_> {
    fn bookmark(&self, by_ns: u64) -> Option<&Bookmark> {
        self.bookmarks.iter().rfind(|bookmark| bookmark.names.end_ns <= by_ns)
    }
}

impl Seek for Seekable<'_> {
    fn resumes_at_ns(&self, by_ns: u64) -> u64 {
        self.bookmark(by_ns).map_or(0, |bookmark| bookmark.names.end_ns)
    }

    fn rewind(&mut self, by_ns: u64) -> Result<Trace> {
        let Some(Bookmark { mark, names }) = self.bookmark(by_ns) else {
            let (cursor, trace) =
                Cursor::open_alone(self.range, &self.selectors, &ProgressBar::hidden())?;
            self.cursor = cursor;
            return Ok(trace);
        };
        let mut trace = Trace::of(Store::new(self.header.clone(), self.selectors.clone()));
        trace.learn_names(names);
        self.cursor.resume(*mark)?;
        Ok(trace)
    }

    fn next(&mut self) -> Result<Option<Interval>> {
        self.cursor.next()
    }
}
