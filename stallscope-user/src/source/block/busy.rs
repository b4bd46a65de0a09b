//! The time for which a disk has at least one request. /proc/diskstats counts it in timer ticks,
//! which overstates it for a fast disk.

/// Older spans are taken as one, so a request that outlasts this many adds only its recent part.
const SPANS_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct BusyTime {
    /// Start and end. Those from before the last `take_ns` are kept, to be counted only once.
    spans: Vec<(u64, u64)>,
    counted_ns: u64,
    forgotten_before_ns: u64,
}

impl BusyTime {
    /// Requests may come in any order.
    #[inline]
    pub fn add(&mut self, start_ns: u64, end_ns: u64) {
        let start_ns = start_ns.max(self.forgotten_before_ns);
        match self.spans.last_mut() {
            _ if end_ns <= start_ns => {}
            Some(last) if start_ns <= last.1 && last.0 <= end_ns => {
                *last = (last.0.min(start_ns), last.1.max(end_ns));
            }
            _ => self.spans.push((start_ns, end_ns)),
        }
    }

    /// The busy time that the requests since the last call have added.
    pub fn take_ns(&mut self) -> u64 {
        self.spans.sort();
        self.spans.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        let added_ns = self.total_ns() - self.counted_ns;
        let excess = self.spans.len().saturating_sub(SPANS_REMEMBERED);
        if let Some((_, end_ns)) = self.spans.drain(..excess).next_back() {
            self.forgotten_before_ns = end_ns;
        }
        self.counted_ns = self.total_ns();
        added_ns
    }

    pub fn last_end_ns(&self) -> u64 {
        self.spans.last().map_or(0, |(_, end_ns)| *end_ns)
    }

    fn total_ns(&self) -> u64 {
        self.spans.iter().map(|(start_ns, end_ns)| end_ns - start_ns).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn equals_the_union_in_any_order(batches in vec(vec((0..2000u64, 0..50u64), 0..30), 1..5)) {
            let (mut busy, mut total_ns, mut instants) = (BusyTime::default(), 0, BTreeSet::new());
            for batch in batches {
                for (start, length) in batch {
                    busy.add(start, start + length);
                    instants.extend(start..start + length);
                }
                total_ns += busy.take_ns();
            }
            prop_assert_eq!(total_ns, instants.len() as u64);
        }
    }

    #[test]
    fn a_request_older_than_all_that_is_remembered_is_not_counted_twice() {
        let (mut busy, spans) = (BusyTime::default(), 2 * SPANS_REMEMBERED as u64);
        (0..spans).for_each(|span| busy.add(10 * span, 10 * span + 9));
        let first_ns = busy.take_ns();
        busy.add(0, 10 * spans);
        assert!((9 * spans..=10 * spans).contains(&(first_ns + busy.take_ns())));
    }
}
