//! The recent intervals one by one, for the live view.

use std::{collections::VecDeque, ops::Range};

use crate::model::{Interval, SECOND_NS};

const KEPT_NS: u64 = 600 * SECOND_NS;
/// With many busy processes this is the tighter limit.
const KEPT_BYTES: usize = 16 << 20;
/// About a screen. To keep this long, intervals are joined.
const ALWAYS_KEPT_NS: u64 = 15 * SECOND_NS;
const FEWEST_KEPT: usize = 4;

pub struct History {
    kept_ns: u64,
    kept_bytes: usize,
    intervals: VecDeque<Interval>,
    bytes: usize,
}

impl Default for History {
    fn default() -> Self {
        Self::holding(KEPT_NS, KEPT_BYTES)
    }
}

impl History {
    pub fn holding(kept_ns: u64, kept_bytes: usize) -> Self {
        Self { kept_ns, kept_bytes, intervals: VecDeque::new(), bytes: 0 }
    }

    pub fn push(&mut self, interval: Interval) {
        let Interval { start_ns, end_ns, mut counts, gpu_samples, samples, .. } = interval;
        counts.io.values_mut().for_each(|stats| stats.slowest = Vec::new());
        (counts.transfers, counts.request_runs) = Default::default();
        let interval =
            Interval { start_ns, end_ns, counts, gpu_samples, samples, ..Interval::default() };
        self.bytes += size_in_memory(&interval);
        self.intervals.push_back(interval);
        while self.intervals.len() > FEWEST_KEPT {
            match end_ns - self.span().start {
                span_ns if self.bytes <= self.kept_bytes && span_ns <= self.kept_ns => break,
                ..ALWAYS_KEPT_NS => self.join_shortest(),
                _ => self.bytes -= self.intervals.pop_front().as_ref().map_or(0, size_in_memory),
            }
        }
    }

    fn join_shortest(&mut self) {
        let joined_ns =
            |index: &usize| self.intervals[*index].end_ns - self.intervals[index - 1].start_ns;
        let Some(index) = (1..self.intervals.len() - 1).min_by_key(joined_ns) else { return };
        let next = self.intervals.remove(index).expect("the index is in range");
        let joined = &mut self.intervals[index - 1];
        self.bytes -= size_in_memory(joined) + size_in_memory(&next);
        joined.merge(next);
        self.bytes += size_in_memory(joined);
    }

    pub fn span(&self) -> Range<u64> {
        let (first, last) = (self.intervals.front(), self.intervals.back());
        first.map_or(0, |first| first.start_ns)..last.map_or(0, |last| last.end_ns)
    }

    /// Those whose middle lies in `span`, or that cover its start or end.
    pub fn during(&self, span: Range<u64>) -> impl Iterator<Item = &Interval> + Clone {
        // An interval closes a moment after its column does.
        let slack_ns =
            |interval: &Interval| ((interval.end_ns - interval.start_ns) / 2).min(SECOND_NS / 8);
        let is_before = |interval: &Interval| interval.end_ns - slack_ns(interval) <= span.start;
        let rest = self.intervals.range(self.intervals.partition_point(is_before)..);
        rest.take_while(move |interval| interval.start_ns + slack_ns(interval) < span.end)
    }
}

fn size_in_memory(Interval { counts, samples, gpu_samples, .. }: &Interval) -> usize {
    let ios = counts.io.values().flat_map(|io| [&io.latency_ns, &io.queue_ns, &io.device_ns]);
    let waits = counts.waits.values().map(|stats| &stats.wait_ns);
    let histograms = ios.chain(counts.queue_device_ns.values()).chain(waits);
    let buckets: usize = histograms.map(|histogram| histogram.buckets.capacity()).sum();
    1024 * counts.io.len()
        + 256 * counts.waits.len()
        + 128 * (samples.len() + gpu_samples.len())
        + size_of::<(u16, u64)>() * buckets
}
