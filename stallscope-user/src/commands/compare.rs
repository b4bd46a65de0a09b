//! `stallscope compare`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    cli::readers::{CompareArguments, ReportFormat},
    output,
    reading::{
        cursor::play_alone,
        select,
        time_range::{TimeRange, progress_bar},
    },
};
use crate::model::Selectors;
use crate::query::{ComparedRun, Comparison};
use crate::render::{comparison, json, write_comparison};

pub fn run(arguments: CompareArguments) -> Result<ExitCode> {
    let CompareArguments { baseline, others, presentation, excerpt } = &arguments;
    let paths = [baseline].into_iter().chain(others);
    let ranges = paths.map(|path| select::find_one(path, excerpt)).collect::<Result<Vec<_>>>()?;
    let selectors = Selectors { one_suffices: true, ..excerpt.selection.selectors() };
    let progress = progress_bar(&ranges);
    let measure = |range: &TimeRange| {
        let played = play_alone(range, &selectors, &progress, |_, _| Ok(()))?;
        let gap = played.gap.or(played.shortfall).or(range.note.clone());
        Ok(ComparedRun::new(range.name(), &played.trace, presentation.gpu_cost.as_ref(), gap))
    };
    let found = Comparison::new(ranges.iter().map(measure).collect::<Result<_>>()?);
    progress.finish_and_clear();
    output::write(presentation.output.as_deref(), |output| match presentation.format() {
        ReportFormat::Text => comparison::write_text(output, &found),
        ReportFormat::Json => json::write_pretty(output, &found),
        ReportFormat::Html => write_comparison(output, &found),
    })?;
    Ok(ExitCode::SUCCESS)
}
