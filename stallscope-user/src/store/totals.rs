//! The sum of consecutive intervals.

use std::collections::{BTreeMap, VecDeque};

use super::mean::Mean;
use crate::model::{
    Activity, Cell, Counts, DeviceId, Event, FileCost, Files, GpuSignal, Interval, OwnerId, Signal,
    SlowIo, merge_maps, trim_files,
};

const EVENTS_KEPT: usize = 4096;
const FILES_KEPT: usize = 4096;
pub const SLOWEST_KEPT: usize = 20;

#[derive(Default)]
pub struct Totals {
    pub start_ns: u64,
    pub end_ns: u64,
    pub counts: Counts,
    /// Summed over each process's threads.
    pub activities: BTreeMap<OwnerId, Activity>,
    /// The highest of the intervals'.
    pub shortest_sleep_ns: u64,
    /// The costliest.
    pub files: Files,
    pub readings: BTreeMap<Signal, Reading>,
    /// The latest ones.
    pub events: VecDeque<Event>,
    /// Of the I/Os that a disk's request ended, by their device. Slowest first.
    pub slowest: BTreeMap<DeviceId, Vec<(Cell, SlowIo)>>,
    gpu_means: BTreeMap<(u32, GpuSignal), Mean>,
}

impl Totals {
    /// Nothing but a time range, for a verdict on it.
    pub fn between(start_ns: u64, end_ns: u64) -> Self {
        Self { start_ns, end_ns, ..Self::default() }
    }

    pub fn of<'a>(intervals: impl IntoIterator<Item = &'a Interval>) -> Self {
        let mut totals = Self::default();
        intervals.into_iter().for_each(|interval| totals.absorb(interval));
        totals
    }

    pub fn absorb(&mut self, interval: &Interval) {
        if self.end_ns == 0 {
            self.start_ns = interval.start_ns;
        }
        self.end_ns = interval.end_ns;
        self.counts.merge(&interval.counts);
        self.shortest_sleep_ns = self.shortest_sleep_ns.max(interval.shortest_sleep_ns);
        for (cell, stats) in &interval.counts.io {
            for io in stats.slowest.iter().filter(|io| io.request.is_some()) {
                let kept = self.slowest.entry(cell.device).or_default();
                let place = kept.partition_point(|(_, other)| other.latency_ns >= io.latency_ns);
                kept.insert(place, (*cell, *io));
                kept.truncate(SLOWEST_KEPT);
            }
        }
        for (thread, activity) in &interval.threads {
            self.activities.entry(thread.owner).or_default().merge(activity);
        }
        merge_maps(&mut self.files, &interval.files, FileCost::merge);
        if self.files.len() > 4 * FILES_KEPT {
            trim_files(&mut self.files, FILES_KEPT);
        }
        self.events.extend(interval.events.iter().cloned());
        self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        for sample in &interval.samples {
            let reading = self.readings.entry(sample.signal.clone()).or_default();
            reading.sum += sample.value;
            reading.samples += 1;
            reading.covered_ns += sample.end_ns - sample.start_ns;
            reading.last = sample.value;
        }
        for sample in &interval.gpu_samples {
            self.gpu_means.entry((sample.gpu, sample.signal)).or_default().add(sample, 0, u64::MAX);
        }
    }

    pub fn duration_ns(&self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub fn reading(&self, signal: &Signal) -> Option<Reading> {
        self.readings.get(signal).copied()
    }

    pub fn gpu_mean(&self, gpu: u32, signal: GpuSignal) -> Mean {
        self.gpu_means.get(&(gpu, signal)).copied().unwrap_or_default()
    }
}

/// The samples of one of the node's signals.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub sum: u64,
    pub last: u64,
    samples: u64,
    covered_ns: u64,
}

impl Reading {
    /// Of a counter.
    pub fn per_second(self) -> Option<f64> {
        (self.covered_ns != 0).then(|| self.sum as f64 * 1e9 / self.covered_ns as f64)
    }

    /// Of a gauge.
    pub fn mean(self) -> Option<u64> {
        self.sum.checked_div(self.samples)
    }
}
