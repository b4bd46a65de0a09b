//! What processes did before they held a GPU, and when a job's start-up ends.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    observe::observe,
    slice::{RankTime, Slice},
    threads::ThreadHistories,
};
use crate::diagnose::sums::seconds;
use crate::model::{Interval, OwnerId, SECOND_NS};
use crate::store::{Catalog, Job, Store};

/// A GPU that is this busy has begun its work.
pub const WORKING: f64 = 0.1;

#[derive(Default)]
pub struct Startups {
    /// Each from its first wait on.
    pub by_process: BTreeMap<OwnerId, Slice>,
    pub gpus_known_ns: Option<u64>,
}

impl Startups {
    pub fn extend(&mut self, histories: &ThreadHistories, interval: &Interval, store: &Store) {
        let (catalog, scope) = (store.catalog(), store.scope());
        let is_unattributed = |id: &OwnerId| {
            scope.is_selected(*id)
                && scope.attribution.of(*id).is_none_or(|attributed| attributed.rank.is_none())
        };
        let waiters: BTreeSet<OwnerId> =
            interval.counts.waits.keys().map(|cell| cell.owner).filter(is_unattributed).collect();
        // One that has exited, or become a rank's worker, will not turn into a rank.
        self.by_process.retain(|id, _| {
            scope.attribution.ranks.contains_key(id)
                || is_unattributed(id)
                    && catalog.process(*id).is_some_and(|facts| facts.exited_ns.is_none())
        });
        for id in waiters {
            let own = histories.of(id).map(|(id, history)| (id, history, true));
            let (time, waits) =
                observe(store, histories, id, own, |owner| owner == id, id..=id, interval);
            let length = seconds(interval.end_ns - interval.start_ns);
            self.by_process.entry(id).or_default().merge(&Slice {
                start_ns: interval.start_ns,
                end_ns: interval.end_ns,
                length,
                covered: length,
                loading: length,
                time,
                waits,
                is_startup: true,
                ..Slice::default()
            });
        }
    }

    /// The job's next slice. If that is its first, and it was seen to start, its startup comes before.
    pub fn before(
        &self,
        last: Option<&Slice>,
        job: &Job,
        slice: Option<Slice>,
        catalog: &Catalog,
    ) -> Vec<Slice> {
        let Some(mut slice) = slice else { return Vec::new() };
        let came_late = |rank: &OwnerId| {
            let first_seen_ns = catalog
                .holdings
                .get(rank)
                .and_then(|held| held.values().map(|held| held.first_seen_ns).min());
            // NVML's first look at the contexts follows its list of GPUs at once.
            first_seen_ns > self.gpus_known_ns.map(|known_ns| known_ns + SECOND_NS / 5)
        };
        let was_starting =
            last.map_or_else(|| job.ranks.iter().all(came_late), |last| last.is_startup);
        slice.is_startup =
            was_starting && slice.idle_share().is_none_or(|idle| idle > 1.0 - WORKING);
        let startups = job
            .ranks
            .iter()
            .filter(|_| last.is_none() && was_starting)
            .filter_map(|rank| self.by_process.get(rank));
        let startup =
            startups.max_by(|one, other| one.length.total_cmp(&other.length)).map(|startup| {
                // Between its waits it was watched too, but only the waits are kept.
                let length =
                    seconds(slice.start_ns.saturating_sub(startup.start_ns)).max(startup.length);
                let time = RankTime { watched: length, ..startup.time };
                Slice {
                    end_ns: slice.start_ns.max(startup.end_ns),
                    length,
                    covered: length,
                    time,
                    ..startup.clone()
                }
            });
        startup.into_iter().chain([slice]).collect()
    }
}
