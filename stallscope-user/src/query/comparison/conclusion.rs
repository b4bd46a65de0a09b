//! What a pair of runs shows, and why.

use serde::Serialize;

use super::{
    estimate::Estimate,
    run::{ComparedRun, Measure},
};
use crate::diagnose::Cause;
use crate::query::verdict::{NEGLIGIBLE, Verdict};

/// An interval wider than this rules nothing out.
const VAGUE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Faster,
    Slower,
    Same,
    Inconclusive,
}

/// A step's GPU time is fixed, so the busy share goes with the job's speed. Not so on other GPUs,
/// or where one may be spinning for a rank that is not seen.
pub fn is_timed_by_gpu(baseline: &ComparedRun, other: &ComparedRun) -> bool {
    let is_whole = |run: &ComparedRun| {
        !run.verdict.partial && run.get(Measure::GpuBusy).is_some_and(|busy| busy.value > 0.0)
    };
    is_whole(baseline)
        && is_whole(other)
        && (baseline.gpus, &baseline.traits.gpu_models) == (other.gpus, &other.traits.gpu_models)
}

pub struct SpeedChange {
    /// The baseline first, here and in `Reason`.
    pub names: [String; 2],
    pub finding: Finding,
    /// None if the runs have nothing in common to compare.
    pub speedup: Option<Estimate>,
    /// None if the speed is only that of the reads.
    pub reason: Option<Reason>,
}

pub enum Reason {
    /// With the median read latencies, if those did change.
    Same {
        medians_us: Option<[f64; 2]>,
        verdict: Box<Verdict>,
    },
    Changed {
        role: StallRole,
        stalls: [Option<f64>; 2],
        causes: [Cause; 2],
    },
}

/// How much of a change in speed the stall explains.
pub enum StallRole {
    Most,
    Part,
    /// The slower run waits for data, but its stall is not the larger one.
    Unclear,
    None,
}

impl SpeedChange {
    pub fn new(baseline: &ComparedRun, other: &ComparedRun) -> Self {
        let ratio = |measure| {
            let before = baseline.get(measure).filter(|own| own.value > 0.0)?;
            Some(other.get(measure)?.over(before)).filter(|ratio| ratio.value > 0.0)
        };
        let by_gpu = ratio(Measure::GpuBusy).filter(|_| is_timed_by_gpu(baseline, other));
        // Steps that take the GPU a different time are not the same work, as with another batch size.
        let is_same_work = |steps: &Estimate| {
            by_gpu.is_none_or(|gpu| (steps.value / gpu.value - 1.0).abs() < VAGUE)
        };
        let by_steps = ratio(Measure::StepsPerS).filter(|steps| steps.uncertainty.is_some());
        let by_job = by_steps.filter(is_same_work).or(by_gpu);
        let speedup = by_job.or_else(|| ratio(Measure::ReadBytesPerS));
        let finding = speedup.map_or(Finding::Inconclusive, |Estimate { value, uncertainty }| {
            let uncertainty = uncertainty.unwrap_or(f64::INFINITY);
            match ((value - 1.0).abs() <= uncertainty.max(NEGLIGIBLE), value) {
                (true, _) if uncertainty > VAGUE => Finding::Inconclusive,
                (true, _) => Finding::Same,
                (false, 1.0..) => Finding::Faster,
                (false, _) => Finding::Slower,
            }
        });
        let names = [baseline, other].map(|run| run.name.clone());
        Self {
            names,
            finding,
            speedup,
            reason: by_job.map(|speedup| reason(finding, speedup.value, baseline, other)),
        }
    }
}

fn reason(finding: Finding, speedup: f64, baseline: &ComparedRun, other: &ComparedRun) -> Reason {
    let both = |measure| Some([baseline.get(measure)?.value, other.get(measure)?.value]);
    if finding == Finding::Same {
        let medians_us = both(Measure::ReadP50Us)
            .filter(|[before, after]| !(0.8..1.25).contains(&(after / before)));
        return Reason::Same { medians_us, verdict: Box::new(other.verdict.clone()) };
    }
    let change = |measure| both(measure).map(|[before, after]| after - before);
    let slower = if finding == Finding::Faster { baseline } else { other };
    // Without a GPU, the time that is not stalled stands in for its busy time.
    let by_steps = || Some((1.0 - baseline.get(Measure::Stall)?.value) * (speedup - 1.0));
    let goes_with_speed = change(Measure::Stall).is_some_and(|stall| stall * (speedup - 1.0) < 0.0);
    let waits_for_data = matches!(slower.verdict.cause, Cause::Storage | Cause::Network);
    let role = match change(Measure::Stall).zip(change(Measure::GpuBusy).or_else(by_steps)) {
        Some((stall, busy)) if goes_with_speed && -stall / busy >= 0.5 => StallRole::Most,
        _ if waits_for_data && goes_with_speed => StallRole::Part,
        _ if waits_for_data => StallRole::Unclear,
        _ => StallRole::None,
    };
    let verdicts = [&baseline.verdict, &other.verdict];
    let stalls = verdicts.map(Verdict::judged_stall);
    Reason::Changed { role, stalls, causes: verdicts.map(|own| own.cause) }
}
