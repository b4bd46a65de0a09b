//! What a comparison needs of one run.

use std::{collections::BTreeSet, ops::Range};

use serde::Serialize;

use super::estimate::{Estimate, MOST_BLOCKS};
use crate::diagnose::{Judged, PhaseKind};
use crate::model::SECOND_NS;
use crate::query::{
    bytes::{bytes_read, read_bytes_per_s},
    cost::{Cost, Price},
    figures::{Percentiles, per_second, share},
    profile::Profile,
    rows::quality::Quality,
    trace::Trace,
    verdict::Verdict,
};
use crate::store::{Job, Reads, Scope};

/// Half a bucket.
const PERCENTILE_ERROR: f64 = 1.0 / 64.0;
/// The driver gives utilization in whole percent.
const UTILIZATION_ERROR: f64 = 0.005;
/// The verdict's mean error against reruns, rounded up.
const STALL_ERROR: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    GpuBusy,
    Stall,
    ReadBytesPerS,
    ReadsPerS,
    ReadP50Us,
    ReadP99Us,
    StepsPerS,
}

impl Measure {
    pub const ALL: [Self; 7] = [
        Self::GpuBusy,
        Self::Stall,
        Self::ReadBytesPerS,
        Self::ReadsPerS,
        Self::ReadP50Us,
        Self::ReadP99Us,
        Self::StepsPerS,
    ];
}

#[derive(Serialize)]
pub struct ComparedRun {
    pub name: String,
    pub host: String,
    pub started_at: String,
    /// Without the job's start-up.
    pub duration_s: f64,
    pub gpus: usize,
    /// The threads that use storage at once, and the I/Os that each keeps in flight.
    pub threads: Option<u64>,
    pub depth: Option<u64>,
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip)]
    pub(super) traits: Traits,
    #[serde(skip)]
    pub(super) estimates: [Option<Estimate>; 7],
}

/// What should be alike, or absent, for two runs to be comparable.
pub(super) struct Traits {
    pub gpu_models: BTreeSet<String>,
    pub programs: BTreeSet<String>,
    pub kernel: String,
    pub jobs: usize,
    pub read_bytes: Option<u64>,
    pub is_direct: Option<bool>,
    pub has_phases: bool,
    /// Of the bytes on its devices.
    pub neighbours: f64,
    pub has_losses: bool,
    pub gap: Option<String>,
}

impl ComparedRun {
    /// `gap` says what is missing from the recording.
    pub fn new(name: String, trace: &Trace, price: Option<&Price>, gap: Option<String>) -> Self {
        let (store, summary, profile) = (&trace.store, trace.summary(), Profile::of(trace));
        let row = summary.jobs_worst_first().into_iter().next();
        let phases = || {
            row.iter().flat_map(|row| &row.phases).filter(|phase| phase.kind != PhaseKind::Startup)
        };
        let ends = phases().next().zip(phases().next_back());
        let span_s = ends
            .map_or(0.0..f64::MAX, |(first, last)| first.offset_s..last.offset_s + last.duration_s);
        let job = store.traced_jobs().find(|job| Some(&job.id) == summary.verdict.job.as_ref());
        let (whole, blocks) = in_blocks(trace, job, span_s);
        let (scope, verdict) = (store.scope(), &summary.verdict);
        let steps_per_s = summary.steps().map(|steps| steps.per_s);
        let values =
            measures(scope, &whole, [verdict.gpu_busy(), verdict.judged_stall(), steps_per_s]);
        let estimates = Measure::ALL.map(|measure| {
            let value = values[measure as usize]?;
            let error = match measure {
                Measure::GpuBusy => UTILIZATION_ERROR,
                Measure::Stall => STALL_ERROR,
                Measure::ReadP50Us | Measure::ReadP99Us => PERCENTILE_ERROR * value,
                Measure::ReadBytesPerS | Measure::ReadsPerS | Measure::StepsPerS => 0.0,
            };
            let blocks = Vec::from_iter(blocks.iter().filter_map(|block| block[measure as usize]));
            Some(Estimate::of(value, &blocks).blurred(error))
        });

        let own_bytes = bytes_read(scope, &store.reads()).unwrap_or(0) + summary.total.write.bytes;
        let others_bytes: u64 =
            summary.neighbours.iter().map(|row| row.io.read.bytes + row.io.write.bytes).sum();
        let processes = summary.processes.iter();
        let readers =
            processes.filter(|row| !row.gpus.is_empty() || 10 * row.io.read.bytes > own_bytes);
        let reads = profile.as_ref().and_then(|profile| profile.read.as_ref());
        let in_use = summary.gpus.iter().filter(|gpu| !gpu.pids.is_empty());
        let Quality { lost_requests, lost_waits, lost_switches, .. } = summary.quality;
        let traits = Traits {
            gpu_models: in_use.filter_map(|gpu| gpu.name.clone()).collect(),
            programs: readers.map(|row| row.comm.clone()).collect(),
            kernel: store.header().kernel.clone(),
            jobs: summary.jobs.len(),
            read_bytes: reads.map(|reads| reads.mean_bytes()),
            is_direct: reads.and(profile.as_ref()).map(|profile| profile.is_direct),
            has_phases: phases().any(|phase| phase.kind == PhaseKind::Cold),
            neighbours: share(others_bytes, own_bytes + others_bytes),
            has_losses: lost_requests + lost_waits + lost_switches != 0
                || summary.quality.main_sources_off().next().is_some(),
            gap,
        };
        Self {
            name,
            host: store.header().host.clone(),
            duration_s: (whole.length_ns / 1_000_000) as f64 / 1e3,
            gpus: row.map_or(0, |row| row.gpu_count()),
            threads: profile.as_ref().map(|profile| profile.threads),
            depth: profile.as_ref().map(Profile::depth),
            cost: price.map(|price| Cost::new(&summary.jobs, price)),
            traits,
            estimates,
            started_at: summary.started_at,
            verdict: summary.verdict,
        }
    }

    pub fn get(&self, measure: Measure) -> Option<Estimate> {
        self.estimates[measure as usize]
    }
}

/// By `Measure`.
type Measures = [Option<f64>; 7];

/// The reads in `span_s`, and the measures of consecutive blocks of it.
fn in_blocks(trace: &Trace, job: Option<&Job>, span_s: Range<f64>) -> (Reads, Vec<Measures>) {
    let (scope, reads) = (trace.store.scope(), &trace.store.timeline().reads);
    let [first, end] = [span_s.start, span_s.end].map(|seconds| {
        ((seconds * 1e9 / reads.column_ns as f64).round() as usize).min(reads.values.len())
    });
    let width =
        (end - first).div_ceil(MOST_BLOCKS).max(SECOND_NS.div_ceil(reads.column_ns) as usize);
    let at_ns = |column: usize| column as u64 * reads.column_ns;
    let timeline = job.map(|job| trace.timeline(job));
    let block = |start: usize| {
        let sum = reads.sum_within(at_ns(start)..at_ns(end.min(start + width)));
        let span = at_ns(start)..at_ns(start + width);
        let found =
            timeline.as_ref().and_then(|own| Judged::new(&own.slices(span.clone())).judgement);
        let steps = job.and_then(|job| trace.tracker.steps(job, span, found));
        let (busy, stall) = found.map(|found| (1.0 - found.idle, found.data)).unzip();
        // A short remainder would only add noise.
        (2 * sum.length_ns >= at_ns(width))
            .then(|| measures(scope, &sum, [busy, stall, steps.map(|steps| steps.per_s())]))
    };
    // The columns lack what a process read before it was known to be selected, and the totals do not.
    let whole = if end - first == reads.values.len() {
        trace.store.reads()
    } else {
        reads.sum_within(at_ns(first)..at_ns(end))
    };
    (whole, (first..end).step_by(width).filter_map(block).collect())
}

fn measures(
    scope: &Scope,
    reads: &Reads,
    [gpu_busy, stall, steps_per_s]: [Option<f64>; 3],
) -> Measures {
    let times = Percentiles::of(&reads.latency_ns);
    [
        gpu_busy,
        stall,
        read_bytes_per_s(scope, reads),
        (reads.length_ns != 0).then(|| per_second(reads.latency_ns.count(), reads.length_ns)),
        times.map(|times| times.p50 as f64 / 1e3),
        times.map(|times| times.p99 as f64 / 1e3),
        steps_per_s,
    ]
}
