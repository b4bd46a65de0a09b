//! `stallscope report`.

use std::{process::ExitCode, sync::Mutex};

use anyhow::Result;

use super::{
    nodes::{self, Merged},
    output,
    progress::progress_bar,
    stretch::{self, Stretch},
    tape::study_alone,
};
use crate::{
    analysis::{Aliases, Summary, cost::Cost, lanes::Lanes},
    cli::{ReportArguments, ReportFormat},
    view::{
        html::{self, Charts},
        json, text,
    },
};

/// Of the page's charts.
const COLUMNS: u64 = 4096;
const COLUMNS_AMONG_MANY: u64 = 256;
const LANES: usize = 32;

struct Findings {
    summary: Summary,
    /// Describes the selection.
    traced: String,
    timeline: Vec<String>,
    charts: Vec<Charts>,
}

pub fn run(arguments: ReportArguments) -> Result<ExitCode> {
    let stretches = stretch::find(&arguments.files, &arguments.excerpt)?;
    let Findings { mut summary, traced, timeline, charts } = match &stretches[..] {
        [stretch] => of_one_node(stretch, &arguments)?,
        _ => of_many_nodes(&stretches, &arguments)?,
    };
    let presentation = &arguments.presentation;
    summary.cost = presentation.gpu_cost.as_ref().map(|price| Cost::new(&summary.jobs, price));
    output::write(presentation.output.as_deref(), |output| match presentation.format() {
        ReportFormat::Text => text::write_report(output, &summary, &traced, timeline),
        ReportFormat::Json => json::write_pretty(output, &summary),
        ReportFormat::Html => html::write_report(output, &summary, &traced, &charts),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn lanes(
    stretch: &Stretch,
    arguments: &ReportArguments,
    columns: u64,
    lanes: usize,
) -> Option<Lanes> {
    (arguments.presentation.format() == ReportFormat::Html)
        .then(|| Lanes::new(stretch.run.header.interval_ns, columns, lanes))
}

fn of_one_node(stretch: &Stretch, arguments: &ReportArguments) -> Result<Findings> {
    let mut lanes = lanes(stretch, arguments, COLUMNS, LANES);
    let studied = study_alone(
        stretch,
        &arguments.excerpt.selection.selectors(),
        &progress_bar([stretch]),
        |analysis, interval| {
            lanes.iter_mut().for_each(|lanes| lanes.absorb(analysis, interval));
            Ok(())
        },
    )?;
    studied.warn(stretch);
    let mut analysis = studied.analysis;
    if arguments.redact {
        analysis.redact(&mut Aliases::default());
    }
    Ok(Findings {
        summary: analysis.summary(),
        timeline: text::timeline(&analysis),
        charts: lanes.iter().map(|lanes| Charts::new(&analysis, lanes)).collect(),
        traced: analysis.header.selection.description,
    })
}

fn of_many_nodes(stretches: &[Stretch], arguments: &ReportArguments) -> Result<Findings> {
    let aliases = Mutex::new(Aliases::default());
    let Merged { mut summary, traced, kept, left_out } = nodes::merge(
        stretches,
        &arguments.excerpt.selection.selectors(),
        |stretch| lanes(stretch, arguments, COLUMNS_AMONG_MANY, 1),
        |_, studied, lanes| {
            if arguments.redact {
                studied.analysis.redact(&mut aliases.lock().expect("redacting does not panic"));
            }
            lanes.map(|lanes| Charts::new(&studied.analysis, &lanes))
        },
    )?;
    // They name the recordings' files.
    let hidden = |note| if arguments.redact { "a node is left out".into() } else { note };
    summary.quality.notes.extend(left_out.into_iter().map(hidden));
    Ok(Findings {
        summary,
        traced,
        timeline: Vec::new(),
        charts: kept.into_iter().flatten().collect(),
    })
}
