//! The figures of the live view, for the time range on screen.

use std::{collections::BTreeSet, ops::Range};

use rustc_hash::FxHashSet;

use super::{
    charts::idlest_in_each_column,
    figures::{OpFigures, Percentiles, per_second},
    rows::{devices::busy, events::EventRow},
    summary::Summary,
    trace::Trace,
    viewport::Viewport,
};
use crate::diagnose::Cause;
use crate::model::{
    Counts, DeviceId, GpuSample, GpuSignal, Histogram, Interval, IoStats, LinkSignal, Op, OwnerId,
    SECOND_NS, Signal, WaitTarget,
};
use crate::store::{Columns, History, Mean, Subject, Totals, utilization_samples};

/// The figures beside the charts cover this long, up to the right edge.
pub const RECENT_NS: u64 = 2 * SECOND_NS;
/// A GPU sample arrives after the time that it covers.
const SAMPLE_DELAY_NS: u64 = 2 * SECOND_NS;
const FEW_SUBJECTS: usize = 32;

/// Which part of an I/O's latency is shown.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Time {
    Total,
    Queue,
    Device,
}

impl Time {
    pub const ALL: [Self; 3] = [Self::Total, Self::Queue, Self::Device];

    pub(super) fn of(self, stats: &IoStats) -> &Histogram {
        [&stats.latency_ns, &stats.queue_ns, &stats.device_ns][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Pid,
    P99,
    Throughput,
    Iops,
}

/// One of the node's signals: a counter's rate or a gauge's value in each column.
pub struct SignalSeries<'a> {
    pub signal: &'a Signal,
    pub values: Vec<Option<f64>>,
    /// It has been above zero at some time.
    pub has_risen: bool,
    /// Of its link.
    pub capacity_bytes_per_s: Option<f64>,
}

pub struct Series<'a> {
    pub trace: &'a Trace,
    pub viewport: Viewport,
    history: &'a History,
    end_ns: u64,
    op: Op,
    time: Time,
    recent: Totals,
}

impl<'a> Series<'a> {
    pub fn new(
        trace: &'a Trace,
        history: &'a History,
        viewport: Viewport,
        end_ns: u64,
        op: Op,
        time: Time,
    ) -> Self {
        let recent = Totals::of(history.during(end_ns.saturating_sub(RECENT_NS)..end_ns));
        Self { trace, viewport, history, end_ns, op, time, recent }
    }

    /// Of the last `RECENT_NS`, without processes and files.
    pub fn summary(&self) -> Summary {
        self.trace.overview_of(&self.recent)
    }

    fn intervals(&self) -> impl Iterator<Item = &'a Interval> + Clone + use<'a> {
        let span = self.viewport.span();
        self.history.during(span.start..span.end.min(self.end_ns))
    }

    fn with_late_samples(&self) -> impl Iterator<Item = &'a Interval> + use<'a> {
        let span = self.viewport.span();
        self.history.during(span.start..span.end + SAMPLE_DELAY_NS)
    }

    /// Each histogram on screen, with the columns that it fills and its weight in each.
    pub fn histograms<'s>(
        &'s self,
        subjects: &'s [Subject],
    ) -> impl Iterator<Item = (&'a Histogram, Range<usize>, f64)> + 's {
        let scope = self.trace.store.scope();
        let of_subject = move |counts: &'a Counts, subject| {
            let is_on_path = self.time == Time::Total && scope.is_path(subject);
            let time = if is_on_path { Time::Device } else { self.time };
            let cells = scope.cells(counts, subject, self.op).filter(move |(.., share)| {
                if time == Time::Device { share.requests } else { share.bios }
            });
            let waits = scope.waits(counts, subject, self.op).filter(move |_| time == Time::Total);
            let ios = cells.map(move |(_, stats, _)| time.of(stats));
            ios.chain(waits.map(|(_, stats)| &stats.wait_ns))
        };
        // Of thousands of processes that came and went, an interval has only a few.
        let owner =
            |subject: &Subject| if let Subject::Owner(id) = subject { Some(*id) } else { None };
        let many: Option<FxHashSet<OwnerId>> =
            (subjects.len() > FEW_SUBJECTS).then(|| subjects.iter().map(owner).collect()).flatten();
        self.intervals().flat_map(move |interval| {
            let (columns, weight) = self.viewport.columns_of(interval);
            let present = match &many {
                Some(wanted) => owners_in(&interval.counts)
                    .filter(|id| wanted.contains(id))
                    .map(Subject::Owner)
                    .collect(),
                None => subjects.to_vec(),
            };
            let histograms =
                present.into_iter().flat_map(move |subject| of_subject(&interval.counts, subject));
            histograms.map(move |histogram| (histogram, columns.clone(), weight))
        })
    }

    /// That of the idlest of `gpus` in each column. The outer None is time that no sample could
    /// cover yet, and the inner is time that none did.
    pub fn utilization(&self, gpus: &BTreeSet<u32>) -> Vec<Option<Option<f64>>> {
        let (viewport, span, kept) = (self.viewport, self.viewport.span(), self.history.span());
        let of_gpu = |gpu: &u32| {
            let mut means = Columns::new(viewport.column_ns, usize::MAX);
            let samples = self.with_late_samples().flat_map(utilization_samples);
            for sample in samples.filter(|sample| sample.gpu == *gpu) {
                let on_screen = GpuSample { end_ns: sample.end_ns.min(span.end), ..*sample };
                means.add_sample(&on_screen, span.start);
            }
            means.values.into_iter().map(Mean::share).collect()
        };
        let mut shares = vec![None; viewport.first.min(0).unsigned_abs() as usize];
        let idlest = idlest_in_each_column(gpus.iter().map(of_gpu));
        shares.extend(idlest.into_iter().map(|share| share.map(Some)));
        shares.resize(viewport.columns, None);
        for (column, _) in viewport.touching(kept.start..kept.end.saturating_sub(SECOND_NS)) {
            shares[column].get_or_insert(None);
        }
        shares
    }

    pub fn signals(&self) -> impl Iterator<Item = SignalSeries<'a>> {
        let totals = self.trace.store.totals();
        totals.readings.iter().map(|(signal, reading)| {
            let mut values = vec![None; self.viewport.columns];
            let samples = self.with_late_samples().flat_map(|interval| &interval.samples);
            for sample in samples.filter(|sample| sample.signal == *signal) {
                let value = match signal {
                    Signal::RoundTripUs(_) => sample.value as f64,
                    _ => per_second(sample.value, sample.end_ns - sample.start_ns),
                };
                for (column, _) in self.viewport.touching(sample.start_ns..sample.end_ns) {
                    values[column] = Some(value.max(values[column].unwrap_or(0.0)));
                }
            }
            let speed = match signal {
                Signal::Link(name, _) => {
                    totals.reading(&Signal::Link(name.clone(), LinkSignal::MegabitsPerSecond))
                }
                _ => None,
            };
            let capacity_bytes_per_s = speed.map(|megabits| megabits.last as f64 * 125_000.0);
            SignalSeries { signal, values, has_risen: reading.sum != 0, capacity_bytes_per_s }
        })
    }

    /// Those in `span`, each with its time.
    pub fn events(&self, span: Range<u64>) -> impl DoubleEndedIterator<Item = (u64, EventRow)> {
        let store = &self.trace.store;
        let within = store.totals().events.iter().filter(move |event| span.contains(&event.at_ns));
        let shown = within.filter(|event| store.shows_event(event));
        shown.map(|event| (event.at_ns, EventRow::new(store, event)))
    }

    /// The stalls on screen, each with its columns.
    pub fn stalls(&self, gpus: &BTreeSet<u32>) -> Vec<(Range<usize>, Cause)> {
        // An interval closes a moment after its column does.
        let half_ns = self.trace.header().interval_ns / 2;
        let columns = |(span, cause): (Range<u64>, Cause)| {
            let start_ns = span.start + half_ns;
            let end_ns = span.end.saturating_sub(half_ns).max(start_ns + 1);
            let mut touched = self.viewport.touching(start_ns..end_ns);
            let (first, _) = touched.next()?;
            Some((first..touched.last().map_or(first, |(last, _)| last) + 1, cause))
        };
        self.trace.stalls(gpus, self.viewport.span()).into_iter().filter_map(columns).collect()
    }

    /// Those that have I/O of the chosen operation on screen, or that are stuck.
    pub fn active_owners(&self) -> BTreeSet<OwnerId> {
        let (store, scope) = (&self.trace.store, self.trace.store.scope());
        let cells = self.intervals().flat_map(|interval| interval.counts.io.keys());
        let mut owners =
            BTreeSet::from_iter(cells.filter(|cell| cell.op == self.op).map(|cell| cell.owner));
        let waits = self.intervals().flat_map(|interval| interval.counts.waits.keys());
        owners.extend(waits.map(|cell| cell.owner));
        owners.retain(|id| self.has_any(Subject::Owner(*id)));
        let stuck =
            store.catalog().blocked.iter().filter(|blocked| scope.shows_wait(&blocked.cell));
        owners.extend(stuck.map(|blocked| blocked.cell.owner));
        owners
    }

    /// Whether it has had I/O of the chosen operation at any time.
    pub fn has_any(&self, subject: Subject) -> bool {
        let (scope, counts) = (self.trace.store.scope(), &self.trace.store.totals().counts);
        scope.cells(counts, subject, self.op).next().is_some()
            || scope.waits(counts, subject, self.op).next().is_some()
    }

    /// The mounts and peers that were waited on. A raw device is among the devices.
    pub fn wait_targets(&self) -> impl Iterator<Item = WaitTarget> {
        let targets = self.trace.store.scope().targets.keys().copied();
        targets.filter(|target| *target != WaitTarget::Disk(0))
    }

    /// The devices that `subjects` submitted to in the whole trace, and where else they waited.
    pub fn sources(&self, subjects: &[Subject]) -> BTreeSet<String> {
        let (trace, store) = (self.trace, &self.trace.store);
        let (scope, counts) = (store.scope(), &store.totals().counts);
        let cells = subjects.iter().flat_map(|subject| scope.cells(counts, *subject, self.op));
        let devices = cells.map(|(cell, ..)| trace.device_name(cell.top).to_owned());
        let waits = subjects.iter().flat_map(|subject| scope.keyed_waits(counts, *subject));
        let targets = waits.map(|(cell, _)| cell.target).filter(|target| !scope.targets[target]);
        devices.chain(targets.map(|target| trace.target_name(target))).collect()
    }

    fn recent_stats(&self, subjects: &[Subject]) -> IoStats {
        let (scope, mut sum) = (self.trace.store.scope(), IoStats::default());
        for subject in subjects {
            sum.merge(&scope.stats_with_waits(&self.recent.counts, *subject, self.op));
        }
        sum
    }

    /// With the percentiles of the chosen time, in nanoseconds.
    pub fn recent(&self, subjects: &[Subject]) -> (OpFigures, Option<Percentiles>) {
        let stats = self.recent_stats(subjects);
        let figures = OpFigures::new(&self.trace.store, &self.recent, &stats);
        (figures, Percentiles::of(self.time.of(&stats)))
    }

    /// What to sort a process by. Under `Sort::Pid` it chooses the rows that fit.
    pub fn weight(&self, id: OwnerId, sort: Sort) -> u64 {
        let stats = self.recent_stats(&[Subject::Owner(id)]);
        match sort {
            Sort::Pid | Sort::P99 => {
                Percentiles::of(self.time.of(&stats)).map_or(0, |times| times.p99)
            }
            Sort::Throughput => stats.bytes,
            Sort::Iops => stats.requests().max(stats.ios()),
        }
    }

    pub fn recent_busy(&self, device: DeviceId) -> Option<f64> {
        busy(&self.trace.store, &self.recent, device)
    }

    /// Of the idlest of `gpus`.
    pub fn recent_utilization(&self, gpus: &BTreeSet<u32>) -> Option<f64> {
        let busy = |gpu: &u32| self.recent.gpu_mean(*gpu, GpuSignal::Utilization).share();
        gpus.iter().filter_map(busy).reduce(f64::min)
    }
}

/// Each once.
fn owners_in(counts: &Counts) -> impl Iterator<Item = OwnerId> {
    let waiters = counts.waits.keys().map(|cell| cell.owner);
    let mut owners = Vec::from_iter(counts.io.keys().map(|cell| cell.owner).chain(waiters));
    owners.sort();
    owners.dedup();
    owners.into_iter()
}
