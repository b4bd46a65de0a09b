//! A comparison as tables and text.

use std::io::{self, Write};

use super::{
    sections::{Section, Topic},
    table::Table,
    text::write_sections,
    units::{self, list, or_dash, percent},
};
use crate::query::{Comparison, Cost, Difference, Estimate, Measure, Pair, Point, Sweep, Text};

const BAR_WIDTH: f64 = 20.0;

pub fn write_text(output: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let mut tables = Vec::new();
    if let Some(sweep) = &comparison.sweep {
        tables.extend([Table::prose([sweep.conclusion.to_string()]), plot(sweep)]);
    }
    for pair in &comparison.comparisons {
        let warnings = pair.warnings.iter().map(|Text(warning)| format!("Warning: {warning}."));
        let opening =
            Table::prose([pair.conclusion.to_string()]).with_notes(saving(comparison, pair));
        tables.extend([opening.with_notes(warnings), differences(pair)]);
    }
    tables.push(runs(comparison).with_notes([UNCERTAINTY.into()]));
    tables.push(Table::prose(comparison.note.map(|note| format!("Note: {note}."))));
    let section = |table| Section { topic: Topic::Verdict, title: "", tables: vec![table] };
    write_sections(output, tables.into_iter().map(section))
}

pub(super) const UNCERTAINTY: &str = "± is a 95% interval, from the variation within each run; it does not cover what differs from day to day.";

pub(super) fn saving(comparison: &Comparison, pair: &Pair) -> Option<String> {
    let (cost, saved) = comparison.runs[0].cost.as_ref().zip(pair.saved_per_day)?;
    let (price, amount) = (cost.money(cost.gpu_hour), cost.money(saved.value.abs()));
    let spread = saved
        .uncertainty
        .map_or(String::new(), |uncertainty| format!(" (±{})", cost.money(uncertainty)));
    Some(match saved.differs_from(0.0) {
        Some(true) => format!(
            "At {price} a GPU-hour, the work that the baseline does in a day now costs {amount}{spread} {}.",
            if saved.value > 0.0 { "less" } else { "more" }
        ),
        _ => format!("At {price} a GPU-hour, no difference in cost shows{spread}."),
    })
}

fn amount(measure: Measure, value: f64) -> String {
    match measure {
        Measure::GpuBusy | Measure::Stall => format!("{:.1}%", 100.0 * value),
        Measure::ReadBytesPerS => units::rate(value.round() as u64),
        Measure::ReadsPerS => units::count(value),
        Measure::StepsPerS => format!("{value:.2}"),
        Measure::ReadP50Us | Measure::ReadP99Us => units::time_ns((1e3 * value) as u64),
    }
}

fn with_uncertainty(measure: Measure, estimate: Estimate) -> String {
    format!("{} {}", amount(measure, estimate.value), uncertainty(measure, estimate))
}

/// A difference of two shares is in points: from 16.5% to 91.5% is not a rise of 75%.
fn difference(measure: Measure, value: f64) -> String {
    match measure {
        Measure::GpuBusy | Measure::Stall => format!("{:.1} points", 100.0 * value),
        _ => amount(measure, value),
    }
}

fn uncertainty(measure: Measure, estimate: Estimate) -> String {
    estimate.uncertainty.map_or("±?".into(), |value| format!("±{}", difference(measure, value)))
}

pub(super) fn differences(pair: &Pair) -> Table {
    const NAMES: [&str; 7] = [
        "GPU busy",
        "Stall",
        "Read throughput",
        "Reads a second",
        "Read p50",
        "Read p99",
        "Steps a second",
    ];
    let mut table = Table::new("<MEASURE BASELINE OTHER CHANGE <BEYOND-NOISE");
    for &Difference { measure, baseline, other, change, significant } in &pair.differences {
        let [baseline, other] = [baseline, other]
            .map(|estimate| or_dash(estimate, |estimate| with_uncertainty(measure, estimate)));
        let change = or_dash(change, |change| {
            let sign = if change.value < 0.0 { '-' } else { '+' };
            let size = difference(measure, change.value.abs());
            format!("{sign}{size} {}", uncertainty(measure, change))
        });
        let significant = or_dash(significant, |is| if is { "yes" } else { "no" }.into());
        table.add(&[&NAMES[measure as usize], &baseline, &other, &change, &significant]);
    }
    table
}

pub(super) fn runs(comparison: &Comparison) -> Table {
    let cost = if comparison.runs[0].cost.is_some() { " COST-A-DAY" } else { "" };
    let mut table =
        Table::new(&format!("<RUN <HOST <STARTED LENGTH GPUS READERS <CAUSE STALL{cost}"));
    for run in &comparison.runs {
        let (started, length) = (units::utc(&run.started_at), units::seconds(run.duration_s));
        table.add(&[&run.name, &run.host, &started, &length, &run.gpus, &list(run.threads)]);
        table.and([run.verdict.cause.to_string(), percent(run.verdict.data_stall)]);
        table.and(run.cost.as_ref().map(Cost::per_day));
    }
    table
}

fn plot(sweep: &Sweep) -> Table {
    let most = |part: fn(&Point) -> Estimate| {
        sweep.points.iter().map(|point| part(point).value).fold(f64::MIN_POSITIVE, f64::max)
    };
    let (most_bytes, most_us) =
        (most(|point| point.read_bytes_per_s), most(|point| point.read_p99_us));
    let bar = |share: f64| "█".repeat((BAR_WIDTH * share).ceil() as usize);
    let axis = sweep.axis.to_uppercase().replace('_', "-");
    let mut table = Table::new(&format!("{axis} THROUGHPUT < P99 < <"));
    for point in &sweep.points {
        table.add(&[&point.concurrency]).and([
            with_uncertainty(Measure::ReadBytesPerS, point.read_bytes_per_s),
            bar(point.read_bytes_per_s.value / most_bytes),
            with_uncertainty(Measure::ReadP99Us, point.read_p99_us),
            bar(point.read_p99_us.value / most_us),
            if Some(point.concurrency) == sweep.knee { "← knee" } else { "" }.into(),
        ]);
    }
    table
}
