//! `stallscope report`.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    cli::readers::{ReportArguments, ReportFormat},
    output,
    reading::{
        cursor::Cursor,
        nodes::{self, Merged},
        select,
        time_range::{TimeRange, progress_bar, redact},
    },
};
use crate::query::{Cost, LEFT_OUT, Summary, Trace};
use crate::render::{Charts, html::report, json, text};

/// Of the page's charts.
const COLUMNS: usize = 4096;
const COLUMNS_AMONG_MANY: usize = 256;
const TRACKS: usize = 32;

struct Findings {
    summary: Summary,
    timeline: Vec<String>,
    charts: Vec<Charts>,
}

pub fn run(arguments: ReportArguments) -> Result<ExitCode> {
    write(&arguments, Vec::new()).map(|()| ExitCode::SUCCESS)
}

/// `left_out` has a note for each node that has no recording.
pub fn write(arguments: &ReportArguments, left_out: Vec<String>) -> Result<()> {
    let mut ranges = select::find(&arguments.files, &arguments.excerpt)?;
    if arguments.sharing.redact {
        redact(&mut ranges);
    }
    let Findings { mut summary, timeline, charts } = match &ranges[..] {
        [range] => of_one_node(range, arguments)?,
        _ => of_many_nodes(&ranges, arguments)?,
    };
    summary.quality.notes.extend(left_out);
    let presentation = &arguments.presentation;
    summary.cost = presentation.gpu_cost.as_ref().map(|price| Cost::new(&summary.jobs, price));
    output::write(presentation.output.as_deref(), |output| match presentation.format() {
        ReportFormat::Text => text::write_report(output, &summary, timeline),
        ReportFormat::Json => json::write_pretty(output, &summary),
        ReportFormat::Html => report::write_report(output, &summary, &charts),
    })
}

fn keep_heatmaps(trace: &mut Trace, arguments: &ReportArguments, columns: usize, tracks: usize) {
    if arguments.presentation.format() == ReportFormat::Html {
        trace.store_mut().keep_heatmaps(columns, tracks);
    }
}

fn of_one_node(range: &TimeRange, arguments: &ReportArguments) -> Result<Findings> {
    let played = {
        let selectors = arguments.excerpt.selection.selectors();
        let (mut cursor, mut trace) =
            Cursor::open_alone(range, &selectors, &progress_bar([range]))?;
        keep_heatmaps(&mut trace, arguments, COLUMNS, TRACKS);
        cursor.play(trace, |_, _, _| Ok(()))?.fitting(range)?
    };
    played.warn(range);
    let trace = played.trace;
    let (timeline, charts) = (text::timeline(&trace), vec![Charts::new(&trace)]);
    Ok(Findings { summary: trace.summary(), timeline, charts })
}

fn of_many_nodes(ranges: &[TimeRange], arguments: &ReportArguments) -> Result<Findings> {
    let Merged { mut summary, kept, left_out } = nodes::merge(
        ranges,
        &arguments.excerpt.selection.selectors(),
        |trace| keep_heatmaps(trace, arguments, COLUMNS_AMONG_MANY, 1),
        |_, played| Charts::new(&played.trace),
    )?;
    // They name the recordings' files.
    let hidden = |note| if arguments.sharing.redact { format!("a node {LEFT_OUT}") } else { note };
    summary.quality.notes.extend(left_out.into_iter().map(hidden));
    Ok(Findings { summary, timeline: Vec::new(), charts: kept })
}
