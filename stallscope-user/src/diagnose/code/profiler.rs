//! Holds samples until the waits around them have ended, and then keeps their sums.

use std::{collections::BTreeMap, ops::Range};

use rustc_hash::FxHashMap;

use super::{join::Join, paths::Sleeps, tally::Tally};
use crate::model::{Interval, OwnerId, SECOND_NS, STRETCHES_KEPT, StackSample, ThreadId};
use crate::store::{Job, Store};

/// Whom a thread waits for is known only when the wait ends. The verdict waits as long.
const OPEN_NS: u64 = 60 * SECOND_NS;
const TALLY_NS: u64 = SECOND_NS;
/// Of all jobs together. Past that, the shortest neighbours are joined.
const TALLIES_KEPT: usize = 256;

#[derive(Default)]
pub struct Profiler {
    sleeps: Sleeps,
    /// Those from `settled_ns` on, in order of time.
    samples: Vec<StackSample>,
    settled_ns: u64,
    sampled: FxHashMap<ThreadId, u64>,
    /// By rank, also after it has exited.
    trainers: BTreeMap<OwnerId, ThreadId>,
    /// By one of the job's ranks.
    settled: BTreeMap<OwnerId, Vec<Tally>>,
}

impl Profiler {
    pub fn absorb(
        &mut self,
        interval: &Interval,
        store: &Store,
        trainers: &BTreeMap<OwnerId, ThreadId>,
    ) {
        if self.samples.is_empty() {
            if interval.stacks.is_empty() {
                return;
            }
            self.settled_ns = interval.start_ns;
        }
        let attribution = store.scope().judged();
        self.trainers.extend(trainers);
        self.sleeps.absorb(interval, |id| attribution.of(id).is_some_and(|own| own.rank.is_some()));
        self.samples.extend(&interval.stacks);
        self.samples.sort_by_key(|sample| sample.at_ns);
        self.sampled.extend(interval.stacks.iter().map(|sample| (sample.thread, sample.at_ns)));
        while let Some(first) = self.samples.first()
            && self.settled_ns + TALLY_NS <= interval.end_ns
            && (self.settled_ns + TALLY_NS + OPEN_NS <= interval.end_ns
                || self.samples.len().max(self.sleeps.count()) > STRETCHES_KEPT)
        {
            let end_ns = (self.settled_ns + TALLY_NS).max(first.at_ns.min(interval.end_ns));
            self.settle(self.settled_ns..end_ns, store);
        }
    }

    fn settle(&mut self, span: Range<u64>, store: &Store) {
        for job in &store.scope().judged().jobs {
            let mut tally = self.join(job, span.clone(), store);
            let key = job.ranks.iter().find(|rank| self.settled.contains_key(rank));
            if let Some(key) = key.or(job.ranks.first()).filter(|_| tally.covered > 0.0) {
                tally.trim();
                self.settled.entry(*key).or_default().push(tally);
            }
        }
        let most = (TALLIES_KEPT / self.settled.len().max(1)).max(1);
        self.settled.values_mut().for_each(|tallies| coarsen(tallies, most));
        self.settled_ns = span.end;
        self.samples.drain(..self.samples.partition_point(|sample| sample.at_ns < span.end));
        self.sampled.retain(|_, last_ns| *last_ns >= span.end);
        self.sleeps.forget(if self.samples.is_empty() { u64::MAX } else { span.end });
    }

    pub fn keep_only(&mut self, is_kept: impl Fn(&OwnerId) -> bool) {
        self.settled.retain(|rank, _| is_kept(rank));
        self.trainers.retain(|rank, _| is_kept(rank));
    }

    /// A settled tally that lies partly in `span` counts by that part.
    pub(super) fn tally(&self, job: &Job, span: Range<u64>, store: &Store) -> Tally {
        let open = span.start.max(self.settled_ns).min(span.end)..span.end;
        let mut sum = self.join(job, open, store);
        for tally in job.ranks.iter().filter_map(|rank| self.settled.get(rank)).flatten() {
            let Range { start, end } = tally.span;
            if let within_ns @ 1.. = end.min(span.end).saturating_sub(start.max(span.start)) {
                sum.add(tally, within_ns as f64 / (end - start) as f64);
            }
        }
        Tally { span, ..sum }
    }

    fn join(&self, job: &Job, span: Range<u64>, store: &Store) -> Tally {
        let [first, end] = [span.start, span.end]
            .map(|at_ns| self.samples.partition_point(|sample| sample.at_ns < at_ns));
        let (within, attribution) = (&self.samples[first..end], store.scope().judged());
        if !within.iter().any(|sample| attribution.is_in(sample.thread.owner, job)) {
            return Tally::default();
        }
        let trainers =
            job.ranks.iter().filter_map(|rank| self.trainers.get(rank).copied()).collect();
        let Self { sleeps, sampled, .. } = self;
        Join { sleeps, sampled, trainers, catalog: store.catalog() }.tally(span, within)
    }
}

fn coarsen(tallies: &mut Vec<Tally>, most: usize) {
    while tallies.len() > most {
        let joined_ns = |index: &usize| tallies[*index].span.end - tallies[index - 1].span.start;
        let Some(index) = (1..tallies.len()).min_by_key(joined_ns) else { return };
        let (next, joined) = (tallies.remove(index), &mut tallies[index - 1]);
        joined.add(&next, 1.0);
        joined.span.end = next.span.end;
        joined.trim();
    }
}
