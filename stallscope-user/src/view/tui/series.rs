//! The numbers behind the charts, for the stretch of time on screen.

use std::{collections::BTreeSet, ops::Range};

use super::{
    app::{App, Time},
    history::Window,
};
use crate::{
    analysis::{Analysis, Cause, Episode, Mean, OpFigures, Subject, Totals},
    model::{Event, GpuSignal, Histogram, Interval, IoStats, SECOND_NS, Signal},
    view::heatmap::LatencyAxis,
};

/// The figures beside the charts cover this long, up to the right edge.
pub const RECENT_NS: u64 = 2 * SECOND_NS;
/// A GPU sample arrives after the time that it covers.
const SAMPLE_DELAY_NS: u64 = 2 * SECOND_NS;

/// Counts by column, then by band from the bottom.
pub type Grid = Vec<Vec<f64>>;

pub struct Series<'a> {
    pub app: &'a App,
    pub analysis: &'a Analysis,
    pub window: Window,
    pub recent: Totals,
}

impl<'a> Series<'a> {
    pub fn new(app: &'a App, analysis: &'a Analysis, columns: usize) -> Self {
        let end_ns = app.end_ns();
        Self {
            app,
            analysis,
            window: Window::ending(end_ns, columns, app.interval_ns, app.zoom),
            recent: Totals::of(app.history.during(end_ns.saturating_sub(RECENT_NS)..end_ns)),
        }
    }

    /// The length of an interval in the history, where a replay joins those of a column.
    pub fn step_ns(&self) -> u64 {
        if self.app.position.is_some() { self.window.column_ns } else { self.app.interval_ns }
    }

    pub fn intervals(&self) -> impl Iterator<Item = &'a Interval> + Clone + use<'a> {
        let span = self.window.span();
        self.app.history.during(span.start..span.end.min(self.app.end_ns()))
    }

    /// The chosen time of the chosen operation.
    fn histograms(
        &self,
        interval: &'a Interval,
        subject: Subject,
    ) -> impl Iterator<Item = &'a Histogram> + use<'a> {
        let scope = &self.analysis.scope;
        let time = if self.app.time == Time::Total && scope.is_path(subject) {
            Time::Device
        } else {
            self.app.time
        };
        let cells = scope.cells(&interval.counts, subject, self.app.op);
        let waits = scope
            .waits(&interval.counts, subject, self.app.op)
            .filter(move |_| time == Time::Total);
        cells
            .filter(
                move |(_, share)| if time == Time::Device { share.requests } else { share.bios },
            )
            .map(move |(stats, _)| time.of(stats))
            .chain(waits.map(|stats| &stats.wait_ns))
    }

    pub fn axis(&self, subjects: &[Subject]) -> LatencyAxis {
        let of_interval =
            |interval| subjects.iter().flat_map(move |subject| self.histograms(interval, *subject));
        LatencyAxis::covering(self.intervals().flat_map(of_interval))
    }

    pub fn grid(&self, subjects: &[Subject], axis: LatencyAxis, bands: usize) -> Grid {
        let mut grid = vec![vec![0.0; bands]; self.window.columns];
        for interval in self.intervals() {
            let (columns, weight) = self.window.place(interval);
            for histogram in subjects.iter().flat_map(|subject| self.histograms(interval, *subject))
            {
                grid[columns.clone()]
                    .iter_mut()
                    .for_each(|bands| axis.spread(histogram, weight, bands));
            }
        }
        grid
    }

    /// The utilization of the idlest of `gpus` in each column. The outer None is time that no
    /// sample could cover yet, and the inner is time that none did.
    pub fn lane(&self, gpus: &BTreeSet<u32>) -> Vec<Option<Option<f64>>> {
        let (span, kept) = (self.window.span(), self.app.history.span());
        let intervals = self.app.history.during(span.start..span.end + SAMPLE_DELAY_NS);
        let samples = intervals
            .flat_map(|interval| &interval.gpu_samples)
            .filter(|sample| sample.signal == GpuSignal::Utilization);
        let mut means = vec![vec![Mean::default(); gpus.len()]; self.window.columns];
        for sample in samples {
            let Some(gpu) = gpus.iter().position(|gpu| *gpu == sample.gpu) else { continue };
            for (column, during) in self.window.touching(sample.start_ns..sample.end_ns) {
                means[column][gpu].add(sample, during.start, during.end);
            }
        }
        let mut lane: Vec<_> = means
            .iter()
            .map(|gpus| gpus.iter().filter_map(|mean| mean.share()).reduce(f64::min).map(Some))
            .collect();
        for (column, _) in self.window.touching(kept.start..kept.end.saturating_sub(SECOND_NS)) {
            lane[column].get_or_insert(None);
        }
        lane
    }

    /// One of the node's signals in each column: a counter's rate, or a gauge's value.
    pub fn signal(&self, signal: &Signal) -> Vec<Option<f64>> {
        let (span, mut values) = (self.window.span(), vec![None; self.window.columns]);
        let samples = self
            .app
            .history
            .during(span.start..span.end + SAMPLE_DELAY_NS)
            .flat_map(|interval| &interval.samples);
        for sample in samples.filter(|sample| sample.signal == *signal) {
            let seconds = if matches!(signal, Signal::RoundTripUs(_)) {
                1.0
            } else {
                (sample.end_ns - sample.start_ns).max(1) as f64 / 1e9
            };
            for (column, _) in self.window.touching(sample.start_ns..sample.end_ns) {
                values[column] =
                    Some((sample.value as f64 / seconds).max(values[column].unwrap_or(0.0)));
            }
        }
        values
    }

    /// Those on screen.
    pub fn events(&self) -> impl Iterator<Item = &'a Event> {
        let (span, analysis) = (self.window.span(), self.analysis);
        analysis
            .totals
            .events
            .iter()
            .filter(move |event| span.contains(&event.at_ns) && analysis.shows_event(event))
    }

    pub fn recent_stats(&self, subjects: &[Subject]) -> IoStats {
        let mut sum = IoStats::default();
        for subject in subjects {
            sum.merge(&self.analysis.scope.stats_with_waits(
                &self.recent.counts,
                *subject,
                self.app.op,
            ));
        }
        sum
    }

    pub fn figures(&self, stats: &IoStats) -> OpFigures {
        OpFigures::new(self.analysis, &self.recent, stats)
    }

    /// The devices that `subjects` submitted to in the whole trace, and where else they waited.
    pub fn sources(&self, subjects: &[Subject]) -> BTreeSet<String> {
        let Analysis { scope, totals, catalog, .. } = self.analysis;
        let cells = subjects.iter().flat_map(|subject| scope.keyed_cells(&totals.counts, *subject));
        let devices = cells
            .filter(|(cell, ..)| cell.op == self.app.op)
            .map(|(cell, ..)| catalog.device_name(cell.top).to_owned());
        let waits = subjects.iter().flat_map(|subject| scope.keyed_waits(&totals.counts, *subject));
        let places = waits.map(|(cell, _)| cell.place).filter(|place| !scope.places[place]);
        devices.chain(places.map(|place| catalog.place_name(place))).collect()
    }

    /// The stalls on screen, each with its columns.
    pub fn episodes(&self, gpus: &BTreeSet<u32>) -> Vec<(Range<usize>, Cause)> {
        let span = self.window.span();
        let half_ns = self.app.interval_ns / 2;
        let columns = |episode: Episode| {
            // An interval closes a moment after its column does.
            let start_ns = episode.start_ns + half_ns;
            let mut touched = self
                .window
                .touching(start_ns..episode.end_ns.saturating_sub(half_ns).max(start_ns + 1));
            let (first, _) = touched.next()?;
            Some((
                first..touched.last().map_or(first, |(last, _)| last) + 1,
                episode.judgement.cause(),
            ))
        };
        self.analysis.episodes(gpus, span).into_iter().filter_map(columns).collect()
    }

    /// The GPUs that go with a subject.
    pub fn gpus(&self, subject: Subject) -> BTreeSet<u32> {
        let scope = &self.analysis.scope;
        match subject {
            Subject::Owner(id) => scope.ties.of(id).map(|tie| tie.gpus.clone()).unwrap_or_default(),
            _ => {
                let in_use = |gpu: &u32| scope.ties.ranks.values().any(|gpus| gpus.contains(gpu));
                scope.gpus.iter().copied().filter(in_use).collect()
            }
        }
    }

    pub fn recent_utilization(&self, gpus: &BTreeSet<u32>) -> Option<f64> {
        gpus.iter()
            .filter_map(|gpu| self.recent.gpu_share(*gpu, GpuSignal::Utilization))
            .reduce(f64::min)
    }
}

pub fn most<'g>(grids: impl IntoIterator<Item = &'g Grid>) -> f64 {
    grids.into_iter().flatten().flatten().copied().fold(1.0, f64::max)
}
