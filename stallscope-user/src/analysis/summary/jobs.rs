//! The report's jobs, with their phases and stalls.

use std::{collections::BTreeSet, ops::Range};

use serde::Serialize;

use super::{
    Span, Summary, seconds,
    time::{Breakdown, Caching},
    timestamp,
    verdict::Verdict,
};
use crate::{
    analysis::{
        Analysis, Cause, Episode, Identity, Subject, Totals,
        advice::{self, Advice},
        figures::rounded,
        jobs::Job,
        stalls::{self, Judgement, Phase, PhaseKind},
    },
    model::{Access, GpuSignal, OwnerId, SECOND_NS},
};

/// A verdict on a recent stretch looks back at least this far, to have enough to go on.
pub const JUDGED_NS: u64 = 5 * SECOND_NS;

#[derive(Serialize)]
pub struct JobRow {
    pub id: String,
    /// A pod's NAMESPACE/NAME, or else the id.
    pub name: String,
    pub hosts: Vec<String>,
    pub ranks: Vec<RankRow>,
    pub world_size: Option<u32>,
    /// Its id is the same on every node.
    #[serde(skip)]
    pub is_slurms: bool,
    #[serde(skip)]
    pub rendezvous: Option<String>,
    pub pids: Vec<u32>,
    pub gpus: Vec<u32>,
    pub untraced_pids: Vec<u32>,
    /// The selectors that cover every rank on this node, if some are left out.
    pub covered_by: Option<String>,
    pub verdict: Verdict,
    pub loader: Option<Breakdown>,
    pub trainer: Option<Breakdown>,
    pub page_cache: Caching,
    pub phases: Vec<PhaseRow>,
    pub episodes: Vec<EpisodeRow>,
    pub advice: Vec<Advice>,
}

impl JobRow {
    /// On all its hosts.
    pub fn gpu_count(&self) -> usize {
        let gpus = self.ranks.iter().flat_map(|rank| rank.gpus.iter().map(|gpu| (&rank.host, gpu)));
        BTreeSet::from_iter(gpus).len()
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
    /// As its environment has it, even where that is not its own.
    #[serde(skip)]
    pub declared_rank: Option<u32>,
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

pub fn pids<'a>(ranks: impl IntoIterator<Item = &'a OwnerId>) -> Vec<u32> {
    ranks.into_iter().filter_map(|rank| rank.pid()).collect()
}

/// `summary` has all but the jobs, for the advice to draw on.
pub fn rows(analysis: &Analysis, totals: &Totals, span: Span, summary: &Summary) -> Vec<JobRow> {
    analysis.traced_jobs().map(|job| row(analysis, totals, span, summary, job)).collect()
}

fn row(analysis: &Analysis, totals: &Totals, span: Span, summary: &Summary, job: &Job) -> JobRow {
    let (scope, course) = (&analysis.scope, analysis.course(job));
    let is_whole = span == Span::WholeTrace;
    let judged: Range<u64> =
        totals.start_ns.min(totals.end_ns.saturating_sub(JUDGED_NS))..totals.end_ns;
    let phases = stalls::phases(&course.slices(judged));
    let (sum, judgement) = stalls::overall(&phases);
    let verdict = Verdict::new(analysis, totals, job, &sum, judgement);

    let untraced_pids = pids(job.ranks.iter().filter(|rank| !scope.is_selected(**rank)));
    let roots = job.root.map_or_else(|| pids(&job.ranks), |root| pids([&root]));
    let selectors: Vec<String> = roots.iter().map(|pid| format!("--pid {pid}")).collect();
    let mut reading = sum.load.readers;
    reading += sum.load.trainer * (sum.load.unaided / sum.length.max(1e-9)).round();
    let waits = scope
        .keyed_waits(&totals.counts, Subject::Selected)
        .filter(|(cell, _)| scope.ties.is_in(cell.owner, job));
    let mut row = JobRow {
        id: job.id.clone(),
        name: analysis.catalog.job_name(&job.id).to_owned(),
        hosts: vec![analysis.header.host.clone()],
        is_slurms: job.is_slurms,
        rendezvous: job
            .ranks
            .iter()
            .find_map(|rank| analysis.catalog.rendezvous.get(rank))
            .cloned(),
        ranks: job.ranks.iter().map(|rank| rank_row(analysis, totals, *rank)).collect(),
        world_size: job
            .ranks
            .iter()
            .filter_map(|rank| analysis.catalog.world_sizes.get(rank))
            .copied()
            .max(),
        pids: pids(&job.ranks),
        gpus: job.gpus.iter().copied().collect(),
        covered_by: (!untraced_pids.is_empty()).then(|| selectors.join(" ")),
        untraced_pids,
        verdict,
        loader: Breakdown::new(sum.load.readers, sum.load.reader_time, sum.load.watched),
        trainer: Breakdown::new(sum.load.trainer, sum.load.watched, sum.load.watched),
        page_cache: Caching::new(reading.asked_bytes as u64, reading.fetched_bytes as u64, waits),
        phases: phases
            .iter()
            .filter(|_| is_whole)
            .map(|phase| phase_row(analysis, totals, job, phase))
            .collect(),
        episodes: course
            .episodes(totals.start_ns..totals.end_ns)
            .iter()
            .map(|episode| episode_row(analysis, episode))
            .collect(),
        advice: Vec::new(),
    };
    if let Some(judgement) = judgement.filter(|_| is_whole && row.verdict.storage_stall.is_some()) {
        // A loader that is swamped in one phase and idle in the next is neither on average.
        let lost = |phase: &&Phase| {
            (
                phase.kind != PhaseKind::Startup,
                (1e3 * (phase.slice.covered - phase.slice.busy)) as i64,
            )
        };
        let worst = phases.iter().max_by_key(lost).map_or(&sum, |phase| &phase.slice);
        row.advice =
            advice::advise(&advice::Clues::new(analysis, summary, job, &row, worst, judgement));
    }
    row
}

fn rank_row(analysis: &Analysis, totals: &Totals, rank: OwnerId) -> RankRow {
    let gpus = &analysis.scope.ties.ranks[&rank];
    let busy = gpus.iter().filter_map(|gpu| {
        let held = analysis.catalog.holdings[&rank][gpu];
        let is_throughout = held.first_seen_ns <= totals.start_ns + JUDGED_NS
            && held.last_seen_ns + JUDGED_NS >= totals.end_ns;
        if is_throughout {
            totals.gpu_share(*gpu, GpuSignal::Utilization)
        } else {
            analysis
                .timeline
                .busy_within(*gpu, held.first_seen_ns.max(totals.start_ns)..held.last_seen_ns)
        }
    });
    RankRow {
        host: analysis.header.host.clone(),
        pid: rank.pid(),
        gpus: gpus.iter().copied().collect(),
        gpu_idle: busy.reduce(f64::min).map(|busy| rounded(1.0 - busy)),
        traced: analysis.scope.is_selected(rank),
        declared_rank: analysis.catalog.ranks.get(&rank).copied(),
        identity: analysis.catalog.identity(rank),
    }
}

fn phase_row(
    analysis: &Analysis,
    totals: &Totals,
    job: &Job,
    Phase { kind, slice }: &Phase,
) -> PhaseRow {
    let has_read = slice
        .waits
        .iter()
        .any(|((_, access), _)| !matches!(access, Access::Write | Access::Metadata));
    let fetched = Some(slice.fetched_bytes()).filter(|&bytes| bytes > 0.0 || !has_read);
    PhaseRow {
        kind: *kind,
        started_at: timestamp(analysis.header.started_unix_ns + slice.start_ns),
        offset_s: seconds(slice.start_ns),
        duration_s: rounded(slice.length),
        loading_s: rounded(slice.loading),
        fetched_bytes: fetched.map(|bytes| bytes as u64),
        fetched_bytes_per_s: fetched.map(|bytes| {
            (bytes / if slice.loading > 0.0 { slice.loading } else { slice.length }) as u64
        }),
        verdict: Verdict::new(analysis, totals, job, slice, Judgement::of(slice)),
    }
}

fn episode_row(analysis: &Analysis, episode: &Episode) -> EpisodeRow {
    EpisodeRow {
        started_at: timestamp(analysis.header.started_unix_ns + episode.start_ns),
        offset_s: seconds(episode.start_ns),
        duration_s: seconds(episode.end_ns - episode.start_ns),
        cause: episode.judgement.cause(),
        gpu: episode.idlest.map(|(_, gpu)| gpu),
        pid: episode.idlest.and_then(|(rank, _)| rank.pid()),
        gpu_idle: rounded(episode.judgement.idle),
        storage_stall: rounded(episode.judgement.storage),
        network_stall: rounded(episode.judgement.network),
    }
}

/// The job that loses most to storage and the network or, among equals, idles most.
pub fn worst<'a>(jobs: impl Iterator<Item = &'a JobRow>) -> Option<Verdict> {
    let badness = |verdict: &Verdict| {
        (
            (100.0 * verdict.stall().unwrap_or(0.0)) as i64,
            verdict.gpu_idle.map(|idle| (1e4 * idle) as i64),
        )
    };
    jobs.map(|job| &job.verdict).max_by_key(|verdict| badness(verdict)).cloned()
}
