//! `stallscope check`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::{Result, bail};

use super::{
    cli::{readers::CheckArguments, values::PlainFormat},
    output,
    reading::{
        cursor::{Played, play_alone},
        nodes, select,
        time_range::{TimeRange, progress_bar},
    },
};
use crate::model::Selectors;
use crate::query::{Limit, Measurements, Outcome, Quantity};
use crate::render::{json, limits};

const EXCEEDED: u8 = 3;

pub fn run(arguments: CheckArguments) -> Result<ExitCode> {
    let max_p99_us = arguments.max_p99.map(|time| time.as_nanos() as f64 / 1e3);
    let limit = |quantity, option, bound| Limit { quantity, bound, option, baseline: None };
    let mut all = Vec::from_iter(max_p99_us.map(|us| limit(Quantity::ReadP99Us, "--max-p99", us)));
    all.extend(arguments.max_stall.map(|share| limit(Quantity::Stall, "--max-stall", share)));
    if let Some(path) = &arguments.baseline {
        let limits = measure(slice::from_ref(path), &arguments)?.as_baseline(arguments.tolerance);
        if limits.is_empty() {
            bail!("{} has neither reads nor a verdict to hold a run against", path.display());
        }
        all.extend(limits);
    }
    let report = measure(&arguments.files, &arguments)?.check(&all);
    output::write(None, |output| match arguments.format {
        PlainFormat::Text => {
            report.limits.iter().map(limits::line).try_for_each(|line| writeln!(output, "{line}"))
        }
        PlainFormat::Json => json::write_pretty(output, &report),
    })?;
    Ok(match report.outcome {
        Outcome::Passed => ExitCode::SUCCESS,
        Outcome::Exceeded => ExitCode::from(EXCEEDED),
        Outcome::Unanswered => ExitCode::FAILURE,
    })
}

fn measure(sources: &[PathBuf], arguments: &CheckArguments) -> Result<Measurements> {
    let CheckArguments { excerpt, baseline, .. } = arguments;
    let selectors = Selectors { one_suffices: baseline.is_some(), ..excerpt.selection.selectors() };
    let gap = |range: &TimeRange, played: &Played| {
        let restart = range.note.clone().filter(|_| excerpt.from.is_some());
        played.gap.clone().or(played.shortfall.clone()).or(restart)
    };
    let ranges = select::find(sources, excerpt)?;
    if let [range] = &ranges[..] {
        let played = play_alone(range, &selectors, &progress_bar([range]), |_, _| Ok(()))?;
        played.warn(range);
        return Ok(Measurements::new(&played.trace, gap(range, &played)));
    }
    let keep = |range: &TimeRange, played: &Played| {
        let (host, trace) = (&range.run.header.host, &played.trace);
        let fits = trace.store().mismatch().is_none();
        let own = fits.then(|| (host.clone(), Measurements::new(trace, None)));
        (own, gap(range, played).map(|gap| format!("on {host} {gap}")))
    };
    let merged = nodes::merge(&ranges, &selectors, |_| (), keep)?;
    let (nodes, gaps): (Vec<_>, Vec<_>) = merged.kept.into_iter().unzip();
    let gap = gaps.into_iter().flatten().chain(merged.left_out).next();
    Ok(Measurements::of_nodes(&Vec::from_iter(nodes.into_iter().flatten()), &merged.summary, gap))
}
