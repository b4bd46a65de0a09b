//! Heatmaps and GPU activity over a whole recording, in columns that widen as it goes on.

use std::collections::BTreeMap;

use stallscope_common::bucket;

use super::{Analysis, Mean, Subject};
use crate::model::{DeviceId, GpuSignal, Histogram, Interval, Op, Place};

pub const BANDS_AN_OCTAVE: u16 = 4;
pub const LOWEST_NS: u64 = 1 << 10;
/// Up to about a minute. The ends take whatever lies beyond them.
const BANDS: usize = 26 * BANDS_AN_OCTAVE as usize;

pub type Bands = [u32; BANDS];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Reads,
    Writes,
    /// The reads of the processes that feed it.
    Gpu(u32),
    Device(DeviceId),
    Place(Place),
}

pub struct Lanes {
    pub column_ns: u64,
    pub heat: BTreeMap<Lane, Vec<Bands>>,
    pub utilization: BTreeMap<u32, Vec<Mean>>,
    most_columns: u64,
    most_lanes: usize,
}

impl Lanes {
    /// With one lane, only `Lane::Reads` is kept.
    pub fn new(column_ns: u64, most_columns: u64, most_lanes: usize) -> Self {
        let heat = BTreeMap::from([(Lane::Reads, Vec::new())]);
        Self { column_ns, heat, utilization: BTreeMap::new(), most_columns, most_lanes }
    }

    /// `analysis` has absorbed `interval`.
    pub fn absorb(&mut self, analysis: &Analysis, interval: &Interval) {
        while interval.end_ns / self.column_ns >= self.most_columns {
            self.widen();
        }
        let (scope, counts) = (&analysis.scope, &interval.counts);
        let column = (interval.start_ns.midpoint(interval.end_ns) / self.column_ns) as usize;
        let gpu = |owner| {
            scope
                .ties
                .of(owner)
                .filter(|tie| tie.gpus.len() == 1)
                .and_then(|tie| tie.gpus.first())
                .copied()
        };
        for (op, lane) in [(Op::Read, Lane::Reads), (Op::Write, Lane::Writes)] {
            let cells = scope
                .keyed_cells(counts, Subject::Selected)
                .filter(|(cell, _, share)| cell.op == op && share.bios);
            let waits = scope
                .owned_waits(counts, Subject::Selected, op)
                .map(|(cell, stats)| (cell.owner, &stats.wait_ns));
            for (owner, times) in
                cells.map(|(cell, stats, _)| (cell.owner, &stats.latency_ns)).chain(waits)
            {
                self.add(lane, column, times);
                gpu(owner)
                    .filter(|_| op == Op::Read)
                    .into_iter()
                    .for_each(|gpu| self.add(Lane::Gpu(gpu), column, times));
            }
        }
        if self.most_lanes > 1 {
            let devices = scope.devices.iter().map(|id| (Lane::Device(*id), Subject::Device(*id)));
            let remote = scope.places.iter().filter(|(_, is_on_disk)| !**is_on_disk);
            for (lane, subject) in
                devices.chain(remote.map(|(place, _)| (Lane::Place(*place), Subject::Data(*place))))
            {
                self.add(
                    lane,
                    column,
                    &scope.stats_with_waits(counts, subject, Op::Read).latency_ns,
                );
            }
        }
        for sample in
            interval.gpu_samples.iter().filter(|sample| sample.signal == GpuSignal::Utilization)
        {
            let means = self.utilization.entry(sample.gpu).or_default();
            means.resize(means.len().max(column + 1), Mean::default());
            for (index, mean) in (0..).zip(means).skip((sample.start_ns / self.column_ns) as usize)
            {
                mean.add(sample, index * self.column_ns, (index + 1) * self.column_ns);
            }
        }
    }

    fn add(&mut self, lane: Lane, column: usize, times: &Histogram) {
        if times.buckets.is_empty()
            || self.heat.len() >= self.most_lanes && !self.heat.contains_key(&lane)
        {
            return;
        }
        let columns = self.heat.entry(lane).or_default();
        columns.resize(columns.len().max(column + 1), [0; BANDS]);
        for (index, count) in &times.buckets {
            let band = index.saturating_sub(bucket::index(LOWEST_NS)) / (32 / BANDS_AN_OCTAVE);
            let sum = &mut columns[column][usize::from(band).min(BANDS - 1)];
            *sum = sum.saturating_add(u32::try_from(*count).unwrap_or(u32::MAX));
        }
    }

    fn widen(&mut self) {
        self.column_ns *= 2;
        for columns in self.heat.values_mut() {
            let sum = |pair: &[Bands]| {
                std::array::from_fn(|band| {
                    pair.iter().fold(0, |sum: u32, bands| sum.saturating_add(bands[band]))
                })
            };
            *columns = columns.chunks(2).map(sum).collect();
        }
        for means in self.utilization.values_mut() {
            let sum = |pair: &[Mean]| {
                let mut sum = Mean::default();
                pair.iter().for_each(|mean| sum.merge(*mean));
                sum
            };
            *means = means.chunks(2).map(sum).collect();
        }
    }
}
