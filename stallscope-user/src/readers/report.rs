//! `stallscope report`.

use std::{num::NonZero, process::ExitCode, sync::Mutex, thread};

use anyhow::{Result, bail};

use super::{
    output,
    progress::progress_bar,
    stretch::{self, Stretch},
    tape::{Tape, emptiness, study_alone},
};
use crate::{
    analysis::{
        Aliases, Summary,
        cluster::{self, Node},
        cost::Cost,
        lanes::Lanes,
    },
    cli::{ReportArguments, ReportFormat},
    model::SECOND_NS,
    view::{
        html::{self, Charts},
        json, message, text,
    },
};

/// Of the page's charts.
const COLUMNS: u64 = 4096;
const COLUMNS_AMONG_MANY: u64 = 256;
const LANES: usize = 32;
/// Each holds a whole analysis.
const MOST_THREADS: usize = 8;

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

/// What is kept of each of many.
struct Digest {
    node: Node,
    charts: Option<Charts>,
    traced: String,
    mismatch: Option<String>,
}

fn of_many_nodes(stretches: &[Stretch], arguments: &ReportArguments) -> Result<Findings> {
    let origin_unix_ns = stretches
        .iter()
        .map(|one| one.run.start_unix_ns().max(one.from_unix_ns))
        .min()
        .unwrap_or(0);
    let step_ns = stretches.iter().map(|one| one.run.header.interval_ns).fold(SECOND_NS, u64::max);
    let (selectors, progress) = (arguments.excerpt.selection.selectors(), progress_bar(stretches));
    let aliases = Mutex::new(Aliases::default());
    let digest = |stretch: &Stretch| -> Result<Option<Digest>> {
        let Some((mut tape, analysis)) =
            Tape::open(stretch, &selectors, Some(origin_unix_ns), &progress)?
        else {
            return Ok(None);
        };
        let mut lanes = lanes(stretch, arguments, COLUMNS_AMONG_MANY, 1);
        let studied = tape.study(analysis, |_, analysis, interval| {
            lanes.iter_mut().for_each(|lanes| lanes.absorb(analysis, interval));
            Ok(())
        })?;
        progress.suspend(|| studied.warn(stretch));
        let mut analysis = studied.analysis;
        let mismatch = analysis
            .mismatch()
            .map(|mismatch| format!("{} has {mismatch}", stretch.run.header.host));
        if arguments.redact {
            analysis.redact(&mut aliases.lock().expect("redacting does not panic"));
        }
        Ok(Some(Digest {
            node: Node::new(&analysis, step_ns),
            charts: lanes.map(|lanes| Charts::new(&analysis, &lanes)),
            traced: analysis.header.selection.description,
            mismatch,
        }))
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let outcomes: Vec<Vec<Result<Option<Digest>>>> = thread::scope(|scope| {
        let digest = &digest;
        let shares = stretches.chunks(stretches.len().div_ceil(threads));
        let started = Vec::from_iter(
            shares.map(|share| scope.spawn(move || share.iter().map(digest).collect())),
        );
        started.into_iter().map(|thread| thread.join().expect("reading does not panic")).collect()
    });
    progress.finish_and_clear();

    let (mut digests, mut notes) = (Vec::new(), Vec::new());
    for (stretch, outcome) in stretches.iter().zip(outcomes.into_iter().flatten()) {
        let host = &stretch.run.header.host;
        match outcome {
            Ok(Some(digest)) => digests.push(digest),
            Ok(None) => notes.push(format!("{host} is left out, since {}", emptiness(stretch)?)),
            // The others are still worth a report, whose verdict is then partial.
            Err(error) => notes.push(format!("{host} is left out, since {error:#}")),
        }
    }
    // A target, or a node of another job, need not fit the selectors.
    let Some(fitting) = digests.iter().find(|digest| digest.mismatch.is_none()) else {
        let reasons = digests.iter().filter_map(|digest| digest.mismatch.as_ref()).chain(&notes);
        bail!("no node has anything to report. {}", reasons.take(1).cloned().collect::<String>());
    };
    let is_alike = digests.iter().all(|digest| digest.traced == fitting.traced);
    let traced = if is_alike { fitting.traced.clone() } else { "the selected processes".into() };
    let (nodes, charts): (Vec<_>, Vec<_>) =
        digests.into_iter().map(|digest| (digest.node, digest.charts)).unzip();
    let mut summary = cluster::merge(nodes, origin_unix_ns);
    notes.iter().for_each(|note| message(note));
    // They name the recordings' files.
    summary.quality.notes.extend(
        notes
            .iter()
            .map(|note| if arguments.redact { "a node is left out".into() } else { note.clone() }),
    );
    Ok(Findings {
        summary,
        traced,
        timeline: Vec::new(),
        charts: charts.into_iter().flatten().collect(),
    })
}
