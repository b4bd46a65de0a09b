//! `stallscope check`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::{Result, bail};

use super::{
    cli::{readers::CheckArguments, values::PlainFormat},
    output,
    reading::{
        cursor::{Played, play_alone},
        nodes,
        progress::progress_bar,
        select,
        time_range::TimeRange,
    },
};
use crate::{
    model::Selectors,
    query::{Limit, Measurements, Outcome, Quantity},
    render::{json, limits},
};

const EXCEEDED: u8 = 3;

pub fn run(arguments: CheckArguments) -> Result<ExitCode> {
    let absolute = [
        (
            Quantity::ReadP99Us,
            "--max-p99",
            arguments.max_p99.map(|time| time.as_nanos() as f64 / 1e3),
        ),
        (Quantity::Stall, "--max-stall", arguments.max_stall),
    ];
    let mut all: Vec<Limit> = absolute
        .into_iter()
        .filter_map(|(quantity, option, bound)| {
            Some(Limit { quantity, bound: bound?, option, baseline: None })
        })
        .collect();
    if let Some(path) = &arguments.baseline {
        let limits = measure(slice::from_ref(path), &arguments)?.as_baseline(arguments.tolerance);
        if limits.is_empty() {
            bail!("{} has neither reads nor a verdict to hold a run against", path.display());
        }
        all.extend(limits);
    }
    let report = measure(&arguments.files, &arguments)?.check(&all);
    output::write(None, |output| match arguments.format {
        PlainFormat::Text => report
            .limits
            .iter()
            .try_for_each(|checked| writeln!(output, "{}", limits::line(checked))),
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
    let merged = nodes::merge(
        &ranges,
        &selectors,
        |_| (),
        |range, played| {
            let (host, trace) = (&range.run.header.host, &played.trace);
            let own = trace
                .store()
                .mismatch()
                .is_none()
                .then(|| (host.clone(), Measurements::new(trace, None)));
            (own, gap(range, played).map(|gap| format!("on {host} {gap}")))
        },
    )?;
    let (nodes, gaps): (Vec<_>, Vec<_>) = merged.kept.into_iter().unzip();
    let gap = gaps.into_iter().flatten().chain(merged.left_out).next();
    Ok(Measurements::of_nodes(&Vec::from_iter(nodes.into_iter().flatten()), &merged.summary, gap))
}
