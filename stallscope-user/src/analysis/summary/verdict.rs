//! The verdict on one job, for one stretch of time.

use serde::Serialize;

use super::sentence;
use crate::{
    analysis::{
        Analysis, Cause, Subject, Totals, codes,
        figures::rounded,
        jobs::Job,
        stalls::{Doubt, Judgement, Slice},
    },
    model::{DeviceId, Place},
    units,
};

/// A rank with this share of the job's idle time holds the others up.
const STRAGGLES: f64 = 0.6;
/// Unless all the others idle this share as much, and so starve too.
const ALIKE: f64 = 0.75;
/// A server's own threads that wait this much slow its requests, however busy its GPU is.
const INNER_WAIT: f64 = 0.1;

#[derive(Clone, Default, Serialize)]
pub struct Verdict {
    pub job: Option<String>,
    #[serde(skip)]
    pub job_name: String,
    pub cause: Cause,
    pub sentence: String,
    pub evidence: Vec<String>,
    pub partial: bool,
    pub shared_gpu: bool,
    pub gpu_idle: Option<f64>,
    pub storage_stall: Option<f64>,
    pub storage_stall_range: Option<[f64; 2]>,
    pub network_stall: Option<f64>,
    pub network_stall_range: Option<[f64; 2]>,
    pub cpu_stall: Option<f64>,
    pub trainer_stall: Option<f64>,
    /// The GPU that idled most.
    pub gpu: Option<u32>,
    /// Its node, in a report on several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Its rank, if that holds the others up.
    pub straggler_pid: Option<u32>,
    pub straggler_rank: Option<u32>,
    pub waits_on: Option<WaitsOn>,
    /// Only for the cause `other`, and where NVML tells.
    pub throttle_reasons: Option<Vec<&'static str>>,
    #[serde(skip)]
    pub reads_beside_busy_gpu: bool,
    #[serde(skip)]
    pub may_starve_in_turn: bool,
}

#[derive(Clone, Serialize)]
pub struct WaitsOn {
    #[serde(skip)]
    pub place: Place,
    /// `device`, `mount` or `peer`.
    pub kind: &'static str,
    pub name: String,
    /// `read`, `write` or `metadata`.
    pub access: &'static str,
}

impl Verdict {
    /// What storage and the network cost together.
    pub fn stall(&self) -> Option<f64> {
        Some(rounded(self.storage_stall? + self.network_stall?))
    }

    /// None where the cause is not known.
    pub fn judged_stall(&self) -> Option<f64> {
        self.stall().filter(|_| self.cause != Cause::Unknown)
    }

    /// Whether a small `stall` can be relied on.
    pub fn can_acquit(&self) -> bool {
        self.cause != Cause::Unknown && !(self.partial || self.may_starve_in_turn)
    }

    /// Takes its figures from `known`.
    pub(in crate::analysis) fn with_figures(self, known: Option<Judgement>) -> Self {
        let share = |part: fn(&Judgement) -> f64| known.as_ref().map(part).map(rounded);
        let range =
            |part: fn(&Judgement) -> f64| known.map(|known| known.range(part(&known)).map(rounded));
        Self {
            storage_stall: share(|known| known.storage),
            storage_stall_range: range(|known| known.storage),
            network_stall: share(|known| known.network),
            network_stall_range: range(|known| known.network),
            cpu_stall: share(|known| known.cpu),
            trainer_stall: share(|known| known.other),
            may_starve_in_turn: known.is_some_and(|known| known.may_starve_in_turn()),
            ..self
        }
    }

    pub(in crate::analysis) fn worded(mut self, slice: &Slice, doubt: Option<Doubt>) -> Self {
        self.sentence = sentence::sentence(&self, slice, doubt);
        self.evidence = sentence::evidence(&self, slice);
        self
    }

    pub fn without_a_job() -> Self {
        Self {
            sentence: "No verdict: no traced process was seen to use a GPU.".into(),
            ..Self::default()
        }
    }

    pub fn new(
        analysis: &Analysis,
        totals: &Totals,
        job: &Job,
        slice: &Slice,
        judgement: Option<Judgement>,
    ) -> Self {
        let Analysis { catalog, scope, .. } = analysis;
        let traced = || job.ranks.iter().filter(|rank| scope.is_selected(**rank));
        let world_size = job.ranks.iter().filter_map(|rank| catalog.world_sizes.get(rank)).max();
        let shared_gpu = !job.gpus.is_disjoint(&scope.ties.shared_gpus);
        let doubt = Doubt::about(slice, judgement.as_ref());
        let known = judgement.filter(|_| matches!(doubt, None | Some(Doubt::Unexplained)));
        let cause = match known.map_or(Cause::Unknown, |known| known.cause()) {
            // The trainer's word is enough to accuse, but not to acquit.
            Cause::Compute if shared_gpu => Cause::Unknown,
            cause => cause,
        };
        let idlest = slice.idle.iter().next();
        let straggler = idlest.filter(|(_, idle)| {
            job.ranks.len() > 1
                && cause != Cause::Compute
                && *idle > STRAGGLES * (slice.covered - slice.busy)
                && slice.others_idle < ALIKE * (slice.covered - slice.busy)
        });
        let gpu = idlest.map(|((_, gpu), _)| gpu).or(job.gpus.first().copied());
        let throttles = gpu.and_then(|gpu| totals.counts.gpu_throttles.get(&gpu));
        let is_unmeasured =
            |gpu: &u32| catalog.gpus.get(gpu).is_some_and(|gpu| gpu.problem.is_some());
        let verdict = Self {
            job: Some(job.id.clone()),
            job_name: catalog.job_name(&job.id).to_owned(),
            cause,
            partial: known.is_some() && job.gpus.iter().any(is_unmeasured)
                || traced().count() < job.ranks.len()
                || !fills_world(
                    traced().map(|rank| catalog.ranks.get(rank).copied()),
                    world_size.copied(),
                ),
            shared_gpu,
            // Another job's kernels would pass for this one's.
            gpu_idle: judgement.filter(|_| !shared_gpu).map(|found| rounded(found.idle)),
            gpu,
            straggler_pid: straggler.and_then(|((rank, _), _)| rank.pid()),
            straggler_rank: straggler.and_then(|((rank, _), _)| catalog.rank(rank)),
            waits_on: waits_on(analysis, job, slice, cause),
            throttle_reasons: throttles
                .filter(|_| cause == Cause::Other)
                .map(|bits| codes::throttle_reasons(*bits)),
            reads_beside_busy_gpu: cause == Cause::Compute
                && slice.load.inner_wait >= INNER_WAIT * slice.length,
            ..Self::default()
        };
        verdict.with_figures(known).worded(slice, doubt)
    }
}

/// Ranks that were restarted, or that one task started, share a number and count once.
pub fn fills_world(numbers: impl Iterator<Item = Option<u32>>, size: Option<u32>) -> bool {
    let mut seen = std::collections::BTreeSet::new();
    numbers.filter(|number| number.is_none() || seen.insert(*number)).count()
        >= size.unwrap_or(0) as usize
}

fn waits_on(analysis: &Analysis, job: &Job, slice: &Slice, cause: Cause) -> Option<WaitsOn> {
    let Analysis { catalog, scope, totals, .. } = analysis;
    let fits = |place: Place| match cause {
        Cause::Network => matches!(place, Place::Peer(_)),
        Cause::Storage => !matches!(place, Place::Peer(_)),
        _ => true,
    };
    let ((place, access), _) = slice.waits.iter().find(|((place, _), _)| fits(*place))?;
    // A wait on a raw device names none, but the block probes do.
    let busiest_device = || -> Option<DeviceId> {
        let cells = scope
            .keyed_cells(&totals.counts, Subject::Selected)
            .filter(|(cell, ..)| scope.ties.is_in(cell.owner, job));
        Some(cells.max_by_key(|(_, stats, _)| stats.latency_ns.sum)?.0.top)
    };
    let (kind, name) = match place {
        Place::Disk(0) => ("device", busiest_device().map(|id| catalog.device_name(id).to_owned())),
        Place::Peer(_) => ("peer", None),
        _ => ("mount", None),
    };
    let access = units::access(access);
    Some(WaitsOn { place, kind, name: name.unwrap_or_else(|| catalog.place_name(place)), access })
}
