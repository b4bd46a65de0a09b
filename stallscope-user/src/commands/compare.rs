//! `stallscope compare`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    cli::readers::{CompareArguments, ReportFormat},
    output,
    reading::{
        cursor::play_alone,
        select,
        time_range::{TimeRange, progress_bar, redact},
    },
};
use crate::model::Selectors;
use crate::query::{ComparedRun, Comparison, REDACTED};
use crate::render::{comparison, json, write_comparison};

pub fn run(arguments: CompareArguments) -> Result<ExitCode> {
    let CompareArguments { baseline, others, presentation, sharing, excerpt } = &arguments;
    let paths = [baseline].into_iter().chain(others);
    let mut ranges =
        paths.map(|path| select::find_one(path, excerpt)).collect::<Result<Vec<_>>>()?;
    if sharing.redact {
        redact(&mut ranges);
    }
    let selectors = Selectors { one_suffices: true, ..excerpt.selection.selectors() };
    let progress = progress_bar(&ranges);
    let measure = |(number, range): (u32, &TimeRange)| {
        let played = play_alone(range, &selectors, &progress, |_, _| Ok(()))?;
        let gap = played.gap.or(played.shortfall).or(range.note.clone());
        let name = if sharing.redact { format!("run-{number}") } else { range.name() };
        Ok(ComparedRun::new(name, &played.trace, presentation.gpu_cost.as_ref(), gap))
    };
    let mut found = Comparison::new((1..).zip(&ranges).map(measure).collect::<Result<_>>()?);
    found.note = sharing.redact.then_some(REDACTED);
    progress.finish_and_clear();
    output::write(presentation.output.as_deref(), |output| match presentation.format() {
        ReportFormat::Text => comparison::write_text(output, &found),
        ReportFormat::Json => json::write_pretty(output, &found),
        ReportFormat::Html => write_comparison(output, &found),
    })?;
    Ok(ExitCode::SUCCESS)
}
