//! Matches the ranks' arrivals at their collectives.
//!
//! Nothing numbers the collectives of a job that is already running. But each ends after all ranks
//! have arrived and before any is released, so the ranks' times for it share a moment.

use std::ops::Range;

/// A quicker round only follows another, as when a loss is summed up for the log.
const SHORTEST_NS: u64 = 2_000_000;
/// The most by which two nodes' clocks are taken to differ.
const MOST_SKEW_NS: i64 = 20_000_000;
/// What is left of that difference once it has been estimated.
const CLOCK_ERROR_NS: u64 = 100_000;
/// The ranks leave a collective within this time of each other, even if some wait for a CPU.
const RELEASED_WITHIN_NS: u64 = 10_000_000;

/// A time for each rank.
pub struct Round(Vec<u64>);

impl Round {
    pub fn last(&self) -> usize {
        (0..self.0.len()).max_by_key(|rank| self.0[*rank]).unwrap_or(0)
    }

    /// How long before the last one a rank arrived.
    pub fn early_ns(&self, rank: usize) -> u64 {
        self.0[self.last()] - self.0[rank]
    }
}

/// Each rank has the times from each of its arrivals to its release, in order.
pub fn rounds(ranks: &[Vec<Range<u64>>]) -> Vec<Round> {
    let (mut rest, mut rounds) = (Vec::from_iter(ranks.iter().map(Vec::as_slice)), Vec::new());
    while ranks.len() > 1
        && let Some(heads) = rest.iter().map(|own| own.first()).collect::<Option<Vec<_>>>()
    {
        let arrivals = Vec::from_iter(heads.iter().map(|head| head.start));
        let round = Round(arrivals);
        let all_arrived_ns = round.0[round.last()];
        let released_ns = heads.iter().map(|head| head.end).max().unwrap_or(0);
        // A rank that leaves late overlaps the others' next round too, but that ends with its own.
        let is_behind = |own: &[Range<u64>]| {
            let ends_with_it =
                |span: &Range<u64>| span.end.abs_diff(released_ns) <= RELEASED_WITHIN_NS;
            !ends_with_it(&own[0]) && own.get(1).is_some_and(ends_with_it)
        };
        let is_over =
            |own: &[Range<u64>]| own[0].end + CLOCK_ERROR_NS < all_arrived_ns || is_behind(own);
        let is_matched = !rest.iter().any(|own| is_over(own));
        let is_long = heads.iter().any(|head| head.end - head.start >= SHORTEST_NS);
        for own in rest.iter_mut().filter(|own| is_matched || is_over(own)) {
            *own = &own[1..];
        }
        rounds.extend((is_matched && is_long).then_some(round));
    }
    rounds
}

/// For each rank, the share of the rounds at which it arrived last. None if there was none.
pub fn last_shares(ranks: &[Vec<Range<u64>>]) -> Option<Vec<f64>> {
    let (rounds, mut shares) = (rounds(ranks), vec![0.0; ranks.len()]);
    rounds.iter().for_each(|round| shares[round.last()] += 1.0 / rounds.len() as f64);
    (!rounds.is_empty()).then_some(shares)
}

/// How far one node's clock is ahead of another's, from moments that both have, in order.
/// None unless most of them have a counterpart.
pub fn skew_ns(own_ns: &[u64], reference_ns: &[u64]) -> Option<i64> {
    let shared = reference_ns.first()?..=reference_ns.last()?;
    let offset = |ns: &u64| {
        let next = reference_ns.partition_point(|other| other < ns);
        let neighbours = reference_ns[next.saturating_sub(1)..].iter().take(2);
        neighbours.map(|other| ns.wrapping_sub(*other).cast_signed()).min_by_key(|ns| ns.abs())
    };
    let mut offsets =
        Vec::from_iter(own_ns.iter().filter(|ns| shared.contains(ns)).filter_map(offset));
    let count = offsets.len();
    offsets.retain(|ns| ns.abs() <= MOST_SKEW_NS);
    offsets.sort_unstable();
    offsets.get(offsets.len() / 2).copied().filter(|_| 2 * offsets.len() > count)
}
