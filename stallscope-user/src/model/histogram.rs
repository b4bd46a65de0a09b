//! A sparse histogram that merges without loss.

use serde::{Deserialize, Serialize};
use stallscope_common::bucket;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// Bucket and count, in ascending order of bucket.
    pub buckets: Vec<(u16, u64)>,
    pub sum: u64,
    pub max: u64,
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    pub fn mean(&self) -> Option<u64> {
        self.sum.checked_div(self.count())
    }

    /// A value that stands for each bucket, and the bucket's count.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().map(|&(index, count)| (bucket::middle(index), count))
    }

    pub fn add(&mut self, value: u64) {
        self.merge(&Self { buckets: vec![(bucket::index(value), 1)], sum: value, max: value });
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
        self.add_buckets(other.buckets.iter().copied());
    }

    /// Adds counts that come in ascending order of bucket.
    pub fn add_buckets(&mut self, added: impl Iterator<Item = (u16, u64)>) {
        let (known, mut position) = (self.buckets.len(), 0);
        for (index, count) in added {
            while position < known && self.buckets[position].0 < index {
                position += 1;
            }
            match self.buckets[..known].get_mut(position) {
                Some((held, total)) if *held == index => *total += count,
                _ => self.buckets.push((index, count)),
            }
        }
        if known != 0 && self.buckets.len() > known {
            // Two sorted runs, which this sort merges in one pass.
            self.buckets.sort();
        }
    }
}

#[cfg(test)]
impl FromIterator<u64> for Histogram {
    fn from_iter<I: IntoIterator<Item = u64>>(values: I) -> Self {
        let mut histogram = Self::default();
        values.into_iter().for_each(|value| histogram.add(value));
        histogram
    }
}
