//! Builds a histogram by appending, which touches one cache line however many cells are active.

use stallscope_common::bucket;

use crate::model::Histogram;

const BATCH: usize = 1024;

/// For a key that is nearly always there. A map's `entry` is a call that is never inlined.
macro_rules! get_or_default {
    ($map:expr, $key:expr) => {
        match $map.get_mut(&$key) {
            Some(value) => value,
            None => $map.entry($key).or_default(),
        }
    };
}
pub(super) use get_or_default;

#[derive(Default)]
pub struct Tally {
    batch: Vec<u16>,
    histogram: Histogram,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.histogram.sum = self.histogram.sum.saturating_add(value);
        self.histogram.max = self.histogram.max.max(value);
        self.batch.push(bucket::index(value));
        if self.batch.len() == BATCH {
            self.count_batch();
        }
    }

    pub fn take(&mut self) -> Histogram {
        self.count_batch();
        std::mem::take(&mut self.histogram)
    }

    /// Adds it to what has been summed.
    pub fn move_into(&mut self, histogram: &mut Histogram) {
        let earlier = std::mem::replace(histogram, self.take());
        histogram.merge(&earlier);
    }

    fn count_batch(&mut self) {
        let Some(lowest) = self.batch.iter().copied().min() else { return };
        let mut counts = vec![0u16; usize::from(bucket::index(self.histogram.max) - lowest) + 1];
        for index in self.batch.drain(..) {
            counts[usize::from(index - lowest)] += 1;
        }
        let counted = (lowest..).zip(counts).filter(|(_, count)| *count != 0);
        self.histogram.add_buckets(counted.map(|(index, count)| (index, count.into())));
    }
}

/// For values that mostly repeat, as the sizes of one reader's requests do.
#[derive(Default)]
pub struct Runs {
    value: u64,
    repeats: u64,
    others: Tally,
}

impl Runs {
    #[inline]
    pub fn add(&mut self, value: u64) {
        if self.repeats == 0 || value == self.value {
            (self.value, self.repeats) = (value, self.repeats + 1);
        } else {
            self.others.add(value);
        }
    }

    pub fn move_into(&mut self, histogram: &mut Histogram) {
        self.others.move_into(histogram);
        if let repeats @ 1.. = std::mem::take(&mut self.repeats) {
            let buckets = vec![(bucket::index(self.value), repeats)];
            histogram.merge(&Histogram { buckets, sum: self.value * repeats, max: self.value });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn counts_like_a_plain_map_however_it_is_cut(values in vec(0..1u64 << 40, 0..3000), cut in 0..3000usize) {
            let (mut tally, mut merged, mut expected) = (Tally::default(), Histogram::default(), BTreeMap::new());
            for (position, &value) in values.iter().enumerate() {
                if position == cut {
                    merged.merge(&tally.take());
                }
                tally.add(value);
                *expected.entry(bucket::index(value)).or_insert(0) += 1;
            }
            merged.merge(&tally.take());
            prop_assert_eq!(merged.buckets, Vec::from_iter(expected));
            prop_assert_eq!(merged.sum, values.iter().sum::<u64>());
            prop_assert_eq!(merged.max, values.iter().copied().max().unwrap_or(0));
        }
    }
}
