//! What a pair of runs shows, in words, and why it may not.

use serde::Serialize;

use super::{ComparedRun, Estimate, Measure};
use crate::{
    analysis::Cause,
    units::{self, list, percent},
};

/// Two runs of one job differ by about this much for no reason that lasts.
const NEGLIGIBLE: f64 = 0.03;
/// An interval wider than this rules nothing out.
const VAGUE: f64 = 0.1;
const SHORT_S: f64 = 10.0;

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

pub fn conclude(
    baseline: &ComparedRun,
    other: &ComparedRun,
) -> (Finding, Option<Estimate>, String) {
    let ratio = |measure| {
        Some(other.get(measure)?.over(baseline.get(measure).filter(|own| own.value > 0.0)?))
            .filter(|ratio| ratio.value > 0.0)
    };
    let by_gpu = ratio(Measure::GpuBusy).filter(|_| is_timed_by_gpu(baseline, other));
    let (names, sure) = ((&other.name, &baseline.name), by_gpu.is_some());
    let Some(speedup) = by_gpu.or_else(|| ratio(Measure::ReadBytesPerS)) else {
        return (
            Finding::Inconclusive,
            None,
            format!(
                "{} and {} have neither GPU activity nor reads in common to compare.",
                names.0, names.1
            ),
        );
    };
    let (apart, uncertainty) =
        ((speedup.value - 1.0).abs(), speedup.uncertainty.unwrap_or(f64::INFINITY));
    let finding = match speedup.value {
        _ if apart <= uncertainty.max(NEGLIGIBLE) => {
            if uncertainty > VAGUE {
                Finding::Inconclusive
            } else {
                Finding::Same
            }
        }
        1.0.. => Finding::Faster,
        _ => Finding::Slower,
    };
    let verb = if sure { "runs" } else { "reads" };
    let spread =
        speedup.uncertainty.map_or(String::new(), |uncertainty| format!(" (±{uncertainty:.2})"));
    let measured =
        format!("{} {verb} {:.2} times{spread} as fast as {}", names.0, speedup.value, names.1);
    let opening = match finding {
        Finding::Inconclusive => {
            return (
                finding,
                Some(speedup),
                format!(
                    "No conclusion: {measured}, but the runs are too short or uneven to tell. Record for longer."
                ),
            );
        }
        Finding::Same => format!("No difference in speed: {measured}"),
        Finding::Faster | Finding::Slower => measured,
    };
    let reason = if sure {
        reason(finding, baseline, other)
    } else {
        "That is by read throughput: the two have no whole verdict on the same kind and number of GPUs".into()
    };
    (finding, Some(speedup), format!("{opening}. {reason}."))
}

fn reason(finding: Finding, baseline: &ComparedRun, other: &ComparedRun) -> String {
    let change = |measure| Some(other.get(measure)?.value - baseline.get(measure)?.value);
    let [before, after] =
        [baseline, other].map(|run| percent(run.get(Measure::Stall).map(|stall| stall.value)));
    let limit = |run: &ComparedRun| match run.verdict.cause {
        Cause::Compute => "the GPU",
        Cause::Storage => "storage",
        Cause::Cpu => "the CPU",
        Cause::Network => "the network",
        Cause::Other => "the trainer's own code",
        Cause::Mixed => "several things at once",
        Cause::Unknown => "something that was not traced",
    };
    let is_starved =
        |run: &ComparedRun| matches!(run.verdict.cause, Cause::Storage | Cause::Network);
    if finding == Finding::Same {
        let medians = baseline.get(Measure::ReadP50Us).zip(other.get(Measure::ReadP50Us));
        let opening = medians
            .filter(|(before, after)| !(0.8..1.25).contains(&(after.value / before.value)))
            .map_or("The".into(), |(before, after)| {
                format!(
                    "Median read latency went from {} to {}, but the",
                    units::time_us(before.value as u64),
                    units::time_us(after.value as u64)
                )
            });
        return if is_starved(other) {
            format!("{opening} job still waits for {}, {after} of its time", limit(other))
        } else if other.verdict.can_acquit()
            && !other.verdict.reads_beside_busy_gpu
            && other.verdict.stall() < Some(NEGLIGIBLE)
        {
            format!("{opening} job is limited by {}, so faster storage buys nothing", limit(other))
        } else {
            format!(
                "{opening} second run's verdict stands: {}",
                other.verdict.sentence.trim_end_matches('.')
            )
        };
    }
    let is_explained = change(Measure::Stall)
        .zip(change(Measure::GpuBusy))
        .is_some_and(|(stall, busy)| -stall / busy >= 0.5);
    let slower = if finding == Finding::Faster { baseline } else { other };
    let cause = match (is_explained, finding) {
        (true, Finding::Faster) => "Waiting for data was the limit",
        (true, _) => "Waiting for data is why",
        _ if is_starved(slower) => "Waiting for data explains only part of it",
        _ => "Storage is not why",
    };
    format!(
        "{cause}: the stall went from {before} to {after}, and the limit is {} {}",
        if other.verdict.cause == baseline.verdict.cause { "still" } else { "now" },
        limit(other)
    )
}

pub fn warnings(baseline: &ComparedRun, other: &ComparedRun) -> Vec<String> {
    let (one, two) = (&baseline.traits, &other.traits);
    let differ = |what: &str, before: String, after: String| {
        (before != after).then(|| format!("{what} differ: {before} and {after}"))
    };
    let apart =
        |before: f64, after: f64, factor: f64| before.max(after) > factor * before.min(after);
    let mode = |is_direct: bool| if is_direct { "direct" } else { "buffered" }.to_owned();
    // The same job reads the same bytes for each second of GPU work.
    let appetite = |run: &ComparedRun| {
        Some(
            run.get(Measure::ReadBytesPerS)?.value
                / run.get(Measure::GpuBusy).filter(|busy| busy.value > 0.0)?.value,
        )
    };
    let mut warnings: Vec<String> = [
        differ("the numbers of GPUs", baseline.gpus.to_string(), other.gpus.to_string()),
        differ("the GPUs", list(&one.gpu_models), list(&two.gpu_models)).filter(|_| baseline.gpus != 0 && other.gpus != 0),
        differ("the programs", list(&one.programs), list(&two.programs)).filter(|_| one.programs.is_disjoint(&two.programs)),
        differ("the kernels", one.kernel.clone(), two.kernel.clone()),
        one.is_direct.zip(two.is_direct).and_then(|(before, after)| differ("the modes of reading", mode(before), mode(after))),
        one.read_bytes.zip(two.read_bytes).filter(|(before, after)| apart(*before as f64, *after as f64, 1.5))
            .and_then(|(before, after)| differ("the mean reads", units::bytes(before), units::bytes(after))),
        appetite(baseline).zip(appetite(other)).filter(|(before, after)| apart(*before, *after, 1.25)).map(|(before, after)| {
            let [before, after] = [before, after].map(|bytes| units::bytes(bytes as u64));
            format!("a second of GPU work reads {before} in one and {after} in the other, so the work or the page cache differs")
        }),
        apart(baseline.duration_s, other.duration_s, 4.0).then(|| format!("one lasts {:.0} s and the other {:.0} s", baseline.duration_s, other.duration_s)),
    ]
    .into_iter()
    .flatten()
    .collect();
    for run in [baseline, other] {
        let traits = &run.traits;
        let own = [
            traits.gap.clone(),
            (run.duration_s < SHORT_S).then(|| format!("it covers only {:.1} s", run.duration_s)),
            (traits.jobs > 1).then(|| {
                format!(
                    "it has {} jobs, and the GPU figures are of the worst; name one of each run with --job",
                    traits.jobs
                )
            }),
            run.verdict.partial.then(|| "some of its job's ranks are not in it".into()),
            run.verdict.shared_gpu.then(|| "its job shares a GPU".into()),
            traits.has_phases.then(|| {
                "it goes from a cold cache to a warm one; choose one with --from and --to".into()
            }),
            (traits.neighbours > 0.2).then(|| {
                format!(
                    "other processes moved {} of the bytes on its devices",
                    percent(Some(traits.neighbours))
                )
            }),
            traits.has_losses.then(|| "some of its events were lost".into()),
        ];
        warnings
            .extend(own.into_iter().flatten().map(|warning| format!("{}: {warning}", run.name)));
    }
    warnings
}
