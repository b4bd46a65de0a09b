//! All the ranks and GPUs in a short window of time, and which of them represents a job.

use std::collections::{BTreeMap, VecDeque};

use super::slice::{Largest, RankTime, Slice, seconds};
use crate::model::{Access, OwnerId, SECOND_NS, WaitTarget};
use crate::store::{Job, Mean, Scope};

/// A loader's delay that does not starve the trainer within this long was hidden.
const FELT_WITHIN_NS: u64 = 2 * SECOND_NS;
/// By how much two GPUs that do alike may differ in one window.
const IDLE_NOISE: f64 = 0.1;

#[derive(Default)]
pub struct Window {
    pub start_ns: u64,
    pub end_ns: u64,
    pub ranks: BTreeMap<OwnerId, (RankTime, Largest<(WaitTarget, Access)>)>,
    pub utilization: BTreeMap<u32, Mean>,
}

/// A rank and one of its GPUs, in one window.
struct Candidate<'a> {
    rank: OwnerId,
    gpu: u32,
    time: &'a RankTime,
    waits: &'a Largest<(WaitTarget, Access)>,
    covered: f64,
    busy: Option<f64>,
}

impl Candidate<'_> {
    fn idle(&self) -> f64 {
        1.0 - self.busy.unwrap_or(1.0)
    }

    /// The idlest first. Of ranks that stand still together, the one that waits on I/O.
    fn order(&self) -> (i64, i64) {
        let RankTime { ceiling, trainer, .. } = self.time;
        (
            (100.0 * self.busy.unwrap_or(2.0)) as i64,
            (-1e6 * (ceiling + trainer.storage() + trainer.socket)) as i64,
        )
    }
}

impl Window {
    pub fn slice(&self, job: &Job, scope: &Scope, recent: &VecDeque<Self>) -> Option<Slice> {
        let (attribution, length) = (&scope.attribution, seconds(self.end_ns - self.start_ns));
        let ranks = job.ranks.iter().filter_map(|rank| Some((*rank, self.ranks.get(rank)?)));
        let on_gpus = ranks.flat_map(|(rank, data)| {
            attribution.ranks[&rank].iter().map(move |gpu| (rank, *gpu, data))
        });
        let candidates: Vec<Candidate> = on_gpus
            .map(|(rank, gpu, (time, waits))| {
                let mean = self.utilization.get(&gpu).copied().unwrap_or_default();
                let (covered, busy) = if attribution.shared_gpus.contains(&gpu) {
                    // Another job's kernels would pass for this one's, so the trainer has to tell.
                    let working = time.trainer.cpu() + time.trainer.other;
                    (time.watched, (time.watched > 0.0).then(|| (working / time.watched).min(1.0)))
                } else {
                    (seconds(mean.covered_ns()), mean.share())
                };
                Candidate { rank, gpu, time, waits, covered, busy }
            })
            .collect();
        let idlest = candidates.iter().min_by_key(|candidate| candidate.order())?;
        // A rank that is not traced explains nothing, so one that idles about as much is used instead.
        let traced = candidates.iter().filter(|candidate| scope.is_selected(candidate.rank));
        let chosen = traced
            .min_by_key(|candidate| candidate.order())
            .filter(|traced| idlest.idle() <= 2.0 * traced.idle() + IDLE_NOISE)
            .unwrap_or(idlest);
        let Candidate { rank, covered, .. } = *chosen;

        let mut time = *chosen.time;
        let soon = recent.iter().filter(|later| {
            (self.start_ns..self.end_ns + FELT_WITHIN_NS).contains(&later.start_ns)
        });
        let starving = soon
            .chain([self])
            .flat_map(|window| job.ranks.iter().filter_map(|rank| window.ranks.get(rank)));
        time.hold_ceilings_to(
            time.watched
                * starving
                    .map(|(time, _)| time.starved() / time.watched.max(1e-9))
                    .fold(0.0, f64::max),
        );
        for other in candidates.iter().filter(|other| other.rank != rank) {
            // Their GPUs and trainers only spin meanwhile, but their loaders are a limit.
            time.floors = time.floors.max(other.time.floors);
            time.starved_elsewhere += other.time.starved().min(length * other.idle());
        }
        let busy = covered * chosen.busy.unwrap_or(0.0);
        let loading = if chosen.waits.iter().next().is_some() { length } else { 0.0 };
        let others = candidates.iter().filter(|other| other.rank != idlest.rank);
        let Self { start_ns, end_ns, .. } = *self;
        let mut slice = Slice {
            start_ns,
            end_ns,
            length,
            covered,
            busy,
            others_idle: covered * others.map(Candidate::idle).reduce(f64::min).unwrap_or(0.0),
            loading,
            time,
            waits: chosen.waits.clone(),
            ..Slice::default()
        };
        slice.idle.add((idlest.rank, idlest.gpu), covered - busy);
        (length > 0.0).then_some(slice)
    }
}
