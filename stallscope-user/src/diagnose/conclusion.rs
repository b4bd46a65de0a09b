//! What limits one job on one node, and how far that can be trusted.

use std::collections::BTreeSet;

use super::{
    replay::chain::Chain,
    stalls::{
        judgement::{Cause, Doubt, Judgement},
        slice::Slice,
    },
    straggler::is_straggler,
    sums::Largest,
};
use crate::model::{Access, OwnerId, Source, WaitTarget};
use crate::store::{Job, Store};

/// A server's own threads that wait this much slow its requests, however busy its GPU is.
const INNER_WAIT: f64 = 0.1;
/// A smaller stall is within the error, so nothing can be said to hold the job up.
const CHAINED: f64 = 0.03;
/// Of two ranks that starve alike, either can lead for a while, but not this much.
const ONE_ORIGIN: f64 = 0.9;

pub struct Conclusion {
    pub cause: Cause,
    pub doubt: Option<Doubt>,
    /// None where there is too little to go on.
    pub savings: Option<Judgement>,
    /// Some of its ranks or GPUs are not seen.
    pub is_partial: bool,
    pub shares_gpu: bool,
    /// The one that idled most, of the straggler if there is one.
    pub gpu: Option<u32>,
    pub straggler: Option<OwnerId>,
    /// The way by which the costliest delay that fits the cause reaches the trainer.
    pub chain: Option<Chain>,
    /// Where that begins or, without one, the longest wait that fits the cause.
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
        let fits = |target: WaitTarget| match cause {
            Cause::Network => matches!(target, WaitTarget::Peer(_)),
            Cause::Storage => !matches!(target, WaitTarget::Peer(_)),
            _ => true,
        };
        let chain =
            slice.origins.chain(fits).filter(|_| savings.is_some_and(|all| all.data >= CHAINED));
        let waits = slice.waits.iter().map(|(wait, _)| wait).filter(|(target, _)| fits(*target));
        let is_by_writes = savings.is_some_and(|all| all.writes > all.storage / 2.0);
        let write = waits.clone().find(|(_, access)| is_by_writes && *access == Access::Write);
        let longest = write.or(waits.clone().next());
        let straggler = straggler
            .map(|((rank, _), _)| rank)
            .or_else(|| late_rank(store, slice, cause).filter(|_| slice.others_idle > 0.0));
        let own_gpus = straggler.and_then(|rank| scope.judged().ranks.get(&rank));
        let is_own = |gpu: &u32| own_gpus.is_none_or(|gpus| gpus.contains(gpu));
        let gpu = idlest.and_then(|((_, gpu), _)| gpu).filter(is_own);
        Self {
            chain,
            cause,
            doubt,
            savings,
            shares_gpu,
            is_partial: savings.is_some() && job.gpus.iter().any(is_unmeasured)
                || !job.ranks.iter().all(|rank| scope.is_selected(*rank))
                || job.other_hosts(catalog) != 0
                || !fills_world(numbers, job.world_size(catalog)),
            gpu: gpu.or(own_gpus.unwrap_or(&job.gpus).first().copied()),
            straggler,
            waits_on: chain.map(|chain| (chain.target, chain.access)).or(longest),
            reads_beside_busy_gpu: cause == Cause::Compute
                && slice.time.inner_wait >= INNER_WAIT * slice.length,
        }
    }
}

/// Where the other ranks sleep for it, all GPUs idle alike, but the chains begin in one rank.
fn late_rank(store: &Store, slice: &Slice, cause: Cause) -> Option<OwnerId> {
    let (attribution, mut by_rank) = (store.scope().judged(), Largest::default());
    for (chain, seconds) in slice.origins.chains.iter() {
        by_rank.add(chain.processes().find_map(|id| attribution.of(id)?.rank), seconds);
    }
    let all: f64 = by_rank.iter().map(|(_, seconds)| seconds).sum();
    let (rank, own) = by_rank.iter().next()?;
    let has_others = attribution.job_of(rank?)?.ranks.len() > 1;
    let is_by_data = matches!(cause, Cause::Storage | Cause::Network);
    rank.filter(|_| has_others && is_by_data && own >= ONE_ORIGIN * all)
}

/// Ranks that were restarted, or that one task started, share a number and count once.
pub fn fills_world(numbers: impl Iterator<Item = Option<u32>>, size: Option<u32>) -> bool {
    let mut seen = BTreeSet::new();
    numbers.filter(|number| number.is_none() || seen.insert(*number)).count()
        >= size.unwrap_or(0) as usize
}
