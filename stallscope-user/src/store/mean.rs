//! The mean of a GPU signal over time.

use std::ops::AddAssign;

use crate::model::{GpuSample, GpuSignal, Interval};

/// A mean over the time that samples cover. Time without samples does not count as zero.
#[derive(Clone, Copy, Default)]
pub struct Mean {
    weighted_sum: u128,
    covered_ns: u64,
}

impl AddAssign<&Self> for Mean {
    fn add_assign(&mut self, other: &Self) {
        self.weighted_sum += other.weighted_sum;
        self.covered_ns += other.covered_ns;
    }
}

impl Mean {
    /// Adds the part of `sample` that lies between two times.
    pub fn add(&mut self, sample: &GpuSample, from_ns: u64, to_ns: u64) {
        let covered_ns = sample.end_ns.min(to_ns).saturating_sub(sample.start_ns.max(from_ns));
        self.weighted_sum += u128::from(sample.value) * u128::from(covered_ns);
        self.covered_ns += covered_ns;
    }

    pub fn covered_ns(self) -> u64 {
        self.covered_ns
    }

    pub fn value(self) -> Option<f64> {
        (self.covered_ns != 0).then(|| self.weighted_sum as f64 / self.covered_ns as f64)
    }

    pub fn share(self) -> Option<f64> {
        self.value().map(|thousandths| thousandths / 1000.0)
    }
}

/// The utilization samples that came with an interval.
pub fn utilization_samples(interval: &Interval) -> impl Iterator<Item = &GpuSample> {
    interval.gpu_samples.iter().filter(|sample| sample.signal == GpuSignal::Utilization)
}
