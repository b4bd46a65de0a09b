//! `stallscope compare`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    output,
    progress::progress_bar,
    stretch::{self, Stretch},
    tape::study_alone,
};
use crate::{
    analysis::comparison::{ComparedRun, Comparison},
    cli::{CompareArguments, ReportFormat},
    model::Selectors,
    view::{comparison, html, json},
};

pub fn run(arguments: CompareArguments) -> Result<ExitCode> {
    let CompareArguments { baseline, others, presentation, excerpt } = &arguments;
    let stretches: Vec<Stretch> = [baseline]
        .into_iter()
        .chain(others)
        .map(|path| stretch::find_one(path, excerpt))
        .collect::<Result<_>>()?;
    let selectors = Selectors { one_suffices: true, ..excerpt.selection.selectors() };
    let progress = progress_bar(&stretches);
    let measure = |stretch: &Stretch| {
        let studied = study_alone(stretch, &selectors, &progress, |_, _| Ok(()))?;
        Ok(ComparedRun::new(
            stretch.name(),
            &studied.analysis,
            presentation.gpu_cost.as_ref(),
            studied.gap.or(studied.shortfall).or(stretch.note.clone()),
        ))
    };
    let found = Comparison::new(stretches.iter().map(measure).collect::<Result<_>>()?);
    progress.finish_and_clear();
    output::write(presentation.output.as_deref(), |output| match presentation.format() {
        ReportFormat::Text => comparison::write_text(output, &found),
        ReportFormat::Json => json::write_pretty(output, &found),
        ReportFormat::Html => html::write_comparison(output, &found),
    })?;
    Ok(ExitCode::SUCCESS)
}
