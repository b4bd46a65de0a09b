//! Plays a stretch of a recording into an analysis, on a time axis that starts with the stretch.

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::stretch::Stretch;
use crate::{
    analysis::Analysis,
    model::{Interval, SECOND_NS, Selectors},
    recording::{Ending, Mark, Playback},
    units::timestamp,
};

pub struct Tape<'a> {
    stretch: &'a Stretch,
    playback: Playback<'a>,
    /// Read while looking for the start.
    first: Option<Interval>,
    shift_ns: i64,
    progress: ProgressBar,
    bytes_shown: u64,
    ending: Ending,
}

pub struct Studied {
    pub analysis: Analysis,
    /// What is missing from the stretch.
    pub gap: Option<String>,
    /// Set if it covers less than `--from` and `--to` ask for.
    pub shortfall: Option<String>,
}

impl<'a> Tape<'a> {
    /// The analysis knows the names from before the stretch. `origin_unix_ns` is for an axis that
    /// several nodes share. Gives None if the stretch is empty.
    pub fn open(
        stretch: &'a Stretch,
        selectors: &Selectors,
        origin_unix_ns: Option<u64>,
        progress: &ProgressBar,
    ) -> Result<Option<(Self, Analysis)>> {
        let (mut from_ns, header) = (stretch.span_ns().0, &stretch.run.header);
        loop {
            let mut analysis = Analysis::narrowed(header.clone(), selectors.clone());
            let playback = stretch.run.play(from_ns)?;
            let mut tape = Self {
                stretch,
                playback,
                first: None,
                shift_ns: 0,
                progress: progress.clone(),
                bytes_shown: 0,
                ending: Ending::Whole,
            };
            while let Some(mut interval) = tape.read(from_ns)? {
                // Nothing may start before a shared origin.
                let decisive_ns = if origin_unix_ns.is_some() {
                    interval.start_ns
                } else {
                    interval.start_ns.midpoint(interval.end_ns)
                };
                if decisive_ns >= from_ns {
                    analysis.header.started_unix_ns =
                        origin_unix_ns.unwrap_or(header.started_unix_ns + interval.start_ns);
                    tape.shift_ns = header
                        .started_unix_ns
                        .wrapping_sub(analysis.header.started_unix_ns)
                        .cast_signed();
                    tape.first = Some(interval);
                    return Ok(Some((tape, analysis)));
                }
                interval.shift(i64::MIN);
                analysis.learn_names(&interval);
            }
            let Ending::Gap(resumes_ns) = tape.ending else { return Ok(None) };
            from_ns = resumes_ns;
        }
    }

    /// With an error that says what there is, if the stretch is empty.
    pub fn open_alone(
        stretch: &'a Stretch,
        selectors: &Selectors,
        progress: &ProgressBar,
    ) -> Result<(Self, Analysis)> {
        match Self::open(stretch, selectors, None, progress)? {
            Some(opened) => Ok(opened),
            None => bail!("{}", emptiness(stretch)?),
        }
    }

    fn read(&mut self, skim_until_ns: u64) -> Result<Option<Interval>> {
        let to_ns = self.stretch.span_ns().1;
        // Not even a look at the next, which may be damaged.
        if self.playback.reached_ns() + self.stretch.run.header.interval_ns / 2 > to_ns {
            return Ok(None);
        }
        let interval = self.playback.next(skim_until_ns)?;
        if interval.is_none() {
            self.ending = self.playback.ending();
        }
        let bytes = self.playback.bytes_read();
        self.progress.inc(bytes.saturating_sub(std::mem::replace(&mut self.bytes_shown, bytes)));
        Ok(interval)
    }

    pub fn next(&mut self) -> Result<Option<Interval>> {
        let mut interval = if self.first.is_some() { self.first.take() } else { self.read(0)? };
        interval.iter_mut().for_each(|interval| interval.shift(self.shift_ns));
        Ok(interval)
    }

    /// Plays to the end. `observe` sees each interval once the analysis has absorbed it.
    pub fn study(
        &mut self,
        mut analysis: Analysis,
        mut observe: impl FnMut(&Self, &Analysis, &Interval) -> Result<()>,
    ) -> Result<Studied> {
        while let Some(interval) = self.next()? {
            analysis.absorb(&interval);
            observe(self, &analysis, &interval)?;
        }
        let time = |at_ns: u64| timestamp(self.stretch.run.header.started_unix_ns + at_ns);
        let reached = time(self.playback.reached_ns());
        let gap = match self.ending {
            Ending::Whole | Ending::Growing => None,
            Ending::Cut => Some(format!(
                "the recording was cut short, as by a kill, a full disk or a partial copy; it is whole up to {reached}"
            )),
            Ending::Gap(at_ns) => Some(format!(
                "the recording has a gap after {reached}; for what follows, pass --from {}",
                time(at_ns + 1_000_000)
            )),
        };
        let growing = (self.ending == Ending::Growing)
            .then(|| format!("the recording is still being written; this is up to {reached}"));
        analysis
            .catalog
            .notes
            .extend([gap.clone(), growing, self.stretch.note.clone()].into_iter().flatten());
        let Stretch { from_unix_ns, to_unix_ns, run, .. } = self.stretch;
        let [start_unix_ns, end_unix_ns] = [analysis.totals.start_ns, analysis.totals.end_ns]
            .map(|at_ns| analysis.header.started_unix_ns + at_ns);
        let slack_ns = run.header.interval_ns + SECOND_NS;
        let is_short = *from_unix_ns != 0 && start_unix_ns > from_unix_ns + slack_ns
            || *to_unix_ns != u64::MAX && end_unix_ns + slack_ns < *to_unix_ns;
        let shortfall = is_short.then(|| {
            format!(
                "of the time that was asked for, it covers only {} to {reached}",
                timestamp(start_unix_ns)
            )
        });
        analysis.catalog.notes.extend(shortfall.clone());
        Ok(Studied { analysis, gap, shortfall })
    }

    pub fn mark(&self) -> Option<Mark> {
        self.playback.mark()
    }

    pub fn resume(&mut self, mark: Mark) -> Result<()> {
        self.first = None;
        self.playback.resume(mark)
    }
}

/// Why a stretch has no interval.
pub fn emptiness(stretch: &Stretch) -> Result<String> {
    let (name, start_ns, end_ns) =
        (stretch.name(), stretch.run.start_unix_ns(), stretch.run.end_unix_ns()?);
    Ok(if start_ns == end_ns {
        format!(
            "{name} was cut short before its first interval ended, or is only just being written"
        )
    } else {
        format!(
            "{name} has no interval between --from and --to: it covers {} to {}{}",
            timestamp(start_ns),
            timestamp(end_ns),
            stretch.other_runs()
        )
    })
}

/// One node's stretch, whose selectors must all fit.
pub fn study_alone(
    stretch: &Stretch,
    selectors: &Selectors,
    progress: &ProgressBar,
    mut observe: impl FnMut(&Analysis, &Interval) -> Result<()>,
) -> Result<Studied> {
    let (mut tape, analysis) = Tape::open_alone(stretch, selectors, progress)?;
    tape.study(analysis, |_, analysis, interval| observe(analysis, interval))?.fitting(stretch)
}

impl Studied {
    /// Says which selector fits nothing in the recording of this `name`.
    pub fn mismatch(&self, stretch: &Stretch, name: &str) -> Option<String> {
        Some(format!("{name} has {}{}", self.analysis.mismatch()?, stretch.other_runs()))
    }

    pub fn fitting(self, stretch: &Stretch) -> Result<Self> {
        match self.mismatch(stretch, &stretch.name()) {
            Some(mismatch) => bail!("{mismatch}"),
            None => Ok(self),
        }
    }

    /// On standard error too, since few of the formats have a place for it.
    pub fn warn(&self, stretch: &Stretch) {
        self.gap
            .iter()
            .chain(&self.shortfall)
            .chain(&stretch.note)
            .for_each(|text| crate::view::message(&format!("{}: {text}", stretch.name())));
    }
}
