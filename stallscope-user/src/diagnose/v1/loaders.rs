//! The floors and ceilings of a rank's loader.

use crate::diagnose::{
    stalls::{
        slice::{RankTime, Spent},
        threads::{Loader, floors},
    },
    sums::{Delays, seconds},
};
use crate::model::{SECOND_NS, WaitCell, WaitStats, WaitTarget};

/// A loader that is this busy is taken to be what the trainer waits for.
const SATURATED: f64 = 0.8;
/// About what a loader's queue of batches lasts.
const LONG_WAIT_NS: u64 = SECOND_NS / 10;
/// A loader's delay that does not starve the trainer within this long was hidden.
pub const FELT_WITHIN_NS: u64 = 2 * SECOND_NS;

pub fn add_stages<'a>(
    time: &mut RankTime,
    loaders: &[Loader],
    waits: impl Iterator<Item = (&'a WaitCell, &'a WaitStats)>,
) {
    time.floors = floors(loaders, |spent| {
        // Writes load nothing.
        let loading = spent.active() - spent.writing;
        let storage = spent.active() - spent.storage();
        Delays { data: 0.0, storage, network: loading - spent.socket, cpu: loading - spent.cpu() }
    });
    let (ceilings, mut all) = (&mut time.v1, Spent::default());
    ceilings.length = time.watched;
    for Loader { now, .. } in loaders {
        all += *now;
        // A thread with time to spare was probably ahead while it waited.
        let holding = *now * (now.active() / time.watched / SATURATED).min(1.0);
        let (storage, network, cpu) = (holding.storage(), holding.socket, holding.cpu());
        ceilings.by_delay = ceilings.by_delay.max(Delays { data: 0.0, storage, network, cpu });
        ceilings.all = ceilings.all.max(holding.active());
        ceilings.writes = ceilings.writes.max(holding.writing);
    }
    // Batches come in order, so a long wait stalls the job whichever worker it strikes.
    let mut long = Delays::default();
    for (cell, stats) in waits {
        let values = stats.wait_ns.values().filter(|(ns, _)| *ns >= LONG_WAIT_NS);
        let is_peer = matches!(cell.target, WaitTarget::Peer(_));
        *(if is_peer { &mut long.network } else { &mut long.storage }) +=
            values.map(|(ns, count)| seconds(ns) * count as f64).sum::<f64>();
    }
    long.storage = long.storage.min(all.storage()).min(time.watched);
    long.network = long.network.min(all.socket).min(time.watched);
    ceilings.by_delay = ceilings.by_delay.max(long);
    ceilings.all = ceilings.all.max(long.storage).max(long.network);
}
