//! The whole trace in a fixed number of columns, which widen as it goes on.

use std::{collections::BTreeMap, ops::Range};

use super::{Mean, Scope, Subject};
use crate::model::{GpuSignal, Histogram, Interval, Op};

/// Fits 80 columns with its labels.
const MAX_COLUMNS: usize = 70;

pub struct Timeline {
    pub column_ns: u64,
    pub columns: Vec<Column>,
}

#[derive(Clone, Default)]
pub struct Column {
    /// Of the selected processes.
    pub read_latency_ns: Histogram,
    pub read_bytes: u64,
    /// Of the intervals that count in it.
    pub length_ns: u64,
    pub utilization: BTreeMap<u32, Mean>,
}

impl Column {
    fn merge(&mut self, other: &Self) {
        self.read_latency_ns.merge(&other.read_latency_ns);
        self.read_bytes += other.read_bytes;
        self.length_ns += other.length_ns;
        for (gpu, mean) in &other.utilization {
            self.utilization.entry(*gpu).or_default().merge(*mean);
        }
    }

    pub fn sum(columns: &[Self]) -> Self {
        let mut sum = Self::default();
        columns.iter().for_each(|column| sum.merge(column));
        sum
    }
}

impl Timeline {
    pub fn new(column_ns: u64) -> Self {
        Self { column_ns: column_ns.max(1), columns: Vec::new() }
    }

    pub fn absorb(&mut self, interval: &Interval, scope: &Scope) {
        let middle_ns = interval.start_ns.midpoint(interval.end_ns);
        while middle_ns / self.column_ns >= MAX_COLUMNS as u64 {
            self.widen();
        }
        let last = (middle_ns / self.column_ns) as usize;
        self.columns.resize_with(self.columns.len().max(last + 1), Column::default);
        let reads = scope.stats_with_waits(&interval.counts, Subject::Selected, Op::Read);
        self.columns[last].merge(&Column {
            read_latency_ns: reads.latency_ns,
            read_bytes: scope
                .data_reads(
                    &interval.counts,
                    interval.threads.iter().map(|(id, activity)| (id.owner, activity)),
                )
                .0
                .bytes,
            length_ns: interval.end_ns - interval.start_ns,
            utilization: BTreeMap::new(),
        });
        for sample in
            interval.gpu_samples.iter().filter(|sample| sample.signal == GpuSignal::Utilization)
        {
            for index in
                sample.start_ns / self.column_ns..=(sample.end_ns / self.column_ns).min(last as u64)
            {
                let mean = self.columns[index as usize].utilization.entry(sample.gpu).or_default();
                mean.add(sample, index * self.column_ns, (index + 1) * self.column_ns);
            }
        }
    }

    /// Over the columns that lie wholly in `span`.
    pub fn busy_within(&self, gpu: u32, span: Range<u64>) -> Option<f64> {
        let columns = self
            .columns
            .iter()
            .take((span.end / self.column_ns) as usize)
            .skip(span.start.div_ceil(self.column_ns) as usize);
        let mut sum = Mean::default();
        columns.filter_map(|column| column.utilization.get(&gpu)).for_each(|mean| sum.merge(*mean));
        sum.share()
    }

    fn widen(&mut self) {
        self.column_ns *= 2;
        self.columns = self.columns.chunks(2).map(Column::sum).collect();
    }
}
