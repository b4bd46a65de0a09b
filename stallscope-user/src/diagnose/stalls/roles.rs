//! Tells the replay which threads are trainers, and which peers are ranks.

use std::collections::BTreeMap;

use crate::diagnose::replay::threads::{Jobs, Role};
use crate::model::{FIRST_EPHEMERAL_PORT, OwnerId, ThreadId, WaitTarget};
use crate::store::Store;

pub struct Roles<'a> {
    pub store: &'a Store,
    /// By rank.
    pub trainers: &'a BTreeMap<OwnerId, ThreadId>,
}

impl Jobs for Roles<'_> {
    fn role(&self, process: OwnerId) -> Role {
        let (scope, attribution) = (self.store.scope(), self.store.scope().judged());
        let rank = attribution.of(process).and_then(|attributed| attributed.rank);
        let is_launcher =
            attribution.job_of(process).is_some_and(|job| job.launcher == Some(process));
        Role {
            trainer: rank.and_then(|rank| self.trainers.get(&rank).copied()),
            is_in_job: rank.is_some() || is_launcher,
            may_be_starting: rank.is_none() && scope.is_selected(process),
        }
    }

    fn is_rank(&self, process: OwnerId, peer: WaitTarget) -> bool {
        let (catalog, job) = (self.store.catalog(), self.store.scope().judged().job_of(process));
        let (WaitTarget::Peer(Some(address)), Some(job)) = (peer, job) else { return false };
        let meeting_points = job.ranks.iter().filter_map(|rank| catalog.rendezvous.get(rank));
        let mut ports = meeting_points.filter_map(|point| point.rsplit(':').next()?.parse().ok());
        ports.any(|port: u16| port == address.port())
            || job.has_remote_ranks(catalog)
                && !address.ip().is_loopback()
                && address.port() >= FIRST_EPHEMERAL_PORT
    }

    fn are_siblings(&self, processes: [OwnerId; 2]) -> bool {
        let [one, other] = processes.map(|id| Some(self.store.catalog().process(id)?.parent));
        one == other
    }
}
