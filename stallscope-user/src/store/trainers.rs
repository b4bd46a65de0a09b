//! Finds the trainers of a trace that has no GPU to point them out.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::Catalog;
use crate::model::{Interval, OwnerId, SECOND_NS, SleepEnd};

/// A launcher meets its children as they start and end. A trainer does so at least this often.
const EXCHANGE_EVERY_NS: u64 = 10 * SECOND_NS;
const FEWEST_EXCHANGES: u64 = 6;

#[derive(Default)]
pub struct TrainerSearch {
    /// The wake-ups between each process and its descendants, but for those by TCP.
    exchanges: BTreeMap<OwnerId, u64>,
    /// Each process's time running or waiting for I/O.
    active_ns: BTreeMap<OwnerId, u64>,
    elapsed_ns: u64,
}

impl TrainerSearch {
    pub fn absorb(&mut self, interval: &Interval, catalog: &Catalog) {
        self.elapsed_ns += interval.end_ns - interval.start_ns;
        for stretch in interval.stretches.iter().filter(|stretch| stretch.ending == SleepEnd::Woken)
        {
            let Some(waker) = stretch.waker else { continue };
            for (one, other) in
                [(stretch.thread.owner, waker.owner), (waker.owner, stretch.thread.owner)]
            {
                if catalog.lineage(other).skip(1).any(|id| id == one) {
                    *self.exchanges.entry(one).or_default() += 1;
                }
            }
        }
        for (thread, own) in &interval.threads {
            let blocked_ns = own.device_ns + own.filesystem_ns + own.socket_ns;
            *self.active_ns.entry(thread.owner).or_default() += own.running_ns + blocked_ns;
        }
        for sums in [&mut self.exchanges, &mut self.active_ns] {
            sums.retain(|id, _| catalog.process(*id).is_some());
        }
    }

    /// The topmost selected processes that do more than start others.
    pub fn trainers(&self, catalog: &Catalog) -> BTreeSet<OwnerId> {
        let is_selected = |id: &OwnerId| catalog.process(*id).is_some_and(|facts| facts.selected);
        let active_ns = |id: &OwnerId| self.active_ns.get(id).copied().unwrap_or(0);
        let mut children: BTreeMap<Option<OwnerId>, Vec<OwnerId>> = BTreeMap::new();
        let mut below_ns: BTreeMap<OwnerId, u64> = BTreeMap::new();
        for (id, facts) in catalog.processes().filter(|(_, facts)| facts.selected) {
            children.entry(Some(facts.parent).filter(is_selected)).or_default().push(id);
            for ancestor in catalog.lineage(id).take_while(is_selected) {
                let most = below_ns.entry(ancestor).or_default();
                *most = active_ns(&id).max(*most);
            }
        }
        let fewest = FEWEST_EXCHANGES.max(self.elapsed_ns / EXCHANGE_EVERY_NS);
        let (mut trainers, mut pending) =
            (BTreeSet::new(), children.remove(&None).unwrap_or_default());
        while let Some(id) = pending.pop() {
            let own = children.remove(&Some(id)).unwrap_or_default();
            // The small commands of a script are no ranks.
            let is_notable = |child: &OwnerId| below_ns[child] > below_ns[&id] / 10;
            if active_ns(&id) >= below_ns[&id] || self.exchanges.get(&id) >= Some(&fewest) {
                trainers.extend((below_ns[&id] != 0).then_some(id));
            } else {
                pending.extend(own.into_iter().filter(is_notable));
            }
        }
        trainers
    }
}
