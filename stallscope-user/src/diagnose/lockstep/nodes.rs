//! The same for the ranks of several nodes, whose clocks differ.

use std::{collections::BTreeMap, ops::Range};

use super::{
    history::RankHistory,
    rounds::{last_shares, skew_ns},
    waits::{are_out_of_step, union},
};

type Spans = Vec<Range<u64>>;

/// What is kept of a job's ranks on one node.
#[derive(Clone)]
pub struct NodeTimes {
    /// By rank.
    arrivals: Vec<Spans>,
    /// The times in which any of them waited for input, which are all there in `known`.
    waits: Spans,
    known: Range<u64>,
    /// The most of that time that one of them slept for other ranks, as a share.
    pub asleep: f64,
}

impl NodeTimes {
    pub fn new(ranks: &[Option<&RankHistory>], span: Range<u64>) -> Self {
        let arrivals =
            ranks.iter().map(|own| own.map_or(Vec::new(), |own| own.arrivals.within(&span)));
        let waits = ranks.iter().flatten().map(|own| &own.waits);
        let sleeps = ranks.iter().flatten().map(|own| &own.collective_sleeps);
        let whole_from_ns = waits.clone().chain(sleeps.clone()).map(|own| own.whole_from_ns());
        let known = whole_from_ns.fold(span.start, u64::max)..span.end;
        let asleep_ns = sleeps.map(|own| own.length_within_ns(&known)).max().unwrap_or(0);
        Self {
            arrivals: arrivals.collect(),
            waits: union(waits.flat_map(|own| own.within(&known))),
            asleep: asleep_ns as f64 / known.end.saturating_sub(known.start).max(1) as f64,
            known,
        }
    }

    /// All ranks leave a collective together, and then begin to wait together.
    fn skew_ns(&self, reference: &Self) -> i64 {
        let releases = |node: &Self| {
            Vec::from_iter(node.arrivals.iter().take(1).flatten().map(|span| span.end))
        };
        let starts = |node: &Self| Vec::from_iter(node.waits.iter().map(|span| span.start));
        let by_releases = skew_ns(&releases(self), &releases(reference));
        by_releases.or_else(|| skew_ns(&starts(self), &starts(reference))).unwrap_or(0)
    }

    fn on_clock_of(&self, reference: &Self) -> Self {
        let (mut moved, by_ns) = (self.clone(), -self.skew_ns(reference));
        for span in moved.arrivals.iter_mut().flatten().chain(&mut moved.waits) {
            *span = span.start.saturating_add_signed(by_ns)..span.end.saturating_add_signed(by_ns);
        }
        moved
    }
}

pub struct AcrossNodes {
    /// By node and rank: the share of the rounds at which it arrived last.
    pub last: Option<Vec<Vec<f64>>>,
    /// The share of the other nodes' waits that the node which waits most in each step does not cover.
    pub in_turn: f64,
    /// The share of the time in which any rank waited for input.
    pub waited: f64,
    pub is_in_lockstep: bool,
}

impl AcrossNodes {
    pub fn new(nodes: &[&NodeTimes], step_ns: u64) -> Self {
        let nodes = Vec::from_iter(nodes.iter().map(|node| node.on_clock_of(nodes[0])));
        let arrivals = Vec::from_iter(nodes.iter().flat_map(|node| node.arrivals.clone()));
        let last = last_shares(&arrivals).map(|shares| {
            let mut shares = shares.into_iter();
            Vec::from_iter(
                nodes.iter().map(|node| shares.by_ref().take(node.arrivals.len()).collect()),
            )
        });
        let known = nodes.iter().map(|node| node.known.clone());
        let shared = known.reduce(|one, other| one.start.max(other.start)..one.end.min(other.end));
        let shared = shared.unwrap_or_default();
        let within = |node: &NodeTimes| {
            let clipped = node
                .waits
                .iter()
                .map(|span| span.start.max(shared.start)..span.end.min(shared.end));
            Vec::from_iter(clipped.filter(|span| !span.is_empty()))
        };
        let waits = Vec::from_iter(nodes.iter().map(within));
        let length_ns = |spans: &Spans| spans.iter().map(|span| span.end - span.start).sum::<u64>();
        let (all_ns, union_ns) =
            (waits.iter().map(length_ns).sum::<u64>(), length_ns(&union(waits.concat())));
        let covered_ns = longest_in_each_step_ns(&waits, step_ns);
        let shared_ns = shared.end.saturating_sub(shared.start);
        Self {
            is_in_lockstep: last.is_some() || !are_out_of_step(&waits, shared_ns),
            in_turn: (union_ns - covered_ns) as f64 / (all_ns - covered_ns).max(1) as f64,
            waited: union_ns as f64 / shared_ns.max(1) as f64,
            last,
        }
    }
}

fn longest_in_each_step_ns(nodes: &[Spans], step_ns: u64) -> u64 {
    let mut longest: BTreeMap<u64, u64> = BTreeMap::new();
    for waits in nodes {
        let mut own: BTreeMap<u64, u64> = BTreeMap::new();
        for span in waits {
            for step in span.start / step_ns..span.end.div_ceil(step_ns) {
                *own.entry(step).or_default() +=
                    span.end.min((step + 1) * step_ns) - span.start.max(step * step_ns);
            }
        }
        for (step, ns) in own {
            longest.entry(step).and_modify(|most| *most = ns.max(*most)).or_insert(ns);
        }
    }
    longest.values().sum()
}
