//! `stallscope replay`: reads the recording once for its stalls and for places to resume from.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use indicatif::ProgressBar;

use super::{
    progress::progress_bar,
    stretch::{self, Stretch},
    tape::Tape,
};
use crate::{
    analysis::Analysis,
    cli::{ReplayArguments, refuse},
    model::{Header, Interval, Selectors},
    recording::Mark,
    view::tui::replay::{self, Reel},
};

/// Past this many, every other is dropped.
const BOOKMARKS_KEPT: usize = 512;

/// What an analysis needs in order to start there.
struct Bookmark {
    mark: Mark,
    names: Interval,
}

struct Seekable<'a> {
    stretch: &'a Stretch,
    selectors: Selectors,
    header: Header,
    tape: Tape<'a>,
    bookmarks: Vec<Bookmark>,
}

pub fn run(arguments: ReplayArguments) -> Result<ExitCode> {
    let stretch = stretch::find_one(&arguments.file, &arguments.excerpt)?;
    if !io::stdout().is_terminal() {
        refuse(
            "replay needs a terminal on standard output; `stallscope report` prints a recording",
        );
    }
    let (selectors, progress) = (arguments.excerpt.selection.selectors(), progress_bar([&stretch]));
    let (mut tape, analysis) = Tape::open_alone(&stretch, &selectors, &progress)?;
    let (mut bookmarks, mut spacing_ns) = (Vec::<Bookmark>::new(), 8 * analysis.header.interval_ns);
    let studied = tape.study(analysis, |tape, analysis, interval| {
        let last_ns = bookmarks.last().map_or(0, |last| last.names.end_ns);
        if let Some(mark) = tape.mark().filter(|_| interval.end_ns >= last_ns + spacing_ns) {
            bookmarks.push(Bookmark { mark, names: analysis.catalog.snapshot(interval.end_ns) });
        }
        if bookmarks.len() > BOOKMARKS_KEPT {
            bookmarks = bookmarks.drain(..).step_by(2).collect();
            spacing_ns *= 2;
        }
        Ok(())
    })?;
    progress.finish_and_clear();
    let studied = studied.fitting(&stretch)?;
    let header = Header {
        started_unix_ns: studied.analysis.header.started_unix_ns,
        ..stretch.run.header.clone()
    };
    let shown = replay::run(
        &studied.analysis,
        studied.gap.clone(),
        Seekable { stretch: &stretch, selectors, header, tape, bookmarks },
    );
    studied.warn(&stretch);
    shown.map(|()| ExitCode::SUCCESS)
}

impl Seekable<'_> {
    fn bookmark(&self, by_ns: u64) -> Option<&Bookmark> {
        self.bookmarks.iter().rfind(|bookmark| bookmark.names.end_ns <= by_ns)
    }
}

impl Reel for Seekable<'_> {
    fn resumes_at_ns(&self, by_ns: u64) -> u64 {
        self.bookmark(by_ns).map_or(0, |bookmark| bookmark.names.end_ns)
    }

    fn rewind(&mut self, by_ns: u64) -> Result<Analysis> {
        let Some(Bookmark { mark, names }) = self.bookmark(by_ns) else {
            let (tape, analysis) =
                Tape::open_alone(self.stretch, &self.selectors, &ProgressBar::hidden())?;
            self.tape = tape;
            return Ok(analysis);
        };
        let mut analysis = Analysis::narrowed(self.header.clone(), self.selectors.clone());
        analysis.learn_names(names);
        self.tape.resume(*mark)?;
        Ok(analysis)
    }

    fn next(&mut self) -> Result<Option<Interval>> {
        self.tape.next()
    }
}
