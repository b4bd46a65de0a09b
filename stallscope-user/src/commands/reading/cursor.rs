//! Plays a time range of a recording into a `Trace`, whose time axis starts with that range.

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::time_range::TimeRange;
use crate::model::{Interval, SECOND_NS, Selectors, timestamp};
use crate::query::{COVERS_ONLY, CUT_SHORT, HAS_GAP, REDACTED, Trace};
use crate::recording::{Ending, Mark, Playback};
use crate::render::message;
use crate::store::Store;

pub struct Cursor<'a> {
    range: &'a TimeRange,
    playback: Playback<'a>,
    /// Read while looking for the start.
    first: Option<Interval>,
    shift_ns: i64,
    progress: ProgressBar,
    bytes_shown: u64,
    ending: Ending,
}

pub struct Played {
    pub trace: Trace,
    /// What is missing from the time range.
    pub gap: Option<String>,
    /// Set if it covers less than `--from` and `--to` ask for.
    pub shortfall: Option<String>,
}

impl<'a> Cursor<'a> {
    /// The trace knows the names from before the time range. `origin_unix_ns` is for an axis that
    /// several nodes share. Gives None if the time range is empty.
    pub fn open(
        range: &'a TimeRange,
        selectors: &Selectors,
        origin_unix_ns: Option<u64>,
        progress: &ProgressBar,
    ) -> Result<Option<(Self, Trace)>> {
        let (mut from_ns, header) = (range.span_ns().0, &range.run.header);
        loop {
            let mut store = Store::new(header.clone(), selectors.clone());
            if let Some(redaction) = &range.redaction {
                store = store.redacted(redaction.header(header)?);
                store.add_notes([REDACTED.to_owned()]);
            }
            let mut trace = Trace::of(store);
            let playback = range.run.play(from_ns)?;
            let mut cursor = Self {
                range,
                playback,
                first: None,
                shift_ns: 0,
                progress: progress.clone(),
                bytes_shown: 0,
                ending: Ending::Whole,
            };
            while let Some(interval) = cursor.read(from_ns)? {
                // Nothing may start before a shared origin.
                let middle_ns = interval.start_ns.midpoint(interval.end_ns);
                let decisive_ns =
                    if origin_unix_ns.is_some() { interval.start_ns } else { middle_ns };
                if decisive_ns >= from_ns {
                    let start_unix_ns =
                        origin_unix_ns.unwrap_or(header.started_unix_ns + interval.start_ns);
                    trace.store_mut().start_at(start_unix_ns);
                    cursor.shift_ns =
                        header.started_unix_ns.wrapping_sub(start_unix_ns).cast_signed();
                    cursor.first = Some(interval);
                    return Ok(Some((cursor, trace)));
                }
                let interval =
                    cursor.prepare(interval, i64::MIN, &mut trace, Store::learn_names)?;
                trace.learn_names(&interval);
            }
            let Ending::Gap(resumes_ns) = cursor.ending else { return Ok(None) };
            from_ns = resumes_ns;
        }
    }

    /// With an error that says what there is, if the time range is empty.
    pub fn open_alone(
        range: &'a TimeRange,
        selectors: &Selectors,
        progress: &ProgressBar,
    ) -> Result<(Self, Trace)> {
        match Self::open(range, selectors, None, progress)? {
            Some(opened) => Ok(opened),
            None => bail!("{}", emptiness(range)?),
        }
    }

    fn read(&mut self, skim_until_ns: u64) -> Result<Option<Interval>> {
        let to_ns = self.range.span_ns().1;
        // Not even a look at the next, which may be damaged.
        if self.playback.reached_ns() + self.range.run.header.interval_ns / 2 > to_ns {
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

    fn next_as_recorded(&mut self) -> Result<Option<Interval>> {
        if self.first.is_some() { Ok(self.first.take()) } else { self.read(0) }
    }

    /// Shifts an interval for the trace. If that is redacted, `take` hands the real one to its
    /// original store, and the trace gets only the redacted copy.
    fn prepare(
        &self,
        mut real: Interval,
        shift_ns: i64,
        trace: &mut Trace,
        take: fn(&mut Store, &Interval),
    ) -> Result<Interval> {
        let redaction = self.range.redaction.as_ref();
        let redacted = redaction.map(|redaction| redaction.interval(&real)).transpose()?;
        real.shift(shift_ns);
        let Some(mut redacted) = redacted else { return Ok(real) };
        trace.store_mut().original_mut().into_iter().for_each(|original| take(original, &real));
        redacted.shift(shift_ns);
        Ok(redacted)
    }

    /// For `replay`, which never redacts.
    pub fn next(&mut self) -> Result<Option<Interval>> {
        let mut interval = self.next_as_recorded()?;
        interval.iter_mut().for_each(|interval| interval.shift(self.shift_ns));
        Ok(interval)
    }

    /// Plays to the end. `observe` sees each interval once the trace has absorbed it.
    pub fn play(
        &mut self,
        mut trace: Trace,
        mut observe: impl FnMut(&Self, &Trace, &Interval) -> Result<()>,
    ) -> Result<Played> {
        while let Some(interval) = self.next_as_recorded()? {
            let interval = self.prepare(interval, self.shift_ns, &mut trace, Store::absorb)?;
            trace.absorb(&interval);
            observe(self, &trace, &interval)?;
        }
        let time = |at_ns: u64| timestamp(self.range.run.header.started_unix_ns + at_ns);
        let reached = time(self.playback.reached_ns());
        let gap = match self.ending {
            Ending::Whole | Ending::Growing => None,
            Ending::Cut => Some(format!(
                "{CUT_SHORT}, as by a kill, a full disk or a partial copy; it is whole up to {reached}"
            )),
            Ending::Gap(at_ns) => Some(format!(
                "{HAS_GAP} after {reached}; for what follows, pass --from {}",
                time(at_ns + 1_000_000)
            )),
        };
        let growing = (self.ending == Ending::Growing)
            .then(|| format!("the recording is still being written; this is up to {reached}"));

        let TimeRange { from_unix_ns, to_unix_ns, run, .. } = self.range;
        let [start_unix_ns, end_unix_ns] = [trace.store().totals().start_ns, trace.end_ns()]
            .map(|at_ns| trace.header().started_unix_ns + at_ns);
        let slack_ns = run.header.interval_ns + SECOND_NS;
        let is_short = *from_unix_ns != 0 && start_unix_ns > from_unix_ns + slack_ns
            || *to_unix_ns != u64::MAX && end_unix_ns + slack_ns < *to_unix_ns;
        let shortfall = is_short.then(|| {
            let start = timestamp(start_unix_ns);
            format!("{COVERS_ONLY} {start} to {reached}")
        });
        let notes = [gap.clone(), growing, self.range.note.clone(), shortfall.clone()];
        trace.store_mut().add_notes(notes.into_iter().flatten());
        Ok(Played { trace, gap, shortfall })
    }

    pub fn mark(&self) -> Option<Mark> {
        self.playback.mark()
    }

    pub fn resume(&mut self, mark: Mark) -> Result<()> {
        self.first = None;
        self.playback.resume(mark)
    }
}

/// Why a time range has no interval.
pub fn emptiness(range: &TimeRange) -> Result<String> {
    let (name, start_ns, end_ns) =
        (range.name(), range.run.start_unix_ns(), range.run.end_unix_ns()?);
    Ok(if start_ns == end_ns {
        format!(
            "{name} was cut short before its first interval ended, or is only just being written"
        )
    } else {
        let ([start, end], others) = ([start_ns, end_ns].map(timestamp), range.other_runs());
        format!(
            "{name} has no interval between --from and --to: it covers {start} to {end}{others}"
        )
    })
}

/// One node's time range, whose selectors must all fit.
pub fn play_alone(
    range: &TimeRange,
    selectors: &Selectors,
    progress: &ProgressBar,
    mut observe: impl FnMut(&Trace, &Interval) -> Result<()>,
) -> Result<Played> {
    let (mut cursor, trace) = Cursor::open_alone(range, selectors, progress)?;
    cursor.play(trace, |_, trace, interval| observe(trace, interval))?.fitting(range)
}

impl Played {
    /// Says which selector fits nothing in the recording of this `name`.
    pub fn mismatch(&self, range: &TimeRange, name: &str) -> Option<String> {
        Some(format!("{name} has {}{}", self.trace.store().mismatch()?, range.other_runs()))
    }

    pub fn fitting(self, range: &TimeRange) -> Result<Self> {
        match self.mismatch(range, &range.name()) {
            Some(mismatch) => bail!("{mismatch}"),
            None => Ok(self),
        }
    }

    /// On standard error too, since few of the formats have a place for it.
    pub fn warn(&self, range: &TimeRange) {
        for text in [&self.gap, &self.shortfall, &range.note].into_iter().flatten() {
            message(&format!("{}: {text}", range.name()));
        }
    }
}
