//! Lays the ranks' waits for input over each other. The job stands still while any of them waits.

use std::ops::Range;

use crate::diagnose::{
    replay::credit::{Credit, Replayed},
    sums::seconds,
};
use crate::model::Access;

/// A shorter wait may be the sum of several, whose times are not known.
const SHORTEST_S: f64 = 0.002;
/// Ranks leave a collective within this time of each other, if each has a CPU within it.
const TOGETHER_NS: u64 = 10_000_000;

#[derive(Clone)]
pub struct InputWait {
    pub span: Range<u64>,
    /// What each experiment takes off it, for each of its seconds. `all` is the share of the span
    /// that was waiting, which is less than 1 for a trainer's own reads between its work.
    pub gains: Replayed,
}

impl InputWait {
    pub fn of(credit: &Credit) -> Option<Self> {
        let mut gains = credit.replayed;
        if let Some((length, access)) = credit.own_storage {
            let writes = if access == Access::Write { length } else { 0.0 };
            let (data, storage, data_or_unknown, all) = (length, length, length, length);
            gains +=
                Replayed { data, storage, writes, data_or_unknown, all, ..Replayed::default() };
        }
        let length = seconds(credit.span.end - credit.span.start).max(gains.all);
        (gains.all >= SHORTEST_S && !credit.is_collective)
            .then(|| Self { span: credit.span.clone(), gains: gains * (1.0 / length) })
    }

    pub fn seconds(&self) -> f64 {
        self.gains.all * seconds(self.span.end - self.span.start)
    }

    pub fn is_unbroken(&self) -> bool {
        self.gains.all >= 0.8
    }
}

/// For each rank, the part of its waits in which none of the ranks before it waited.
pub fn exclusive(ranks: &[&[InputWait]]) -> Vec<Replayed> {
    let mut edges = Vec::new();
    for (rank, waits) in ranks.iter().enumerate() {
        for wait in waits.iter().filter(|wait| !wait.span.is_empty()) {
            edges.extend([(wait.span.start, rank, Some(&wait.gains)), (wait.span.end, rank, None)]);
        }
    }
    edges.sort_by_key(|(at_ns, _, gains)| (*at_ns, gains.is_some()));
    let (mut sums, mut current) = (vec![Replayed::default(); ranks.len()], vec![None; ranks.len()]);
    for pair in edges.windows(2) {
        let [(from_ns, rank, gains), (to_ns, ..)] = [pair[0], pair[1]];
        current[rank] = gains;
        let mut covered = 0.0;
        for (sum, gains) in sums.iter_mut().zip(&current) {
            if let Some(gains) = gains.filter(|gains| gains.all > covered) {
                *sum += *gains * (seconds(to_ns - from_ns) * (1.0 - covered / gains.all));
                covered = gains.all;
            }
        }
    }
    sums
}

/// The time in which any of these goes on, in order.
pub fn union(spans: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    spans
}

/// Whether the ranks go their own ways, as replicas do. While one rank of a job in lockstep waits,
/// the others are held up, so they cannot begin a wait of their own. Replicas do so by chance.
pub fn are_out_of_step(ranks: &[Vec<Range<u64>>], length_ns: u64) -> bool {
    let (mut found, mut by_chance) = (0, 0.0);
    let starts = ranks.iter().flatten().map(|span| span.start);
    let mut starts = Vec::from_iter(starts);
    starts.sort_unstable();
    for own in ranks {
        let middles = own.iter().map(|span| span.start + TOGETHER_NS..span.end);
        for middle in middles.filter(|middle| !middle.is_empty()) {
            let [first, end] =
                [middle.start, middle.end].map(|ns| starts.partition_point(|start| *start < ns));
            found += end - first;
            by_chance += (starts.len() - own.len()) as f64 * (middle.end - middle.start) as f64
                / length_ns.max(1) as f64;
        }
    }
    // One or two can be a logger's, or a checkpoint's.
    found >= 3 && found as f64 > by_chance / 2.0
}
