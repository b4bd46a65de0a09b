//! The report's jobs, with their phases and stalls.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    advice::{ADVICE_SHOWN, AdviceRow},
    code::{CodeRow, StackRow},
    cuda::CudaRow,
    steps::StepsRow,
    time::{Breakdown, Caching},
};
use crate::diagnose::{Cause, Costs, Episode, Judged, Phase, PhaseKind, judge};
use crate::model::{Access, GpuSignal, OwnerId, SECOND_NS, Source, timestamp};
use crate::query::{
    figures::{rounded, seconds},
    text::Text,
    verdict::{Observation, Verdict},
};
use crate::store::{Holding, Identity, Job, Store, Totals};

/// A verdict on a recent time range looks back at least this far, to have enough to go on.
pub const JUDGED_NS: u64 = 5 * SECOND_NS;

#[derive(Serialize)]
pub struct JobRow {
    pub id: String,
    /// A pod's NAMESPACE/NAME, or else the id.
    pub name: String,
    pub hosts: Vec<String>,
    pub ranks: Vec<RankRow>,
    pub world_size: Option<u32>,
    pub pids: Vec<u32>,
    pub gpus: Vec<u32>,
    pub untraced_pids: Vec<u32>,
    /// The selectors that cover every rank on this node, if some are left out.
    pub covered_by: Option<String>,
    pub verdict: Verdict,
    pub steps: Option<StepsRow>,
    /// None if no Python stack of the job was read.
    pub code: Option<Vec<CodeRow>>,
    /// The whole stacks behind `code`.
    #[serde(skip)]
    pub stacks: Vec<StackRow>,
    pub loader: Option<Breakdown>,
    pub trainer: Option<Breakdown>,
    pub page_cache: Caching,
    pub phases: Vec<PhaseRow>,
    pub episodes: Vec<EpisodeRow>,
    pub advice: Vec<AdviceRow>,
}

impl JobRow {
    /// On all its hosts.
    pub fn gpu_count(&self) -> usize {
        let gpus = self.ranks.iter().flat_map(|rank| rank.gpus.iter().map(|gpu| (&rank.host, gpu)));
        BTreeSet::from_iter(gpus).len()
    }

    /// Also names the costliest lines in the verdict, after its chain.
    pub fn add_code(&mut self, costs: &Costs, length: f64, store: &Store) {
        let code = self.code.insert(CodeRow::all(costs, length, store.catalog()));
        let named = CodeRow::named(code).map(|row| Text(Observation::Code(row.clone())));
        let place = usize::from(self.verdict.chain.is_some());
        self.verdict.evidence.splice(place..place, named);
    }

    pub fn shown_advice(&self) -> &[AdviceRow] {
        &self.advice[..self.advice.len().min(ADVICE_SHOWN)]
    }

    pub fn longest_phases(&self, most: usize) -> (Vec<&PhaseRow>, usize) {
        largest(self.phases.iter().collect(), most, |phase| phase.duration_s)
    }
}

#[derive(Clone, Serialize)]
pub struct RankRow {
    pub host: String,
    pub pid: Option<u32>,
    pub gpus: Vec<u32>,
    /// Of its idlest GPU, while it held that.
    pub gpu_idle: Option<f64>,
    pub traced: bool,
    /// The share of the collectives that it reached last.
    pub last: Option<f64>,
    pub cuda: Option<CudaRow>,
    #[serde(flatten)]
    pub identity: Identity,
}

#[derive(Serialize)]
pub struct PhaseRow {
    pub kind: PhaseKind,
    pub started_at: String,
    pub offset_s: f64,
    pub duration_s: f64,
    /// The part of it with any wait on storage or a peer. The rate is over that.
    pub loading_s: f64,
    /// Null where the kernel does not count what was fetched.
    pub fetched_bytes: Option<u64>,
    pub fetched_bytes_per_s: Option<u64>,
    pub verdict: Verdict,
}

impl PhaseRow {
    pub fn stalled_s(&self) -> f64 {
        self.duration_s * self.verdict.data_stall.unwrap_or(0.0)
    }
}

#[derive(Serialize)]
pub struct EpisodeRow {
    pub started_at: String,
    pub offset_s: f64,
    pub duration_s: f64,
    pub cause: Cause,
    pub gpu: Option<u32>,
    pub pid: Option<u32>,
    pub gpu_idle: f64,
    pub storage_stall: f64,
    pub network_stall: f64,
}

fn pids<'a>(ranks: impl IntoIterator<Item = &'a OwnerId>) -> Vec<u32> {
    ranks.into_iter().filter_map(|rank| rank.pid()).collect()
}

/// The `most` of `rows` that are largest by `size`, in their own order, and how many are left out.
fn largest<T>(rows: Vec<T>, most: usize, size: impl Fn(&T) -> f64) -> (Vec<T>, usize) {
    let mut rows = Vec::from_iter(rows.into_iter().enumerate());
    rows.sort_by(|(_, one), (_, other)| size(other).total_cmp(&size(one)));
    let left_out = rows.drain(most.min(rows.len())..).count();
    rows.sort_by_key(|(index, _)| *index);
    (rows.into_iter().map(|(_, row)| row).collect(), left_out)
}

/// Those in which the GPU idled longest, in order of time, and how many are left out.
pub fn costliest_episodes(jobs: &[JobRow], most: usize) -> (Vec<(&JobRow, &EpisodeRow)>, usize) {
    let all = jobs.iter().flat_map(|job| job.episodes.iter().map(move |episode| (job, episode)));
    let mut all = Vec::from_iter(all);
    all.sort_by(|(_, one), (_, other)| one.offset_s.total_cmp(&other.offset_s));
    largest(all, most, |(_, episode)| episode.duration_s * episode.gpu_idle)
}

/// It has no steps, no code, no phases and no advice yet.
pub fn row(
    store: &Store,
    totals: &Totals,
    job: &Job,
    judged: &Judged,
    episodes: &[Episode],
) -> JobRow {
    let (scope, time) = (store.scope(), &judged.sum.time);
    let untraced_pids = pids(job.ranks.iter().filter(|rank| !scope.is_selected(**rank)));
    let roots = job.root.map_or_else(|| pids(&job.ranks), |root| pids([&root]));
    let selectors = Vec::from_iter(roots.iter().map(|pid| format!("--pid {pid}")));
    JobRow {
        id: job.id.clone(),
        name: store.catalog().job_name(&job.id).to_owned(),
        hosts: vec![store.header().host.clone()],
        ranks: job.ranks.iter().map(|rank| rank_row(store, totals, *rank)).collect(),
        world_size: job.world_size(store.catalog()),
        pids: pids(&job.ranks),
        gpus: job.gpus.iter().copied().collect(),
        covered_by: (!untraced_pids.is_empty()).then(|| selectors.join(" ")),
        untraced_pids,
        verdict: Verdict::new(store, totals, job, &judged.sum, judged.judgement),
        steps: None,
        code: None,
        stacks: Vec::new(),
        loader: Breakdown::of_loader(time),
        trainer: Breakdown::of_trainer(time),
        page_cache: Caching::of(store, totals, job, &judged.sum),
        phases: Vec::new(),
        episodes: episodes.iter().map(|episode| episode_row(store, episode)).collect(),
        advice: Vec::new(),
    }
}

fn rank_row(store: &Store, totals: &Totals, rank: OwnerId) -> RankRow {
    let gpus = &store.scope().judged().ranks[&rank];
    let busy = gpus.iter().filter_map(|gpu| {
        let Holding { first_seen_ns, last_seen_ns, .. } = store.catalog().holdings[&rank][gpu];
        if first_seen_ns <= totals.start_ns + JUDGED_NS && last_seen_ns + JUDGED_NS >= totals.end_ns
        {
            return totals.gpu_mean(*gpu, GpuSignal::Utilization).share();
        }
        let held = first_seen_ns.max(totals.start_ns)..last_seen_ns;
        store.timeline().utilization.get(gpu)?.sum_within(held).share()
    });
    RankRow {
        host: store.header().host.clone(),
        pid: rank.pid(),
        gpus: gpus.iter().copied().collect(),
        gpu_idle: busy.reduce(f64::min).map(|busy| rounded(1.0 - busy)),
        traced: store.scope().is_selected(rank),
        last: None,
        cuda: CudaRow::new(store, totals, rank),
        identity: store.catalog().identity(rank),
    }
}

pub fn phase_row(store: &Store, job: &Job, Phase { kind, slice }: &Phase) -> PhaseRow {
    let is_read = |((_, access), _)| !matches!(access, Access::Write | Access::Metadata);
    let is_known = slice.fetched_bytes() > 0.0
        || !(slice.waits.iter().any(is_read) || store.header().is_off(Source::Sched));
    let fetched = is_known.then(|| slice.fetched_bytes());
    let loading_s = if slice.loading > 0.0 { slice.loading } else { slice.length };
    PhaseRow {
        kind: *kind,
        started_at: timestamp(store.header().started_unix_ns + slice.start_ns),
        offset_s: seconds(slice.start_ns),
        duration_s: rounded(slice.length),
        loading_s: rounded(slice.loading),
        fetched_bytes: fetched.map(|bytes| bytes as u64),
        fetched_bytes_per_s: fetched.map(|bytes| (bytes / loading_s) as u64),
        verdict: Verdict::new(store, store.totals(), job, slice, judge(slice)),
    }
}

pub fn episode_row(store: &Store, episode: &Episode) -> EpisodeRow {
    EpisodeRow {
        started_at: timestamp(store.header().started_unix_ns + episode.start_ns),
        offset_s: seconds(episode.start_ns),
        duration_s: seconds(episode.end_ns - episode.start_ns),
        cause: episode.judgement.cause(),
        gpu: episode.idlest.and_then(|(_, gpu)| gpu),
        pid: episode.idlest.and_then(|(rank, _)| rank.pid()),
        gpu_idle: rounded(episode.judgement.idle),
        storage_stall: rounded(episode.judgement.storage),
        network_stall: rounded(episode.judgement.network),
    }
}
