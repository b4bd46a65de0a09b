//! Finds ranks that are late in turn, whose idle times add up though each GPU looks busy.

use std::collections::BTreeMap;

use super::{
    slice::Slice,
    window::{RankWindow, Window},
};
use crate::diagnose::{
    lockstep::{
        history::{RankHistory, Spans},
        rounds::rounds,
        waits::{InputWait, are_out_of_step, exclusive, union},
    },
    replay::credit::Replayed,
    sums::seconds,
};
use crate::model::{GpuSample, OwnerId};
use crate::store::{Job, Scope};

/// Two runs of one job differ by about this share of their time.
const NEGLIGIBLE: f64 = 0.02;
/// A GPU's samples blur the ends of a few seconds by about this share of its idle time.
const BLURRED: f64 = 0.15;
/// A GPU that idles this much of a window beyond its trainer's waits has some other reason.
const OTHERWISE_IDLE: f64 = 0.6;
/// The gaps between kernels take less of a GPU's time than this. More idling is a stall.
const MOST_GAPS: f64 = 0.1;

/// How a job's ranks wait for each other, over the last few seconds.
#[derive(Default)]
pub struct Turns {
    /// The idlest rank. None if it does not wait for the others.
    leader: Option<OwnerId>,
    /// The share of the other ranks' waits that holds the job up. Those of a trainer that is ahead
    /// of its GPU do not.
    exposed: f64,
    /// The share of the time in which the leader waits for ranks that have their input.
    for_ranks: f64,
    /// The share that is lost too if the ranks do wait for each other, though they seem not to.
    doubtful: f64,
    /// The collectives show how long the ranks wait for each other.
    is_measured: bool,
}

impl Turns {
    pub fn new(
        job: &Job,
        scope: &Scope,
        windows: &[&Window],
        histories: &BTreeMap<OwnerId, RankHistory>,
    ) -> Option<Self> {
        let span = windows.first()?.start_ns..windows.last()?.end_ns;
        let [mut idle, mut waited] = [const { BTreeMap::<OwnerId, f64>::new() }; 2];
        for window in windows.iter().filter(|_| job.ranks.len() > 1) {
            for (rank, share) in window.idle_shares(job, scope) {
                *idle.entry(rank).or_default() += share * window.length();
                *waited.entry(rank).or_default() += window.ranks[&rank].waited();
            }
        }
        let (&leader, _) = idle.iter().max_by(|(_, one), (_, other)| one.total_cmp(other))?;
        let length = seconds(span.end - span.start);
        let stalled = |(rank, idle): (&OwnerId, &f64)| {
            (idle - gaps_share(*rank, scope, windows) * (length - idle)).max(0.0)
        };
        let others_idle: f64 = idle.iter().filter(|(rank, _)| **rank != leader).map(stalled).sum();
        let others_waited = waited.values().sum::<f64>() - waited[&leader];
        let exposed =
            Some(others_idle / others_waited).filter(|share| *share < 1.0 - BLURRED).unwrap_or(1.0);
        let beyond = windows.iter().flat_map(|window| beyond(leader, job, window));
        let of_others = exposed * beyond.map(|(.., gains)| gains.all).sum::<f64>();
        let asleep_ns =
            histories.get(&leader).map(|own| own.collective_sleeps.length_within_ns(&span));
        let asleep = seconds(asleep_ns.unwrap_or(0));
        let by_waits = (of_others - asleep).max(0.0);

        let of_ranks = |spans: fn(&RankHistory) -> &Spans| {
            let within =
                |rank| histories.get(rank).map(spans).map_or(Vec::new(), |own| own.within(&span));
            Vec::from_iter(idle.keys().map(within))
        };
        let rounds = rounds(&of_ranks(|history| &history.arrivals));
        let index = idle.keys().position(|rank| *rank == leader)?;
        let by_rounds = seconds(rounds.iter().map(|round| round.early_ns(index)).sum());
        // A rank that arrives late holds nobody up unless its GPU has run out of work.
        let by_rounds = by_rounds.min(others_idle);
        let is_in_step =
            !are_out_of_step(&of_ranks(|history| &history.waits), span.end - span.start);
        let for_input = if is_in_step { by_waits } else { by_waits.min(by_rounds) };
        let for_ranks = (by_rounds - for_input).max(0.0) / length;
        // Ranks that sleep for each other idle alike, but a step apart. Taking the idlest in each
        // window would count that step twice.
        let for_others = (for_input + asleep.min(of_others)) / length + for_ranks;
        Some(Self {
            leader: Some(leader).filter(|_| for_others >= NEGLIGIBLE),
            exposed: exposed * for_input / of_others.max(1e-9),
            for_ranks,
            doubtful: if rounds.is_empty() { (by_waits - for_input) / length } else { 0.0 },
            is_measured: !rounds.is_empty(),
        })
    }

    pub fn slice(
        &self,
        job: &Job,
        scope: &Scope,
        window: &Window,
        recent: &[&Window],
    ) -> Option<Slice> {
        let shares = self.leader.map(|_| window.idle_shares(job, scope)).unwrap_or_default();
        let is_otherwise_idle = |(rank, share): (&OwnerId, &f64)| {
            share - window.ranks[rank].waited() / window.length() > OTHERWISE_IDLE
        };
        let leader =
            self.leader.filter(|rank| shares.contains_key(rank) && scope.is_selected(*rank));
        let leader = leader.filter(|_| !shares.iter().any(is_otherwise_idle));
        let mut slice = window.slice(job, scope, leader, recent)?;
        slice.time.maybe_in_turn = self.doubtful * slice.length;
        if self.is_measured || leader.is_some() {
            slice.time.starved_elsewhere = 0.0;
        }
        let Some(leader) = leader else { return Some(slice) };
        let coverage = slice.covered / slice.length;
        for (rank, own, gains) in beyond(leader, job, window) {
            let (gains, gpu) = (gains * self.exposed, scope.judged().ranks[&rank].first().copied());
            slice.wait_for_ranks(gains);
            slice.idle.add((rank, gpu), gains.all * coverage);
            let data = own.time.replayed.data + own.time.trainer.storage();
            slice.origins.merge(&own.origins, (gains.data / data.max(1e-9)).min(1.0));
            slice.waits.merge(&own.waits);
        }
        slice.wait_for_ranks(Replayed {
            for_ranks: self.for_ranks * slice.length,
            ..Replayed::default()
        });
        Some(slice)
    }
}

/// The share of the time in which the rank's GPU idles although its trainer is not waiting. All
/// the GPUs have such gaps at once, so they must not be added up.
fn gaps_share(rank: OwnerId, scope: &Scope, windows: &[&Window]) -> f64 {
    let own = windows.iter().filter_map(|window| window.ranks.get(&rank));
    let waits = union(own.flat_map(|own| &own.input_waits).map(|wait| wait.span.clone()));
    let is_far_from_waits = |sample: &&GpuSample| {
        let margin_ns = sample.end_ns - sample.start_ns;
        let next = waits.partition_point(|wait| wait.end + margin_ns <= sample.start_ns);
        waits.get(next).is_none_or(|wait| wait.start >= sample.end_ns + margin_ns)
    };
    let gpus = &scope.judged().ranks[&rank];
    let samples = windows.iter().flat_map(|window| &window.utilization_samples);
    let samples = samples.filter(|sample| gpus.contains(&sample.gpu)).filter(is_far_from_waits);
    let shares = samples.map(|sample| 1.0 - sample.value as f64 / 1000.0);
    let shares = Vec::from_iter(shares.filter(|share| *share < MOST_GAPS));
    shares.iter().sum::<f64>() / shares.len().max(1) as f64
}

/// Each other rank's waits while neither the leader waited, nor a rank that waited more.
fn beyond<'a>(
    leader: OwnerId,
    job: &Job,
    window: &'a Window,
) -> Vec<(OwnerId, &'a RankWindow, Replayed)> {
    let mut ranks =
        Vec::from_iter(job.ranks.iter().filter_map(|rank| Some((*rank, window.ranks.get(rank)?))));
    ranks.sort_by_cached_key(|(rank, own)| (*rank != leader, (-1e6 * own.waited()) as i64));
    let waits: Vec<&[InputWait]> = ranks.iter().map(|(_, own)| &own.input_waits[..]).collect();
    let all =
        ranks.into_iter().zip(exclusive(&waits)).map(|((rank, own), gains)| (rank, own, gains));
    all.filter(|(rank, _, gains)| *rank != leader && gains.all > 0.0).collect()
}
