//! The chain that holds a job up, and what each mount and peer on it costs.

use serde::Serialize;

use super::waits::WaitsOn;
use crate::diagnose::{Chain, Judgement, Slice};
use crate::model::{Access, OwnerId};
use crate::query::figures::rounded;
use crate::store::{Job, Store};

/// A mount or a peer that would save less is within the replay's error.
const LEAST_SAVING: f64 = 0.01;

#[derive(Clone, Serialize)]
pub struct ChainRow {
    /// From the trainer to the process that waits on the mount or the peer.
    pub links: Vec<Link>,
    /// The last one holds up other readers while it waits.
    pub lock: bool,
    pub waits_on: WaitsOn,
    /// The costliest first.
    pub savings: Vec<Saving>,
}

#[derive(Clone, Serialize)]
pub struct Link {
    pub role: LinkRole,
    pub pid: Option<u32>,
    pub comm: String,
    pub rank: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkRole {
    Trainer,
    /// Another thread of the trainer's process.
    Thread,
    Worker,
    Rank,
    /// One that descends from no rank.
    Process,
}

/// Of making this one alone instant.
#[derive(Clone, Serialize)]
pub struct Saving {
    pub kind: &'static str,
    pub name: String,
    pub saving: f64,
}

impl ChainRow {
    pub fn new(store: &Store, job: &Job, chain: &Chain, slice: &Slice, found: &Judgement) -> Self {
        let (catalog, attribution) = (store.catalog(), store.scope().judged());
        let link = |role, id: OwnerId| Link {
            role,
            // A process that a user may not see has PID 0.
            pid: id.pid().filter(|pid| *pid != 0),
            comm: catalog.name(id).to_owned(),
            rank: catalog.rank(id).filter(|_| attribution.ranks.contains_key(&id)),
        };
        let role = |place: usize, id| match attribution.of(id).and_then(|own| own.rank) {
            _ if place == 0 => LinkRole::Trainer,
            Some(rank) if rank == id => LinkRole::Rank,
            Some(_) => LinkRole::Worker,
            None => LinkRole::Process,
        };
        let processes = chain.processes().rev().enumerate();
        let mut links = Vec::from_iter(processes.map(|(place, id)| link(role(place, id), id)));
        if chain.is_indirect && links.len() == 1 {
            links.extend(chain.processes().map(|id| link(LinkRole::Thread, id)));
        }
        let saving = |(target, seconds): (_, f64)| {
            let WaitsOn { kind, name, .. } = WaitsOn::new(store, job, (target, Access::Read));
            Saving { kind, name, saving: rounded((seconds / slice.length).min(found.data)) }
        };
        let savings = slice.origins.targets.iter().map(saving);
        Self {
            links,
            lock: chain.has_lock,
            waits_on: WaitsOn::new(store, job, (chain.target, chain.access)),
            savings: savings.filter(|one| one.saving >= LEAST_SAVING).collect(),
        }
    }
}
