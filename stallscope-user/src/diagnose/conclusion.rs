//! What limits one job on one node, and how far that can be trusted.

use std::collections::BTreeSet;

use super::{
    stalls::{
        judge::{Cause, Doubt, Judgement},
        slice::Slice,
    },
    straggler::is_straggler,
};
use crate::model::{Access, OwnerId, Source, WaitTarget};
use crate::store::{Job, Store};

/// A server's own threads that wait this much slow its requests, however busy its GPU is.
const INNER_WAIT: f64 = 0.1;

pub struct Conclusion {
    pub cause: Cause,
    pub doubt: Option<Doubt>,
    /// None where there is too little to go on.
    pub savings: Option<Judgement>,
    /// Some of its ranks or GPUs are not seen.
    pub is_partial: bool,
    pub shares_gpu: bool,
    /// The one that idled most.
    pub gpu: Option<u32>,
    pub straggler: Option<OwnerId>,
    /// The longest wait that fits the cause.
    pub waits_on: Option<(WaitTarget, Access)>,
    pub reads_beside_busy_gpu: bool,
}

impl Conclusion {
    pub fn new(store: &Store, job: &Job, slice: &Slice, judgement: Option<Judgement>) -> Self {
        let (catalog, scope) = (store.catalog(), store.scope());
        let shares_gpu = !job.gpus.is_disjoint(&scope.attribution.shared_gpus);
        let is_blind = store.header().is_off(Source::Sched);
        let doubt =
            is_blind.then_some(Doubt::NoThreadTimes).or(Doubt::about(slice, judgement.as_ref()));
        let savings = judgement.filter(|_| matches!(doubt, None | Some(Doubt::Unexplained)));
        let cause = match savings.map_or(Cause::Unknown, |savings| savings.cause()) {
            // On a shared GPU, the trainer's waits can show a stall, but cannot rule one out.
            Cause::Compute if shares_gpu => Cause::Unknown,
            cause => cause,
        };
        let (idlest, idle_s) = (slice.idle.iter().next(), slice.covered - slice.busy);
        let straggler = idlest.filter(|(_, own_s)| {
            job.ranks.len() > 1 && is_straggler(*own_s, slice.others_idle, idle_s, cause)
        });
        let is_unmeasured = |gpu: &u32| catalog.gpu(*gpu).is_some_and(|gpu| gpu.problem.is_some());
        let numbers = job.ranks.iter().map(|rank| catalog.ranks.get(rank).copied());
        let fits = |(target, _): &(WaitTarget, Access)| match cause {
            Cause::Network => matches!(target, WaitTarget::Peer(_)),
            Cause::Storage => !matches!(target, WaitTarget::Peer(_)),
            _ => true,
        };
        Self {
            cause,
            doubt,
            savings,
            shares_gpu,
            is_partial: savings.is_some() && job.gpus.iter().any(is_unmeasured)
                || !job.ranks.iter().all(|rank| scope.is_selected(*rank))
                || !fills_world(numbers, job.world_size(catalog)),
            gpu: idlest.map(|((_, gpu), _)| gpu).or(job.gpus.first().copied()),
            straggler: straggler.map(|((rank, _), _)| rank),
            waits_on: slice.waits.iter().map(|(wait, _)| wait).find(fits),
            reads_beside_busy_gpu: cause == Cause::Compute
                && slice.time.inner_wait >= INNER_WAIT * slice.length,
        }
    }
}

/// Ranks that were restarted, or that one task started, share a number and count once.
pub fn fills_world(numbers: impl Iterator<Item = Option<u32>>, size: Option<u32>) -> bool {
    let mut seen = BTreeSet::new();
    numbers.filter(|number| number.is_none() || seen.insert(*number)).count()
        >= size.unwrap_or(0) as usize
}
