//! The lengths of a job's steps in a time range, and their rate.

use std::ops::Range;

use crate::model::Histogram;

/// Fewer say nothing of a rhythm.
pub const FEWEST_STEPS: usize = 5;

#[derive(Clone, Default)]
pub struct Steps {
    pub lengths_ns: Histogram,
    /// The time before the first step and after the last.
    edges_ns: [u64; 2],
}

impl Steps {
    /// Steps that follow each other and end at `end_ns`. None if they are too few, or had ceased
    /// before `span`.
    pub fn new(lengths_ns: Histogram, end_ns: u64, span: &Range<u64>) -> Option<Self> {
        let start_ns = end_ns.saturating_sub(lengths_ns.sum);
        let edges_ns = [start_ns.saturating_sub(span.start), span.end.saturating_sub(end_ns)];
        let has_gone_on = end_ns + 2 * lengths_ns.max >= span.start;
        (has_gone_on && lengths_ns.count() >= FEWEST_STEPS as u64)
            .then_some(Self { lengths_ns, edges_ns })
    }

    pub fn per_s(&self) -> f64 {
        let parts: f64 = self.edges_ns.iter().map(|edge_ns| self.part_done(*edge_ns)).sum();
        let time_ns = self.edges_ns.iter().map(|ns| *ns as f64).sum::<f64>();
        1e9 * (self.lengths_ns.count() as f64 + parts) / (self.lengths_ns.sum as f64 + time_ns)
    }

    /// The expected part of a step that has lasted so long. Only the longer steps can tell.
    fn part_done(&self, elapsed_ns: u64) -> f64 {
        let (mut parts, mut count) = (0.0, 0);
        for (length_ns, steps) in self.lengths_ns.values().filter(|(ns, _)| *ns > elapsed_ns) {
            parts += steps as f64 * elapsed_ns as f64 / length_ns as f64;
            count += steps;
        }
        if count == 0 { 1.0 } else { parts / count as f64 }
    }
}

/// The events in `span`, or the last few before its end if it has too few, and whether the span
/// reaches back to the first of them all.
pub fn events_in<'a, T>(
    events: &'a [T],
    span: &Range<u64>,
    at_ns: fn(&T) -> u64,
) -> (&'a [T], bool) {
    let [first, end] =
        [span.start, span.end].map(|ns| events.partition_point(|one| at_ns(one) < ns));
    (&events[first.min(end.saturating_sub(FEWEST_STEPS + 1))..end], first == 0)
}

/// The median gap, weighted by its length, so that bursts do not count.
pub fn usual_gap_ns(gaps_ns: impl Iterator<Item = u64>) -> u64 {
    weighted_quantile_ns(gaps_ns, 0.5)
}

/// The gap up to which the gaps take `share` of the time.
pub fn weighted_quantile_ns(gaps_ns: impl Iterator<Item = u64>, share: f64) -> u64 {
    let mut gaps = Vec::from_iter(gaps_ns);
    gaps.sort_unstable();
    let mut left_ns = (share * gaps.iter().sum::<u64>() as f64) as u64;
    let is_reached = |gap: &u64| {
        left_ns = left_ns.saturating_sub(*gap);
        left_ns == 0
    };
    gaps.into_iter().find(is_reached).unwrap_or(0)
}
