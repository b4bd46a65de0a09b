//! `stallscope check`.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, anyhow};

use super::{output, progress::progress_bar, stretch, tape::study_alone};
use crate::{
    analysis::{
        Selectors,
        limits::{Checked, Limit, Measurements, Outcome, Quantity},
    },
    cli::{CheckArguments, PlainFormat},
    view::{json, limits},
};

const EXCEEDED: u8 = 3;

pub fn run(arguments: CheckArguments) -> Result<ExitCode> {
    let measure = |path: &Path| -> Result<Measurements> {
        let stretch = stretch::find_one(path, &arguments.excerpt)?;
        let studied = study_alone(
            &stretch,
            &Selectors {
                one_suffices: arguments.baseline.is_some(),
                ..arguments.excerpt.selection.selectors()
            },
            &progress_bar([&stretch]),
            |_, _| Ok(()),
        )?;
        studied.warn(&stretch);
        Ok(Measurements::new(
            &studied.analysis,
            studied
                .gap
                .or(studied.shortfall)
                .or(stretch.note.filter(|_| arguments.excerpt.from.is_some())),
        ))
    };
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
            measure(path)?
                .as_baseline(arguments.tolerance)
                .map_err(|problem| anyhow!("{} {problem}", path.display()))?,
        );
    }
    let measured = measure(&arguments.file)?;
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
