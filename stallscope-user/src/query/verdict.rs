//! The verdict on one job, for one time range.

use std::cmp::Reverse;

use serde::{Serialize, Serializer};

use super::{
    codes,
    figures::rounded,
    rows::{chain::ChainRow, code::CodeRow, time::Breakdown, waits::WaitsOn},
    text::Text,
};
use crate::diagnose::{Cause, Conclusion, Doubt, Judgement, Slice, TrainerLimit};
use crate::model::OwnerId;
use crate::store::{Job, Store, Totals};

/// A smaller stall is within the model's error, so it does not rank one job below another.
const LEAST_RANKED_STALL: f64 = 0.01;
/// Two runs of one job differ by about this much for no reason that lasts.
pub const NEGLIGIBLE: f64 = 0.03;

#[derive(Clone, Default)]
pub struct Verdict {
    /// None if no traced process uses a GPU.
    pub job: Option<String>,
    pub job_name: String,
    pub cause: Cause,
    pub doubt: Option<Doubt>,
    pub evidence: Vec<Text<Observation>>,
    pub partial: bool,
    pub shared_gpu: bool,
    pub gpu_idle: Option<f64>,
    /// What the job would save if storage and the network were both instant.
    pub data_stall: Option<f64>,
    pub data_stall_range: Option<[f64; 2]>,
    pub unexplained: Option<f64>,
    pub storage_stall: Option<f64>,
    pub storage_stall_range: Option<[f64; 2]>,
    pub network_stall: Option<f64>,
    pub network_stall_range: Option<[f64; 2]>,
    pub cpu_stall: Option<f64>,
    pub trainer_stall: Option<f64>,
    /// What most of that goes to, if the CUDA probes tell.
    pub trainer_limit: Option<TrainerLimit>,
    /// The share of the time that the GPU idles for copies. None without those probes.
    pub copy_stall: Option<f64>,
    pub launches_per_s: f64,
    pub copied_bytes_per_s: u64,
    /// The GPU that idled most.
    pub gpu: Option<u32>,
    /// Its node, in a report on several.
    pub host: Option<String>,
    /// Its rank, if that holds the others up.
    pub straggler_pid: Option<u32>,
    pub straggler_rank: Option<u32>,
    pub waits_on: Option<WaitsOn>,
    pub chain: Option<ChainRow>,
    /// The job has no GPU, so these processes were taken for its trainers, by their PID and name.
    pub trainers_without_gpu: Vec<(u32, String)>,
    /// What data cost it before its GPU first worked.
    pub startup_lost_s: Option<f64>,
    /// Only for the cause `other`, and where NVML tells.
    pub throttle_reasons: Option<Vec<&'static str>>,
    /// The share of the time that the rank's own threads wait on storage beside a busy GPU.
    pub wait_beside_busy_gpu: Option<f64>,
    pub may_starve_in_turn: bool,
    /// No GPU shows as much idle time as the job has.
    pub are_late_in_turn: bool,
    pub may_be_draining: bool,
    /// So much is unexplained or lost that a small stall proves nothing.
    pub is_in_doubt: bool,
    /// Its ranks wait for each other's work.
    pub waits_for_ranks: bool,
    pub loader_waits_for_cpu: bool,
}

#[derive(Serialize)]
#[serde(remote = "Verdict")]
struct VerdictJson {
    job: Option<String>,
    cause: Cause,
    #[serde(getter = "Verdict::to_string")]
    sentence: String,
    evidence: Vec<Text<Observation>>,
    partial: bool,
    shared_gpu: bool,
    gpu_idle: Option<f64>,
    data_stall: Option<f64>,
    data_stall_range: Option<[f64; 2]>,
    unexplained: Option<f64>,
    storage_stall: Option<f64>,
    storage_stall_range: Option<[f64; 2]>,
    network_stall: Option<f64>,
    network_stall_range: Option<[f64; 2]>,
    cpu_stall: Option<f64>,
    trainer_stall: Option<f64>,
    trainer_limit: Option<TrainerLimit>,
    gpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    straggler_pid: Option<u32>,
    straggler_rank: Option<u32>,
    waits_on: Option<WaitsOn>,
    chain: Option<ChainRow>,
    startup_lost_s: Option<f64>,
    throttle_reasons: Option<Vec<&'static str>>,
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        VerdictJson::serialize(self, serializer)
    }
}

#[derive(Clone)]
pub enum Observation {
    Chain(ChainRow),
    Code(CodeRow),
    /// The processes that were taken for trainers.
    Trainers(Vec<(u32, String)>),
    Loader(Breakdown),
    Trainer(Breakdown),
    /// The share of the CPU time that it may have.
    CpuUse(f64),
    /// With whether the CUDA calls were measured.
    GpuThrottles(Option<Vec<&'static str>>, bool),
}

impl Verdict {
    pub(super) fn new(
        store: &Store,
        totals: &Totals,
        job: &Job,
        slice: &Slice,
        judgement: Option<Judgement>,
    ) -> Self {
        let (found, time) = (Conclusion::new(store, job, slice, judgement), &slice.time);
        let cpu_use = Some(cpu_use(slice)).filter(|share| *share >= 0.8).map(Observation::CpuUse);
        let threads = [
            Breakdown::of_loader(time).map(Observation::Loader),
            Breakdown::of_trainer(time).map(Observation::Trainer),
        ];
        let throttles = found.gpu.and_then(|gpu| totals.counts.gpu_throttles.get(&gpu));
        let throttles = throttles.filter(|_| found.cause == Cause::Other);
        let inner_wait = (time.inner_wait / slice.length).min(1.0);
        let working = if time.reader_time > 0.0 { time.readers } else { time.trainer };
        let chain = found.chain.zip(found.savings);
        let chain =
            chain.map(|(chain, savings)| ChainRow::new(store, job, &chain, slice, &savings));
        let named = |rank: &OwnerId| Some((rank.pid()?, store.catalog().name(*rank).to_owned()));
        let trainers =
            Vec::from_iter(job.ranks.iter().filter(|_| job.gpus.is_empty()).filter_map(named));
        let chosen = (!trainers.is_empty()).then(|| Observation::Trainers(trainers.clone()));
        let lines = [chain.clone().map(Observation::Chain)].into_iter().chain(threads);
        let verdict = Self {
            chain,
            trainers_without_gpu: trainers,
            job: Some(job.id.clone()),
            job_name: store.catalog().job_name(&job.id).to_owned(),
            doubt: found.doubt,
            evidence: lines.chain([cpu_use, chosen]).flatten().map(Text).collect(),
            partial: found.is_partial,
            shared_gpu: found.shares_gpu,
            // Another job's kernels would pass for this one's.
            gpu_idle: judgement
                .filter(|_| !(found.shares_gpu || job.gpus.is_empty()))
                .map(|found| rounded(found.idle)),
            gpu: found.gpu,
            straggler_pid: found.straggler.and_then(OwnerId::pid),
            straggler_rank: found.straggler.and_then(|rank| store.catalog().rank(rank)),
            waits_on: found.waits_on.map(|wait| WaitsOn::new(store, job, wait)),
            throttle_reasons: throttles.map(|bits| codes::throttle_reasons(*bits)),
            wait_beside_busy_gpu: found.reads_beside_busy_gpu.then_some(inner_wait),
            launches_per_s: time.cuda.launches_per_s(),
            copied_bytes_per_s: time.cuda.copied_bytes_per_s() as u64,
            loader_waits_for_cpu: working.queued > working.running,
            ..Self::default()
        };
        verdict.with_savings(found.cause, found.savings)
    }

    pub(super) fn with_savings(mut self, cause: Cause, savings: Option<Judgement>) -> Self {
        let share = |part: fn(&Judgement) -> f64| savings.as_ref().map(part).map(rounded);
        let range =
            |part: fn(&Judgement) -> f64| savings.map(|all| all.range(part(&all)).map(rounded));
        self.evidence.retain(|Text(line)| !matches!(line, Observation::GpuThrottles(..)));
        let copy_stall =
            share(|all| all.copy).filter(|_| savings.is_some_and(|all| all.sees_cuda > 0.0));
        if cause == Cause::Other && self.trainers_without_gpu.is_empty() {
            let reasons = self.throttle_reasons.clone();
            self.evidence.push(Text(Observation::GpuThrottles(reasons, copy_stall.is_some())));
        }
        Self {
            cause,
            data_stall: share(|all| all.data),
            data_stall_range: range(|all| all.data),
            unexplained: share(|all| all.unexplained),
            may_be_draining: savings.is_some_and(|all| all.may_be_draining()),
            is_in_doubt: savings.is_some_and(|all| all.is_in_doubt()),
            waits_for_ranks: savings.is_some_and(|all| all.for_ranks > all.other / 2.0),
            storage_stall: share(|all| all.storage),
            storage_stall_range: range(|all| all.storage),
            network_stall: share(|all| all.network),
            network_stall_range: range(|all| all.network),
            cpu_stall: share(|all| all.cpu),
            trainer_stall: share(|all| all.other),
            trainer_limit: savings.and_then(|all| all.trainer_limit()),
            copy_stall,
            are_late_in_turn: self.straggler_pid.is_none()
                && savings.is_some_and(|all| all.is_mostly_spinning()),
            may_starve_in_turn: savings.is_some_and(|all| all.may_starve_in_turn()),
            ..self
        }
    }

    /// None where the cause is not known.
    pub fn judged_stall(&self) -> Option<f64> {
        self.data_stall.filter(|_| self.cause != Cause::Unknown)
    }

    pub fn gpu_busy(&self) -> Option<f64> {
        self.gpu_idle.map(|idle| 1.0 - idle)
    }

    /// Whether a small `data_stall` can be relied on.
    pub fn is_conclusive(&self) -> bool {
        self.cause != Cause::Unknown
            && !(self.partial
                || self.may_starve_in_turn
                || self.may_be_draining
                || self.is_in_doubt)
    }

    /// Whether faster storage would buy nothing. None if storage cannot be ruled out.
    pub fn clears_storage(&self) -> Option<bool> {
        (self.is_conclusive() && self.wait_beside_busy_gpu.is_none())
            .then(|| self.data_stall < Some(NEGLIGIBLE))
    }
}

/// The share of the CPU time that the job may have which it uses.
pub fn cpu_use(slice: &Slice) -> f64 {
    (slice.time.cpu_floor / slice.length.max(1e-9)).min(1.0)
}

/// Orders jobs or nodes by their stall and, among equal ones, by their GPU's idle time.
pub fn worst_first<T>(
    items: impl IntoIterator<Item = T>,
    verdict: impl Fn(&T) -> &Verdict,
) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|item| {
        let stall = verdict(item).data_stall.filter(|stall| *stall >= LEAST_RANKED_STALL);
        Reverse([stall, verdict(item).gpu_idle].map(|share| Some((1e4 * share?).round() as i64)))
    });
    items
}
