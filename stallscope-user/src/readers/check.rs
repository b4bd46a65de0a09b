//! `stallscope check`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::{Result, anyhow};

use super::{
    nodes, output,
    progress::progress_bar,
    stretch::{self, Stretch},
    tape::{Studied, study_alone},
};
use crate::{
    analysis::limits::{Checked, Limit, Measurements, Outcome, Quantity},
    cli::{CheckArguments, PlainFormat},
    model::Selectors,
    view::{json, limits},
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
        all.extend(
            measure(slice::from_ref(path), &arguments)?
                .as_baseline(arguments.tolerance)
                .map_err(|problem| anyhow!("{} {problem}", path.display()))?,
        );
    }
    let measured = measure(&arguments.files, &arguments)?;
    let checks: Vec<Checked> = all.iter().map(|limit| measured.hold_against(limit)).collect();
    let has = |outcome| checks.iter().any(|checked| checked.outcome == outcome);
    let outcome = [Outcome::Exceeded, Outcome::Unanswered]
        .into_iter()
        .find(|outcome| has(*outcome))
        .unwrap_or(Outcome::Passed);
    output::write(None, |output| match arguments.format {
        PlainFormat::Text => {
            checks.iter().try_for_each(|checked| writeln!(output, "{}", limits::line(checked)))
        }
        PlainFormat::Json => json::write_pretty(
            output,
            &serde_json::json!({"schema": 1, "outcome": outcome, "limits": checks}),
        ),
    })?;
    Ok(match outcome {
        Outcome::Passed => ExitCode::SUCCESS,
        Outcome::Exceeded => ExitCode::from(EXCEEDED),
        Outcome::Unanswered => ExitCode::FAILURE,
    })
}

fn measure(sources: &[PathBuf], arguments: &CheckArguments) -> Result<Measurements> {
    let CheckArguments { excerpt, baseline, .. } = arguments;
    let selectors = Selectors { one_suffices: baseline.is_some(), ..excerpt.selection.selectors() };
    let gap = |stretch: &Stretch, studied: &Studied| {
        let restart = stretch.note.clone().filter(|_| excerpt.from.is_some());
        studied.gap.clone().or(studied.shortfall.clone()).or(restart)
    };
    let stretches = stretch::find(sources, excerpt)?;
    if let [stretch] = &stretches[..] {
        let studied = study_alone(stretch, &selectors, &progress_bar([stretch]), |_, _| Ok(()))?;
        studied.warn(stretch);
        return Ok(Measurements::new(&studied.analysis, gap(stretch, &studied)));
    }
    let merged = nodes::merge(
        &stretches,
        &selectors,
        |_| None,
        |stretch, studied, _| {
            let (host, analysis) = (&stretch.run.header.host, &studied.analysis);
            let own = analysis
                .mismatch()
                .is_none()
                .then(|| (host.clone(), Measurements::new(analysis, None)));
            (own, gap(stretch, studied).map(|gap| format!("on {host} {gap}")))
        },
    )?;
    let (nodes, gaps): (Vec<_>, Vec<_>) = merged.kept.into_iter().unzip();
    let gap = gaps.into_iter().flatten().chain(merged.left_out).next();
    Ok(Measurements::of_nodes(&Vec::from_iter(nodes.into_iter().flatten()), &merged.summary, gap))
}
