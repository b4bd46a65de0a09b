//! The figures that are reported for one kind of operation.

use serde::{Serialize, Serializer};
use stallscope_common::bucket;

use crate::model::{Histogram, IoStats, Op, Source};
use crate::store::{Store, Subject, Totals};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
    pub mean: u64,
}

impl Percentiles {
    /// Of times: each is within 1.6% of the true value.
    pub fn of(histogram: &Histogram) -> Option<Self> {
        Self::with_values(histogram, bucket::middle)
    }

    /// Of sizes, which mostly are round numbers and so lie on a bucket's lower edge.
    pub fn of_sizes(histogram: &Histogram) -> Option<Self> {
        Self::with_values(histogram, bucket::lowest)
    }

    fn with_values(histogram: &Histogram, value: fn(u16) -> u64) -> Option<Self> {
        let mean = histogram.mean()?;
        // Ranks the buckets' indices, which three digits hold exactly: no second rounding.
        let mut indices =
            hdrhistogram::Histogram::<u64>::new_with_max(bucket::COUNT as u64, 3).ok()?;
        for &(index, count) in &histogram.buckets {
            indices.saturating_record_n(index.into(), count);
        }
        let at = |quantile| value(indices.value_at_quantile(quantile) as u16).min(histogram.max);
        Some(Self { p50: at(0.5), p95: at(0.95), p99: at(0.99), max: histogram.max, mean })
    }

    /// p50, p95, p99 and the maximum.
    pub fn ranks(self) -> [u64; 4] {
        [self.p50, self.p95, self.p99, self.max]
    }

    pub fn in_microseconds_of(times_ns: &Histogram) -> Option<Self> {
        let Self { p50, p95, p99, max, mean } = Self::of(times_ns)?;
        let [p50, p95, p99, max, mean] = [p50, p95, p99, max, mean].map(microseconds);
        Some(Self { p50, p95, p99, max, mean })
    }
}

pub fn microseconds(ns: u64) -> u64 {
    ns.saturating_add(500) / 1000
}

/// To the four places that a measurement here can support.
pub fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

pub fn seconds(ns: u64) -> f64 {
    rounded(ns as f64 / 1e9)
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

pub fn per_second(amount: u64, length_ns: u64) -> f64 {
    amount as f64 * 1e9 / length_ns.max(1) as f64
}

#[derive(Debug, Serialize)]
pub struct OpFigures {
    pub requests: u64,
    pub ios: u64,
    pub bytes: u64,
    pub errors: u64,
    pub retries: u64,
    pub iops: f64,
    pub bytes_per_s: u64,
    pub latency_us: Option<Percentiles>,
    pub queue_us: Option<Percentiles>,
    pub device_us: Option<Percentiles>,
    pub layers_us: Option<LayerMeans>,
    pub request_bytes: Option<Percentiles>,
    pub sequential: Option<f64>,
    /// The mean number of requests with the driver.
    pub queue_depth: f64,
}

#[derive(Debug, Serialize)]
pub struct LayerMeans {
    pub throttle: Option<u64>,
    pub stacked: u64,
    pub scheduler: u64,
    pub device: u64,
}

impl LayerMeans {
    /// From the top down.
    pub fn in_order(&self) -> [Option<u64>; 4] {
        [self.throttle, Some(self.stacked), Some(self.scheduler), Some(self.device)]
    }
}

impl OpFigures {
    pub fn new(store: &Store, totals: &Totals, stats: &IoStats) -> Self {
        Self::over(totals.duration_ns(), store.header().misses_throttling, stats)
    }

    pub fn over(duration_ns: u64, misses_throttling: bool, stats: &IoStats) -> Self {
        let per_second = |amount| per_second(amount, duration_ns);
        let times = Percentiles::in_microseconds_of;
        let (requests, ios, timed) = (stats.requests(), stats.ios(), stats.queue_ns.count());
        let with_sector = stats.ios_with_sector();
        let knows_order = timed + stats.sequential != 0 && with_sector != 0 && stats.bytes != 0;
        let mean_us = |sum_ns: u64| microseconds(sum_ns / timed);
        Self {
            requests,
            ios,
            bytes: stats.bytes,
            errors: stats.errors,
            retries: stats.retries,
            // Persistent memory and zram serve bios without requests.
            iops: rounded(per_second(if requests == 0 { ios } else { requests })),
            bytes_per_s: per_second(stats.bytes).round() as u64,
            latency_us: times(&stats.latency_ns),
            queue_us: times(&stats.queue_ns),
            device_us: times(&stats.device_ns),
            layers_us: (timed != 0).then(|| LayerMeans {
                throttle: (!misses_throttling).then(|| mean_us(stats.layers.throttle_ns)),
                stacked: mean_us(stats.layers.stacked_ns),
                scheduler: mean_us(stats.layers.scheduler_ns),
                device: mean_us(stats.layers.device_ns),
            }),
            request_bytes: Percentiles::of_sizes(&stats.request_bytes),
            sequential: knows_order.then(|| rounded(share(stats.sequential, with_sector).min(1.0))),
            queue_depth: rounded(per_second(stats.device_ns.sum) / 1e9),
        }
    }

    /// The latency or, where there are only requests, their device time.
    pub fn times(&self) -> Option<Percentiles> {
        self.latency_us.or(self.device_us)
    }

    /// Of I/Os or, on a path, of requests.
    pub fn count(&self) -> u64 {
        self.ios.max(self.requests)
    }

    pub fn is_empty(&self) -> bool {
        self.requests + self.ios == 0
    }
}

#[derive(Debug)]
pub struct Operations {
    /// If not, the `block` source was off, and each operation is null in JSON.
    pub is_measured: bool,
    pub read: OpFigures,
    pub write: OpFigures,
    pub flush: OpFigures,
    pub discard: OpFigures,
    pub passthrough: OpFigures,
    pub other: OpFigures,
}

impl Serialize for Operations {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(self.all().map(|(op, figures)| (op, self.is_measured.then_some(figures))))
    }
}

impl Operations {
    pub(super) fn new(store: &Store, totals: &Totals, subject: Subject) -> Self {
        Self::from_fn(!store.header().is_off(Source::Block), |op| {
            OpFigures::new(store, totals, &store.scope().stats(&totals.counts, subject, op))
        })
    }

    /// The latencies of all its I/Os, added up.
    pub fn waited_us(&self) -> u64 {
        self.present().filter_map(|(_, figures)| Some(figures.ios * figures.latency_us?.mean)).sum()
    }

    pub(super) fn from_fn(is_measured: bool, figures: impl Fn(Op) -> OpFigures) -> Self {
        let [read, write, flush, discard, passthrough, other] = Op::ALL.map(figures);
        Self { is_measured, read, write, flush, discard, passthrough, other }
    }

    pub fn errors(&self) -> u64 {
        self.present().map(|(_, figures)| figures.errors).sum()
    }

    /// Those that occurred.
    pub fn present(&self) -> impl Iterator<Item = (Op, &OpFigures)> {
        self.all().filter(|(_, figures)| !figures.is_empty())
    }

    fn all(&self) -> impl Iterator<Item = (Op, &OpFigures)> {
        let all =
            [&self.read, &self.write, &self.flush, &self.discard, &self.passthrough, &self.other];
        Op::ALL.into_iter().zip(all)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn percentiles_are_within_a_sixty_fourth_of_the_sorted_values(mut values in vec(1..1u64 << 36, 1..400)) {
            let found = Percentiles::of(&values.iter().copied().collect()).unwrap();
            values.sort();
            for (percent, found) in [(50, found.p50), (95, found.p95), (99, found.p99), (100, found.max)] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                prop_assert!(found.abs_diff(exact) <= exact / 64, "p{percent}: {found} for {exact}");
            }
        }
    }

    #[test]
    fn round_sizes_stay_exact_and_nothing_has_no_percentiles() {
        let sizes = Histogram::from_iter([4096, 131_072, 131_072, 1_310_720]);
        let sizes = Percentiles::of_sizes(&sizes).unwrap();
        assert_eq!((sizes.p50, sizes.p99), (131_072, 1_310_720));
        assert_eq!(Percentiles::of(&Histogram::default()), None);
    }
}
