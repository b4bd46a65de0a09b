//! A rank's latest arrivals and waits, by which it is compared with the ranks of its job.

use std::{collections::VecDeque, ops::Range};

/// Of each. A report on hundreds of nodes holds those of all their ranks.
const KEPT: usize = 2048;

#[derive(Default)]
pub struct Spans(VecDeque<Range<u64>>);

impl Spans {
    pub fn push(&mut self, span: Range<u64>) {
        self.0.push_back(span);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    /// Those that end in `span`.
    pub fn within(&self, span: &Range<u64>) -> Vec<Range<u64>> {
        let first = self.0.partition_point(|own| own.end < span.start);
        self.0.range(first..).take_while(|own| own.end < span.end).cloned().collect()
    }

    pub fn length_within_ns(&self, span: &Range<u64>) -> u64 {
        let clipped =
            |own: &Range<u64>| own.end.min(span.end).saturating_sub(own.start.max(span.start));
        self.0.range(self.0.partition_point(|own| own.end < span.start)..).map(clipped).sum()
    }

    /// From when on none is missing.
    pub fn whole_from_ns(&self) -> u64 {
        self.0.front().filter(|_| self.0.len() == KEPT).map_or(0, |first| first.start)
    }
}

#[derive(Default)]
pub struct RankHistory {
    /// From each arrival at a collective to its release.
    pub arrivals: Spans,
    /// Its trainer's waits for input.
    pub waits: Spans,
    /// Its trainer's sleeps for other ranks. Its GPU does not spin then, so no idle time is hidden.
    pub collective_sleeps: Spans,
    /// The highest that the SM activity of its GPUs has been.
    pub peak_sm_activity: f64,
}
