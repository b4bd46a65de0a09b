//! What the conclusions so far ask of the probes. Only the feed's reader draws those.

use std::sync::mpsc::{Receiver, Sender, channel};

use super::{
    cuda::{
        feed::CudaFeed,
        search::{Offer, Ranks},
    },
    probes::Probes,
    process::table::ProcessTable,
};
use crate::model::OwnerId;

pub enum Order {
    /// The processes that turn out to feed a selected GPU, or to have a selected name. Where all
    /// are watched, those of the GPUs' jobs, whose wake-ups are followed. And all present ranks.
    Watch(Vec<OwnerId>, Ranks),
    Probe(Offer),
}

pub struct Orders {
    pub sender: Sender<Order>,
    received: Receiver<Order>,
    /// Those that the CUDA probes have been given.
    ranks: Ranks,
}

impl Orders {
    pub fn new() -> Self {
        let (sender, received) = channel();
        Self { sender, received, ranks: Ranks::new() }
    }

    /// With `knows_jobs`, an order lists all the processes whose wake-ups matter.
    pub fn follow(
        &mut self,
        probes: &mut Probes,
        processes: &ProcessTable,
        cuda: Option<&CudaFeed>,
        knows_jobs: bool,
    ) {
        let mut feeders = probes.followed.take_joining(processes);
        // A client of the agent can name any process.
        let is_allowed = |id: &OwnerId| processes.is_alive(*id) && processes.is_visible(*id);
        let give = |ranks: &Ranks| cuda.iter().for_each(|cuda| cuda.set_ranks(ranks.clone()));
        if self.ranks.extract_if(.., |rank, _| !is_allowed(rank)).count() != 0 {
            give(&self.ranks);
        }
        for order in self.received.try_iter() {
            match order {
                Order::Probe(offer) => _ = cuda.map(|cuda| cuda.offer(offer)),
                Order::Watch(listed, mut ranks) => {
                    feeders.extend(listed.into_iter().filter(is_allowed));
                    ranks.retain(|rank, _| is_allowed(rank));
                    if std::mem::replace(&mut self.ranks, ranks) != self.ranks {
                        give(&self.ranks);
                    }
                    if knows_jobs {
                        probes.followed.follow_only_marked();
                    }
                }
            }
        }
        let alive = feeders.into_iter().filter(|id| processes.is_alive(*id));
        if alive.filter_map(OwnerId::pid).filter(|pid| probes.threads.watch(*pid)).count() != 0 {
            // For the threads that are asleep. The same call worked at the start.
            _ = probes.list_existing_threads();
        }
    }
}
