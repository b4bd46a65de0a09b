//! The plain-text summary, and the line that is printed each second before it.

use std::io::{self, Write};

use super::{
    fabric,
    heatmap::{self, LatencyAxis, SHADES},
    sections::{self, Section, Topic},
    table::Table,
    units::{self, printable},
    verdict,
    words::headline,
};
use crate::model::Op;
use crate::query::{Progress, Summary, Trace};

const SLOWEST_LISTED: usize = 5;

/// With its labels, the timeline fits 80 columns.
const TIMELINE_COLUMNS: usize = 70;

pub fn write_progress(output: &mut dyn Write, progress: &Progress) -> io::Result<()> {
    let recent = &progress.summary;
    let [read, written] = [progress.read_bytes_per_s, progress.written_bytes_per_s]
        .map(|rate| units::rate(rate.map(|rate| rate as u64)));
    let (time, headline) =
        (units::clock(progress.end_ns), headline::gpu_and_latency(recent, Op::Read));
    write!(output, "{time:>5}  read {read:>9}  write {written:>9}  {headline}")?;
    if let Some(verdict) = verdict::briefly(recent) {
        write!(output, "; {verdict}")?;
    }
    if !(recent.hung.is_empty() && recent.blocked.is_empty()) {
        write!(output, "; {}", printable(&headline::warnings(recent)[0]))?;
    }
    writeln!(output)?;
    recent.events.iter().try_for_each(|event| writeln!(output, " {}", fabric::event(event)))
}

pub fn write_summary(output: &mut dyn Write, trace: &Trace) -> io::Result<()> {
    write_report(output, &trace.summary(), timeline(trace))
}

pub fn write_report(
    output: &mut dyn Write,
    summary: &Summary,

    timeline: Vec<String>,
) -> io::Result<()> {
    let mut opening = vec![
        format!("Traced {}.", headline::subject(summary)),
        headline::gpu_and_latency(summary, Op::Read) + ".",
    ];
    opening
        .extend(headline::warnings(summary).iter().map(|warning| format!("Warning: {warning}.")));
    let section = |title, tables| Section { topic: Topic::Verdict, title, tables };
    let first = [
        section("", vec![Table::prose(verdict::opening(summary))]),
        section("", vec![Table::prose(opening)]),
        section(
            "What to do",
            verdict::by_job(summary, |job| Table::prose(super::advice::lines(job))),
        ),
        section("Read latency over time", vec![Table::prose(timeline)]),
    ];
    write_sections(output, first.into_iter().chain(sections::of(summary, SLOWEST_LISTED)))
}

pub(super) fn write_sections(
    output: &mut dyn Write,
    sections: impl IntoIterator<Item = Section>,
) -> io::Result<()> {
    let text = |Section { title, tables, .. }: Section| {
        let title = Some(title.to_owned()).filter(|title| !title.is_empty());
        Vec::from_iter(title.into_iter().chain(tables.iter().flat_map(Table::lines))).join("\n")
    };
    let texts: Vec<String> =
        sections.into_iter().filter(|section| !section.is_empty()).map(text).collect();
    writeln!(output, "{}", texts.join("\n\n"))
}

pub fn timeline(trace: &Trace) -> Vec<String> {
    let timeline = trace.overview(TIMELINE_COLUMNS);
    let histograms = || timeline.read_latency_ns.iter();
    if histograms().len() < 4 || histograms().all(|histogram| histogram.buckets.is_empty()) {
        return Vec::new();
    }
    let axis = LatencyAxis::covering(histograms());
    let rows = 2 * axis.decades as usize;
    let mut grid = vec![vec![0.0; rows]; histograms().len()];
    histograms().zip(&mut grid).for_each(|(histogram, bands)| axis.spread(histogram, 1.0, bands));
    let most = grid.iter().flatten().copied().fold(0.0, f64::max);

    let mut lines = Vec::new();
    for (label, row) in axis.labels(rows).into_iter().zip((0..rows).rev()) {
        let shade = |bands: &Vec<f64>| {
            heatmap::level(bands[row], most, SHADES.len()).map_or(' ', |level| SHADES[level])
        };
        let edge = if label.is_some() { '┤' } else { '│' };
        let cells = String::from_iter(grid.iter().map(shade));
        let line = format!("{:>7} {edge}{cells}", label.unwrap_or_default());
        lines.push(line.trim_end().to_owned());
    }
    for (gpu, shares) in &timeline.gpus {
        let bar = |share: &Option<f64>| share.map_or('-', |share| heatmap::bar(share, 0, 1));
        let track = String::from_iter(shares.iter().map(bar));
        lines.push(format!("{:>7} │{track}", format!("GPU {gpu}")));
    }
    let time_axis = heatmap::time_axis(0, grid.len(), timeline.column_ns, &[]);
    lines.push(format!("{:>7} └{}", "", time_axis.trim_end()));
    let (shades, most) = (String::from_iter(SHADES), units::count(most));
    lines.push(format!("{:>9}1 {shades} {most} reads a cell", ""));
    lines
}

#[cfg(test)]
mod tests {
    use crate::testing::Scene;

    fn text(scene: &Scene) -> String {
        let mut text = Vec::new();
        super::write_summary(&mut text, &scene.trace).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn summary() {
        insta::assert_snapshot!(text(&Scene::training(1, 2)));
    }

    #[test]
    fn fabric() {
        insta::assert_snapshot!(text(&Scene::fabric()));
    }
}
