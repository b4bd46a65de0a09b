//! How a rank's loader is divided into processes and threads, and whether those get in each
//! other's way.

use std::collections::BTreeSet;

use super::{
    slice::{Layout, Spent},
    threads::DELIVERS,
};
use crate::model::{OwnerId, ThreadId};
use crate::store::Catalog;

/// A thread that runs less only passes messages on.
const WORKING: f64 = 0.01;
/// Threads under one lock use one CPU together, less the hand-overs, and more where they let go.
const ONE_CPU: std::ops::Range<f64> = 0.7..1.2;
/// Of two such threads, each waits for the other half of the time.
const LEAST_WAITING: f64 = 0.25;
/// A worker has a thread for its own code, and often one or two for its queue and its downloads.
const SMALLEST_POOL: usize = 4;

impl Layout {
    /// `threads` are in order, and have shares of their time.
    pub fn of(
        catalog: &Catalog,
        rank: OwnerId,
        trainer: Option<ThreadId>,
        threads: &[(ThreadId, Spent)],
    ) -> Self {
        let delivering =
            threads.iter().filter(|(id, own)| id.owner != rank && own.deliveries >= DELIVERS);
        let delivering = BTreeSet::from_iter(delivering.map(|(id, _)| id.owner));
        // A worker's own children, such as curl, are part of it.
        let is_worker = |id: &&OwnerId| {
            catalog.process(**id).is_none_or(|facts| !delivering.contains(&facts.parent))
        };
        let workers = delivering.iter().filter(is_worker).count() as f64;
        let mut layout = Self { workers, ..Self::default() };
        for process in threads.chunk_by(|(one, _), (next, _)| one.owner == next.owner) {
            let timeouts: f64 = process.iter().map(|(_, own)| own.switch_timeouts).sum();
            let working =
                process.iter().filter(|(id, own)| Some(*id) != trainer && own.running >= WORKING);
            let working = working.map(|(_, own)| own);
            let running: f64 = working.clone().map(|own| own.running).sum();
            let is_waiting = |own: &&Spent| own.contending + own.briefly_helped >= LEAST_WAITING;
            let in_turn = working.clone().filter(is_waiting);
            // Threads that often let go of the lock themselves seldom time out.
            let take_turns = timeouts.min(running) >= LEAST_WAITING
                || in_turn.clone().count() > 1
                    && ONE_CPU.contains(&in_turn.map(|own| own.running).sum());
            let computing =
                working.clone().filter(|own| own.storage() + own.socket < WORKING).count();
            if process[0].0.owner != rank && computing >= SMALLEST_POOL {
                layout.pools += 1.0;
                layout.pool_threads += computing as f64;
                layout.pool_running += running;
            } else if take_turns {
                (layout.turn_time, layout.turn_threads) = (1.0, working.count() as f64);
            }
        }
        layout
    }
}
