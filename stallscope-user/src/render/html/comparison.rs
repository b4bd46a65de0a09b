//! The page of `compare`.

use std::io::{self, Write};

use askama::Template;

use super::assets::STYLE;
use crate::query::{Comparison, Estimate, Pair, Point, Sweep};
use crate::render::{
    comparison::{UNCERTAINTY, differences, runs, saving},
    table::Table,
    units,
};

/// The plotted area, in the units of the template's `viewBox`.
const LEFT: f64 = 80.0;
const WIDTH: f64 = 380.0;
const BOTTOM: f64 = 220.0;
const HEIGHT: f64 = 200.0;

#[derive(Template)]
#[template(path = "comparison.html")]
struct Page<'a> {
    comparison: &'a Comparison,
    pairs: Vec<(&'a Pair, Option<String>, Table)>,
    plots: Vec<Plot>,
    runs: Table,
}

struct Plot {
    title: &'static str,
    marks: Vec<Dot>,
    /// Each with its height.
    ticks: Vec<(f64, String)>,
}

struct Dot {
    x: f64,
    /// Of the value, and of the ends of its interval.
    y: [f64; 3],
    concurrency: u64,
    value: String,
    is_knee: bool,
}

pub fn write_comparison(output: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let plots = comparison.sweep.iter().flat_map(|sweep| {
        let rate = |value: f64| units::rate(value as u64);
        let time = |us: f64| units::time_ns((1e3 * us) as u64);
        [
            plot(sweep, "Read throughput", 2.0, |point| point.read_bytes_per_s, rate),
            plot(sweep, "Read p99", 10.0, |point| point.read_p99_us, time),
        ]
    });
    let pairs = comparison.comparisons.iter();
    let pairs = pairs.map(|pair| (pair, saving(comparison, pair), differences(pair))).collect();
    let page = Page { comparison, pairs, plots: plots.collect(), runs: runs(comparison) };
    writeln!(output, "{page}")
}

/// Sweeps mostly double at each step, so concurrency is on a log scale. The ticks are round
/// numbers in `base`.
fn plot(
    sweep: &Sweep,
    title: &'static str,
    base: f64,
    part: fn(&Point) -> Estimate,
    format: fn(f64) -> String,
) -> Plot {
    let top = 1.1 * sweep.points.iter().map(|point| part(point).value).fold(1.0, f64::max);
    let y = |value: f64| (BOTTOM - HEIGHT * (value / top).clamp(0.0, 1.0)).round();
    let place = |point: &Point| (point.concurrency as f64).ln();
    let (first, last) = (place(&sweep.points[0]), place(&sweep.points[sweep.points.len() - 1]));
    let mark = |point: &Point| {
        let (Estimate { value, uncertainty }, across) =
            (part(point), (place(point) - first) / (last - first));
        Dot {
            x: (LEFT + WIDTH * (0.05 + 0.9 * across)).round(),
            y: [0.0, -1.0, 1.0].map(|side| y(value + side * uncertainty.unwrap_or(0.0))),
            concurrency: point.concurrency,
            value: format(value),
            is_knee: Some(point.concurrency) == sweep.knee,
        }
    };
    let step = base.powf((top / 3.0).log(base).floor());
    let factors = [5.0, 2.0, 1.0].into_iter().filter(|factor| *factor < base);
    let step = factors.map(|factor| factor * step).find(|step| *step <= top / 3.0).unwrap_or(step);
    let ticks = (1..).map(|index| f64::from(index) * step).take_while(|value| *value <= top);
    let ticks = ticks.map(|value| (y(value), format(value)));
    Plot { title, marks: sweep.points.iter().map(mark).collect(), ticks: ticks.collect() }
}
