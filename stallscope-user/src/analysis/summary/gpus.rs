//! The report's GPUs, jobs and verdicts.

use serde::Serialize;

use crate::{
    analysis::{Analysis, Totals, figures::rounded, jobs::Job},
    model::{GpuSignal, OwnerId},
};

#[derive(Serialize)]
pub struct GpuRow {
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub host: String,
    pub utilization: Option<f64>,
    pub memory_activity: Option<f64>,
    pub sm_activity: Option<f64>,
    pub pcie_rx_bytes_per_s: Option<u64>,
    pub pcie_tx_bytes_per_s: Option<u64>,
    pub pids: Vec<u32>,
    pub shared: bool,
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct JobRow {
    pub id: String,
    pub pids: Vec<u32>,
    pub gpus: Vec<u32>,
    pub untraced_pids: Vec<u32>,
    /// The selectors that cover every rank on this node, if some are left out.
    pub covered_by: Option<String>,
    pub verdict: Verdict,
    pub phases: [(); 0],
}

#[derive(Clone, Default, Serialize)]
pub struct Verdict {
    pub job: Option<String>,
    pub cause: Cause,
    pub partial: bool,
    pub shared_gpu: bool,
    pub gpu_idle: Option<f64>,
    pub storage_stall: Option<f64>,
    pub network_stall: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Unknown,
}

fn pids<'a>(ranks: impl IntoIterator<Item = &'a OwnerId>) -> Vec<u32> {
    ranks.into_iter().filter_map(|rank| rank.pid()).collect()
}

pub fn rows(analysis: &Analysis, totals: &Totals) -> Vec<GpuRow> {
    let ties = &analysis.scope.ties;
    let row = |&index: &u32| {
        let gpu = analysis.catalog.gpus.get(&index)?;
        let share = |signal| totals.gpu_share(index, signal).map(rounded);
        let rate = |signal| totals.gpu_mean(index, signal).map(|rate| rate.round() as u64);
        Some(GpuRow {
            index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            host: analysis.header.host.clone(),
            utilization: share(GpuSignal::Utilization),
            memory_activity: share(GpuSignal::MemoryActivity),
            sm_activity: share(GpuSignal::SmActivity),
            pcie_rx_bytes_per_s: rate(GpuSignal::PcieRx),
            pcie_tx_bytes_per_s: rate(GpuSignal::PcieTx),
            pids: pids(
                ties.ranks.iter().filter(|(_, gpus)| gpus.contains(&index)).map(|(rank, _)| rank),
            ),
            shared: ties.shared_gpus.contains(&index),
            problem: gpu.problem.clone(),
        })
    };
    analysis.scope.gpus.iter().filter_map(row).collect()
}

/// The jobs that a selected process belongs to.
pub fn jobs(analysis: &Analysis, totals: &Totals) -> Vec<JobRow> {
    let Analysis { catalog, scope, .. } = analysis;
    let selected = || catalog.processes().filter(|(id, _)| scope.is_selected(*id));
    let is_traced = |index: usize| {
        selected().any(|(id, _)| scope.ties.of(id).is_some_and(|tie| tie.job == index))
    };
    let jobs = scope.ties.jobs.iter().enumerate().filter(|(index, _)| is_traced(*index));
    jobs.map(|(_, job)| job_row(analysis, totals, job)).collect()
}

fn job_row(analysis: &Analysis, totals: &Totals, job: &Job) -> JobRow {
    let scope = &analysis.scope;
    let untraced_pids = pids(job.ranks.iter().filter(|rank| !scope.is_selected(**rank)));
    let roots = job.root.map_or_else(|| pids(&job.ranks), |root| pids([&root]));
    let selectors: Vec<String> = roots.iter().map(|pid| format!("--pid {pid}")).collect();
    let shared_gpu = !job.gpus.is_disjoint(&scope.ties.shared_gpus);
    // Ranks wait for the slowest at 100% utilization, so the idlest GPU speaks for the job.
    let idle =
        job.gpus.iter().map(|gpu| Some(1.0 - totals.gpu_share(*gpu, GpuSignal::Utilization)?));
    let gpu_idle =
        idle.collect::<Option<Vec<f64>>>().and_then(|idle| idle.into_iter().reduce(f64::max));
    JobRow {
        id: job.id.clone(),
        pids: pids(&job.ranks),
        gpus: job.gpus.iter().copied().collect(),
        covered_by: (!untraced_pids.is_empty()).then(|| selectors.join(" ")),
        verdict: Verdict {
            job: Some(job.id.clone()),
            partial: !untraced_pids.is_empty(),
            shared_gpu,
            // Another job's kernels would pass for this one's.
            gpu_idle: gpu_idle.filter(|_| !shared_gpu).map(rounded),
            ..Verdict::default()
        },
        untraced_pids,
        phases: [],
    }
}

pub fn worst(jobs: &[JobRow]) -> Verdict {
    let idle = |verdict: &Verdict| verdict.gpu_idle.unwrap_or(-1.0);
    let verdicts = jobs.iter().map(|job| &job.verdict);
    verdicts.max_by(|one, other| idle(one).total_cmp(&idle(other))).cloned().unwrap_or_default()
}
