//! The verdict on one job, for one time range.

use std::cmp::Reverse;

use serde::{Serialize, Serializer};

use super::{
    codes,
    figures::rounded,
    rows::{time::Breakdown, waits::WaitKind},
    text::Text,
};
use crate::diagnose::{Cause, Conclusion, Doubt, Judgement, Slice};
use crate::model::{Access, OwnerId, WaitTarget};
use crate::store::{Job, Store, Subject, Totals};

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
    pub storage_stall: Option<f64>,
    pub storage_stall_range: Option<[f64; 2]>,
    pub network_stall: Option<f64>,
    pub network_stall_range: Option<[f64; 2]>,
    pub cpu_stall: Option<f64>,
    pub trainer_stall: Option<f64>,
    /// The GPU that idled most.
    pub gpu: Option<u32>,
    /// Its node, in a report on several.
    pub host: Option<String>,
    /// Its rank, if that holds the others up.
    pub straggler_pid: Option<u32>,
    pub straggler_rank: Option<u32>,
    pub waits_on: Option<WaitsOn>,
    /// Only for the cause `other`, and where NVML tells.
    pub throttle_reasons: Option<Vec<&'static str>>,
    /// The share of the time that the rank's own threads wait on storage beside a busy GPU.
    pub wait_beside_busy_gpu: Option<f64>,
    pub may_starve_in_turn: bool,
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
    storage_stall: Option<f64>,
    storage_stall_range: Option<[f64; 2]>,
    network_stall: Option<f64>,
    network_stall_range: Option<[f64; 2]>,
    cpu_stall: Option<f64>,
    trainer_stall: Option<f64>,
    gpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    straggler_pid: Option<u32>,
    straggler_rank: Option<u32>,
    waits_on: Option<WaitsOn>,
    throttle_reasons: Option<Vec<&'static str>>,
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        VerdictJson::serialize(self, serializer)
    }
}

#[derive(Clone)]
pub enum Observation {
    Loader(Breakdown),
    Trainer(Breakdown),
    /// The share of the CPU time that it may have.
    CpuUse(f64),
    GpuThrottles(Option<Vec<&'static str>>),
}

#[derive(Clone, Serialize)]
pub struct WaitsOn {
    #[serde(skip)]
    pub target: WaitTarget,
    /// `device`, `mount` or `peer`.
    pub kind: &'static str,
    pub name: String,
    pub access: WaitKind,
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
        let verdict = Self {
            job: Some(job.id.clone()),
            job_name: store.catalog().job_name(&job.id).to_owned(),
            doubt: found.doubt,
            evidence: threads.into_iter().chain([cpu_use]).flatten().map(Text).collect(),
            partial: found.is_partial,
            shared_gpu: found.shares_gpu,
            // Another job's kernels would pass for this one's.
            gpu_idle: judgement.filter(|_| !found.shares_gpu).map(|found| rounded(found.idle)),
            gpu: found.gpu,
            straggler_pid: found.straggler.and_then(OwnerId::pid),
            straggler_rank: found.straggler.and_then(|rank| store.catalog().rank(rank)),
            waits_on: found.waits_on.map(|wait| WaitsOn::new(store, job, wait)),
            throttle_reasons: throttles.map(|bits| codes::throttle_reasons(*bits)),
            wait_beside_busy_gpu: found.reads_beside_busy_gpu.then_some(inner_wait),
            loader_waits_for_cpu: working.queued > working.running,
            ..Self::default()
        };
        verdict.with_savings(found.cause, found.savings)
    }

    pub(super) fn with_savings(mut self, cause: Cause, savings: Option<Judgement>) -> Self {
        let share = |part: fn(&Judgement) -> f64| savings.as_ref().map(part).map(rounded);
        let range =
            |part: fn(&Judgement) -> f64| savings.map(|all| all.range(part(&all)).map(rounded));
        self.evidence.retain(|Text(line)| !matches!(line, Observation::GpuThrottles(_)));
        if cause == Cause::Other {
            self.evidence.push(Text(Observation::GpuThrottles(self.throttle_reasons.clone())));
        }
        Self {
            cause,
            storage_stall: share(|all| all.storage),
            storage_stall_range: range(|all| all.storage),
            network_stall: share(|all| all.network),
            network_stall_range: range(|all| all.network),
            cpu_stall: share(|all| all.cpu),
            trainer_stall: share(|all| all.other),
            may_starve_in_turn: savings.is_some_and(|all| all.may_starve_in_turn()),
            ..self
        }
    }

    pub fn stall(&self) -> Option<f64> {
        Some(stall(self.storage_stall?, self.network_stall?))
    }

    /// Only the larger of the stall's two parts has the model's margin.
    pub fn stall_range(&self) -> Option<[f64; 2]> {
        let (smaller, range) = if self.network_stall > self.storage_stall {
            (self.storage_stall?, self.network_stall_range?)
        } else {
            (self.network_stall?, self.storage_stall_range?)
        };
        Some(range.map(|end| smaller + end))
    }

    /// None where the cause is not known.
    pub fn judged_stall(&self) -> Option<f64> {
        self.stall().filter(|_| self.cause != Cause::Unknown)
    }

    pub fn gpu_busy(&self) -> Option<f64> {
        self.gpu_idle.map(|idle| 1.0 - idle)
    }

    /// Whether a small `stall` can be relied on.
    pub fn is_conclusive(&self) -> bool {
        self.cause != Cause::Unknown && !(self.partial || self.may_starve_in_turn)
    }

    /// Whether faster storage would buy nothing. None if storage cannot be ruled out.
    pub fn clears_storage(&self) -> Option<bool> {
        (self.is_conclusive() && self.wait_beside_busy_gpu.is_none())
            .then(|| self.stall() < Some(NEGLIGIBLE))
    }
}

/// What storage and the network cost together. It adds the two as they are shown.
pub fn stall(storage: f64, network: f64) -> f64 {
    rounded(rounded(storage) + rounded(network))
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
        let stall = verdict(item).stall().filter(|stall| *stall >= LEAST_RANKED_STALL);
        Reverse([stall, verdict(item).gpu_idle].map(|share| Some((1e4 * share?).round() as i64)))
    });
    items
}

impl WaitsOn {
    fn new(store: &Store, job: &Job, (target, access): (WaitTarget, Access)) -> Self {
        let (catalog, scope) = (store.catalog(), store.scope());
        // A wait on a raw device names none, but the block probes do.
        let busiest_device = || {
            let cells = scope.keyed_cells(&store.totals().counts, Subject::Selected);
            let own = cells.filter(|(cell, ..)| scope.attribution.is_in(cell.owner, job));
            let (cell, ..) = own.max_by_key(|(_, stats, _)| stats.latency_ns.sum)?;
            Some(catalog.device_name(cell.top).to_owned())
        };
        let (kind, name) = match target {
            WaitTarget::Disk(0) => ("device", busiest_device()),
            WaitTarget::Peer(_) => ("peer", None),
            _ => ("mount", None),
        };
        let name = name.unwrap_or_else(|| catalog.target_name(target));
        Self { target, kind, name, access: access.into() }
    }
}
