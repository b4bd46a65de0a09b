//! The selected processes' reads and each GPU's utilization, over the whole trace.

use std::collections::BTreeMap;

use super::{
    columns::Columns,
    mean::{Mean, utilization_samples},
    reads::Reads,
};
use crate::model::{GpuSample, Interval};

/// Each column has a histogram of a few KiB.
const READ_COLUMNS: usize = 1024;
/// As many as the finest chart has.
const UTILIZATION_COLUMNS: usize = 4096;

pub struct Timeline {
    pub reads: Columns<Reads>,
    pub utilization: BTreeMap<u32, Columns<Mean>>,
    interval_ns: u64,
}

impl Timeline {
    pub(super) fn new(interval_ns: u64) -> Self {
        let reads = Columns::new(interval_ns, READ_COLUMNS);
        Self { reads, utilization: BTreeMap::new(), interval_ns }
    }

    pub(super) fn absorb(&mut self, interval: &Interval, reads: Reads) {
        *self.reads.at(interval.start_ns.midpoint(interval.end_ns)) += &reads;
        for sample in utilization_samples(interval) {
            let new = || Columns::new(self.interval_ns, UTILIZATION_COLUMNS);
            // A damaged sample must not widen the columns.
            let sample = GpuSample { end_ns: sample.end_ns.min(interval.end_ns), ..*sample };
            self.utilization.entry(sample.gpu).or_insert_with(new).add_sample(&sample, 0);
        }
    }
}
