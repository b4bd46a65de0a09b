//! Reduces an interval to what one rank and its loader did in it.

use std::ops::RangeInclusive;

use super::{
    cuda::CudaTime,
    slice::{Layout, RankTime},
    threads::{self, ThreadHistories, ThreadHistory},
};
use crate::diagnose::{
    sums::{Largest, seconds},
    v1,
};
use crate::model::{Access, Interval, Losses, OwnerId, ThreadId, WaitCell, WaitTarget};
use crate::store::Store;

/// Of the events. With more lost, the replay may miss a chain.
const MOST_LOST: f64 = 0.01;

/// The time of the rank whose threads are `feeders`, and their waits by target.
pub fn observe<'a>(
    store: &Store,
    histories: &ThreadHistories,
    rank: OwnerId,
    feeders: impl Iterator<Item = (ThreadId, &'a ThreadHistory, bool)>,
    is_feeder: impl Fn(OwnerId) -> bool,
    owners: RangeInclusive<OwnerId>,
    interval: &Interval,
) -> (RankTime, Largest<(WaitTarget, Access)>) {
    let cells = interval.counts.waits.range(WaitCell::first_of(*owners.start())..);
    let cells = cells.take_while(|(cell, _)| owners.contains(&cell.owner));
    let cells = cells.filter(|(cell, _)| is_feeder(cell.owner));
    let feeders = Vec::from_iter(feeders);
    let (mut time, loaders) =
        threads::rank_time(histories, rank, feeders.iter().copied(), interval);
    let trainer = histories.trainer(rank, interval.end_ns).map(|(id, _)| id);
    let own = feeders.iter().filter(|(.., is_own)| *is_own);
    let own = Vec::from_iter(own.map(|(id, history, _)| (*id, history.usual())));
    time.layout = Layout::of(store.catalog(), rank, trainer, &own) * time.watched;
    if store.header().has_stretches {
        threads::add_stages(&mut time, &loaders);
        time.cuda = CudaTime::of(rank, interval);
        let Losses { wakeups, switches, bystander_switches, .. } = interval.counts.losses;
        let lost = wakeups + switches.saturating_sub(bystander_switches);
        if lost as f64 > MOST_LOST * interval.stretches.len() as f64 {
            time.lossy = time.watched;
        }
    } else {
        v1::loaders::add_stages(&mut time, &loaders, cells.clone());
    }
    let mut waits = Largest::default();
    cells.for_each(|(cell, stats)| {
        waits.add((cell.target, cell.access), seconds(stats.wait_ns.sum))
    });
    let blocked = interval.blocked.iter().flatten().map(|blocked| blocked.cell);
    for cell in blocked.filter(|cell| is_feeder(cell.owner)) {
        waits.add((cell.target, cell.access), time.watched);
    }
    (time, waits)
}
