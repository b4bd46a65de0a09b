//! What a comparison needs of one run.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Estimate, estimate::MOST_BLOCKS};
use crate::{
    analysis::{
        Analysis, Judgement, Percentiles, PhaseKind, Subject,
        cost::{Cost, Price},
        profile::Profile,
        stalls::{self, Slice},
        summary::Verdict,
        timeline::Column,
    },
    model::{Op, SECOND_NS},
};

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
}

impl Measure {
    pub const ALL: [Self; 6] = [
        Self::GpuBusy,
        Self::Stall,
        Self::ReadBytesPerS,
        Self::ReadsPerS,
        Self::ReadP50Us,
        Self::ReadP99Us,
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
    estimates: [Option<Estimate>; 6],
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
    pub fn new(
        name: String,
        analysis: &Analysis,
        price: Option<&Price>,
        gap: Option<String>,
    ) -> Self {
        let (summary, profile) = (analysis.summary(), Profile::of(analysis));
        let row = summary.jobs.iter().find(|job| Some(&job.id) == summary.verdict.job.as_ref());
        let phases = || {
            row.into_iter()
                .flat_map(|row| &row.phases)
                .filter(|phase| phase.kind != PhaseKind::Startup)
        };
        let span_s = phases()
            .next()
            .zip(phases().next_back())
            .map_or(0.0..f64::MAX, |(first, last)| first.offset_s..last.offset_s + last.duration_s);

        let timeline = &analysis.timeline;
        let column_at = |seconds: f64| {
            ((seconds * 1e9 / timeline.column_ns as f64).round() as usize)
                .min(timeline.columns.len())
        };
        let (first, columns) = (
            column_at(span_s.start),
            &timeline.columns[column_at(span_s.start)..column_at(span_s.end)],
        );
        let width = columns
            .len()
            .div_ceil(MOST_BLOCKS)
            .max(SECOND_NS.div_ceil(timeline.column_ns) as usize);
        let job = analysis.traced_jobs().find(|job| Some(&job.id) == summary.verdict.job.as_ref());
        let course = job.map(|job| analysis.course(job));
        let block = |(index, columns): (usize, &[Column])| {
            let at_ns = |index: usize| (first + index * width) as u64 * timeline.column_ns;
            let slices =
                course.as_ref().map(|course| course.slices(at_ns(index)..at_ns(index + 1)));
            let sum = Column::sum(columns);
            // A short remainder would only add noise.
            (2 * sum.length_ns >= width as u64 * timeline.column_ns)
                .then(|| measures(&sum, slices.and_then(|slices| judge(&slices))))
        };
        let blocks: Vec<_> = columns.chunks(width).enumerate().filter_map(block).collect();

        let (whole, verdict) = (Column::sum(columns), &summary.verdict);
        let mut values = measures(&whole, None);
        values[Measure::GpuBusy as usize] = verdict.gpu_idle.map(|idle| 1.0 - idle);
        values[Measure::Stall as usize] = verdict.judged_stall();
        let estimates = Measure::ALL.map(|measure| {
            let value = values[measure as usize]?;
            let error = match measure {
                Measure::GpuBusy => UTILIZATION_ERROR,
                Measure::Stall => STALL_ERROR,
                Measure::ReadP50Us | Measure::ReadP99Us => PERCENTILE_ERROR * value,
                Measure::ReadBytesPerS | Measure::ReadsPerS => 0.0,
            };
            Some(
                Estimate::of(
                    value,
                    &Vec::from_iter(blocks.iter().filter_map(|block| block[measure as usize])),
                )
                .blurred(error),
            )
        });

        let own_bytes =
            analysis.stats(Subject::Selected, Op::Read).bytes + summary.total.write.bytes;
        let others_bytes: u64 =
            summary.neighbours.iter().map(|row| row.io.read.bytes + row.io.write.bytes).sum();
        let readers = summary
            .processes
            .iter()
            .filter(|row| !row.gpus.is_empty() || 10 * row.io.read.bytes > own_bytes);
        let reads = profile.as_ref().and_then(|profile| profile.read.as_ref());
        let traits = Traits {
            gpu_models: summary
                .gpus
                .iter()
                .filter(|gpu| !gpu.pids.is_empty())
                .filter_map(|gpu| gpu.name.clone())
                .collect(),
            programs: readers.map(|row| row.comm.clone()).collect(),
            kernel: analysis.header.kernel.clone(),
            jobs: summary.jobs.len(),
            read_bytes: reads.map(|reads| reads.mean_bytes()),
            is_direct: reads.and(profile.as_ref()).map(|profile| profile.is_direct),
            has_phases: phases().any(|phase| phase.kind == PhaseKind::Cold),
            neighbours: others_bytes as f64 / (own_bytes + others_bytes).max(1) as f64,
            has_losses: summary.quality.lost_requests
                + summary.quality.lost_waits
                + summary.quality.lost_switches
                != 0,
            gap,
        };
        Self {
            name,
            host: analysis.header.host.clone(),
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

fn judge(slices: &[&Slice]) -> Option<Judgement> {
    stalls::overall(&stalls::phases(slices)).1
}

/// By `Measure`.
fn measures(sum: &Column, judgement: Option<Judgement>) -> [Option<f64>; 6] {
    let per_second =
        |amount: u64| (sum.length_ns != 0).then(|| amount as f64 * 1e9 / sum.length_ns as f64);
    let times = Percentiles::of(&sum.read_latency_ns);
    [
        judgement.map(|found| 1.0 - found.idle),
        judgement.map(|found| found.storage + found.network),
        per_second(sum.read_bytes).filter(|_| sum.read_bytes != 0 || times.is_none()),
        per_second(sum.read_latency_ns.count()),
        times.map(|times| times.p50 as f64 / 1e3),
        times.map(|times| times.p99 as f64 / 1e3),
    ]
}
