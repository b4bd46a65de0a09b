//! All the ranks and GPUs in a short window of time, and which of them represents a job.

use std::collections::BTreeMap;

use super::slice::{RankTime, Slice};
use crate::diagnose::{
    lockstep::waits::InputWait,
    replay::credit::{Origins, Replayed},
    sums::{Largest, seconds},
    v1::loaders::FELT_WITHIN_NS,
};
use crate::model::{Access, GpuSample, OwnerId, WaitTarget};
use crate::store::{Job, Mean, Scope};

/// By how much two GPUs that do alike may differ in one window.
const GPUS_DIFFER: f64 = 0.1;
/// NCCL's kernels take at most 32 of a GPU's 100 or more multiprocessors.
const MOST_SPINNING_SMS: f64 = 0.25;
/// A job's own work keeps at least this many times as many busy, or the two cannot be told apart.
const WORK_OVER_SPIN: f64 = 2.5;

#[derive(Default)]
pub struct Window {
    pub start_ns: u64,
    pub end_ns: u64,
    pub ranks: BTreeMap<OwnerId, RankWindow>,
    pub utilization: BTreeMap<u32, Mean>,
    /// Those that end in the window.
    pub utilization_samples: Vec<GpuSample>,
    pub sm_activity: BTreeMap<u32, Mean>,
}

#[derive(Default)]
pub struct RankWindow {
    pub time: RankTime,
    pub waits: Largest<(WaitTarget, Access)>,
    pub origins: Origins,
    /// The parts of its trainer's waits that lie in the window.
    pub input_waits: Vec<InputWait>,
    /// Of its GPUs, so far.
    pub peak_sm_activity: f64,
    pub has_remote_ranks: bool,
}

impl RankWindow {
    pub fn waited(&self) -> f64 {
        self.input_waits.iter().map(InputWait::seconds).sum()
    }
}

/// A rank and one of its GPUs, in one window.
struct Candidate<'a> {
    rank: OwnerId,
    gpu: Option<u32>,
    time: &'a RankTime,
    own: &'a RankWindow,
    covered: f64,
    busy: Option<f64>,
}

impl Candidate<'_> {
    fn idle(&self) -> f64 {
        1.0 - self.busy.unwrap_or(1.0)
    }

    /// The idlest first. Of ranks that stand still together, the one that waits on I/O.
    fn order(&self) -> (i64, i64) {
        let RankTime { v1, replayed, trainer, .. } = self.time;
        (
            (100.0 * self.busy.unwrap_or(2.0)) as i64,
            (-1e6 * (v1.all + replayed.data + trainer.storage() + trainer.socket)) as i64,
        )
    }
}

impl Window {
    pub fn length(&self) -> f64 {
        seconds(self.end_ns - self.start_ns)
    }

    fn candidates(&self, job: &Job, scope: &Scope) -> Vec<Candidate<'_>> {
        let attribution = scope.judged();
        let ranks = job.ranks.iter().filter_map(|rank| Some((*rank, self.ranks.get(rank)?)));
        let on_gpus = ranks.flat_map(|(rank, data)| {
            let gpus = &attribution.ranks[&rank];
            let gpus = gpus.iter().copied().map(Some).chain(gpus.is_empty().then_some(None));
            gpus.map(move |gpu| (rank, gpu, data))
        });
        on_gpus
            .map(|(rank, gpu, own @ RankWindow { time, .. })| {
                // On a shared GPU another job's kernels would pass for this one's.
                let (covered, busy) = match gpu.filter(|gpu| !attribution.shared_gpus.contains(gpu))
                {
                    Some(gpu) => {
                        let mean = self.utilization.get(&gpu).copied().unwrap_or_default();
                        (seconds(mean.covered_ns()), mean.share())
                    }
                    None => {
                        (time.watched, (time.watched > 0.0).then(|| time.working() / time.watched))
                    }
                };
                Candidate { rank, gpu, time, own, covered, busy }
            })
            .collect()
    }

    /// Of each rank's idlest GPU, where that is known.
    pub fn idle_shares(&self, job: &Job, scope: &Scope) -> BTreeMap<OwnerId, f64> {
        let mut shares = BTreeMap::<OwnerId, f64>::new();
        for candidate in self.candidates(job, scope).iter().filter(|own| own.busy.is_some()) {
            let share = shares.entry(candidate.rank).or_default();
            *share = share.max(candidate.idle());
        }
        shares
    }

    /// Whether a kernel runs throughout, but on so few multiprocessors that it can only be waiting.
    fn only_spins(&self, candidate: &Candidate) -> bool {
        let activity = candidate.gpu.and_then(|gpu| self.sm_activity.get(&gpu)?.share());
        let most = MOST_SPINNING_SMS.min(candidate.own.peak_sm_activity / WORK_OVER_SPIN);
        candidate.busy >= Some(1.0 - GPUS_DIFFER) && activity.is_some_and(|share| share < most)
    }

    /// It follows `leader`, or else the idlest rank.
    pub fn slice(
        &self,
        job: &Job,
        scope: &Scope,
        leader: Option<OwnerId>,
        recent: &[&Self],
    ) -> Option<Slice> {
        let (candidates, length) = (self.candidates(job, scope), self.length());
        let eligible =
            || candidates.iter().filter(|own| leader.is_none_or(|rank| rank == own.rank));
        let idlest = eligible().min_by_key(|candidate| candidate.order())?;
        // A rank that is not traced explains nothing, so one that idles about as much is used instead.
        let traced = eligible().filter(|candidate| scope.is_selected(candidate.rank));
        let chosen = traced
            .min_by_key(|candidate| candidate.order())
            .filter(|traced| idlest.idle() <= 2.0 * traced.idle() + GPUS_DIFFER)
            .unwrap_or(idlest);
        let Candidate { rank, covered, .. } = *chosen;

        let mut time = *chosen.time;
        if time.v1.length > 0.0 {
            let soon = self.start_ns..self.end_ns + FELT_WITHIN_NS;
            let soon = recent.iter().filter(|later| soon.contains(&later.start_ns));
            let ranks =
                soon.flat_map(|window| job.ranks.iter().filter_map(|rank| window.ranks.get(rank)));
            let starved =
                ranks.map(|RankWindow { time, .. }| time.starved() / time.watched.max(1e-9));
            time.v1.hold_to(time.watched * starved.fold(0.0, f64::max));
        }
        for other in candidates.iter().filter(|other| other.rank != rank) {
            // Their GPUs and trainers only spin meanwhile, but their loaders are a limit.
            time.floors = time.floors.max(other.time.floors);
            time.starved_elsewhere += other.time.starved().min(length * other.idle());
        }
        let mean_idle =
            candidates.iter().map(Candidate::idle).sum::<f64>() / candidates.len() as f64;
        time.mean_spun = length * (chosen.idle() - mean_idle);
        let busy = covered * chosen.busy.unwrap_or(0.0);
        let loading = if chosen.own.waits.iter().next().is_some() { length } else { 0.0 };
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
            waits: chosen.own.waits.clone(),
            origins: chosen.own.origins.clone(),
            ..Slice::default()
        };
        slice.idle.add((idlest.rank, idlest.gpu), covered - busy);
        let is_distributed = job.ranks.len() > 1 || chosen.own.has_remote_ranks;
        if is_distributed
            && leader.is_none()
            && time.v1.length == 0.0
            && candidates.iter().all(|own| self.only_spins(own))
        {
            let spun = length * chosen.busy.unwrap_or(0.0);
            // What holds up a rank on another node is not seen from here.
            let unknown = if chosen.own.has_remote_ranks { spun } else { 0.0 };
            let for_ranks = spun - unknown;
            slice.wait_for_ranks(Replayed {
                data_or_unknown: unknown,
                all: unknown,
                for_ranks,
                ..Replayed::default()
            });
        }
        (length > 0.0).then_some(slice)
    }
}
