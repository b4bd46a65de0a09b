//! A comparison as tables and text.

use std::io::{self, Write};

use super::{
    sections::{Section, Topic},
    table::Table,
    text::write_sections,
    units::{self, list, or_dash, percent},
};
use crate::query::{Comparison, Difference, Estimate, Measure, Pair, Point, Sweep, Text};

const BAR_WIDTH: f64 = 20.0;

pub fn write_text(output: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let section = |title, tables| Section { topic: Topic::Verdict, title, tables };
    let mut sections = Vec::new();
    if let Some(sweep) = &comparison.sweep {
        sections.push(section("", vec![Table::prose([sweep.conclusion.to_string()])]));
        sections.push(section("", vec![plot(sweep)]));
    }
    for pair in &comparison.comparisons {
        let warnings = pair.warnings.iter().map(|Text(warning)| format!("Warning: {warning}."));
        sections.push(section(
            "",
            vec![Table::prose(
                [pair.conclusion.to_string()]
                    .into_iter()
                    .chain(saving(comparison, pair))
                    .chain(warnings),
            )],
        ));
        sections.push(section("", vec![differences(pair)]));
    }
    sections.push(section("", vec![runs(comparison).with_notes([UNCERTAINTY.into()])]));
    write_sections(output, sections)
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
        Measure::ReadP50Us | Measure::ReadP99Us => units::time_ns((1e3 * value) as u64),
    }
}

fn with_uncertainty(measure: Measure, estimate: Estimate) -> String {
    let uncertainty =
        estimate.uncertainty.map_or("?".into(), |uncertainty| amount(measure, uncertainty));
    format!("{} ±{uncertainty}", amount(measure, estimate.value.abs()))
}

pub(super) fn differences(pair: &Pair) -> Table {
    const NAMES: [&str; 6] =
        ["GPU busy", "Stall", "Read throughput", "Reads a second", "Read p50", "Read p99"];
    let mut table = Table::new("<MEASURE BASELINE OTHER CHANGE <BEYOND-NOISE");
    for &Difference { measure, baseline, other, change, significant } in &pair.differences {
        let [baseline, other] = [baseline, other]
            .map(|estimate| or_dash(estimate, |estimate| with_uncertainty(measure, estimate)));
        let change = or_dash(change, |change| {
            format!(
                "{}{}",
                if change.value < 0.0 { '-' } else { '+' },
                with_uncertainty(measure, change)
            )
        });
        table.add([
            NAMES[measure as usize].into(),
            baseline,
            other,
            change,
            or_dash(significant, |is| if is { "yes" } else { "no" }.into()),
        ]);
    }
    table
}

pub(super) fn runs(comparison: &Comparison) -> Table {
    let has_cost = comparison.runs[0].cost.is_some();
    let mut table = Table::new(&format!(
        "<RUN <HOST <STARTED LENGTH GPUS READERS <CAUSE STALL{}",
        if has_cost { " COST-A-DAY" } else { "" }
    ));
    for run in &comparison.runs {
        let cells = [
            run.name.clone(),
            run.host.clone(),
            units::utc(&run.started_at),
            format!("{:.1}s", run.duration_s),
            run.gpus.to_string(),
            list(run.threads),
            run.verdict.cause.to_string(),
            percent(run.verdict.stall()),
        ];
        table.add(
            cells.into_iter().chain(
                run.cost
                    .as_ref()
                    .map(|cost| or_dash(cost.stalled_per_day, |amount| cost.money(amount))),
            ),
        );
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
    let mut table = Table::new(&format!(
        "{} THROUGHPUT < P99 < <",
        sweep.axis.to_uppercase().replace('_', "-")
    ));
    for point in &sweep.points {
        table.add([
            point.concurrency.to_string(),
            with_uncertainty(Measure::ReadBytesPerS, point.read_bytes_per_s),
            bar(point.read_bytes_per_s.value / most_bytes),
            with_uncertainty(Measure::ReadP99Us, point.read_p99_us),
            bar(point.read_p99_us.value / most_us),
            if Some(point.concurrency) == sweep.knee { "← knee" } else { "" }.into(),
        ]);
    }
    table
}
