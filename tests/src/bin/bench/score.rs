//! Scores each verdict against its truth, and all of them against the targets.

use serde_json::Value;
use stallscope_tests::Report;

use crate::{Spread, truth::Truth};

const MEAN_ERROR: f64 = 0.03;
const LARGEST_ERROR: f64 = 0.08;
const IN_RANGE: f64 = 0.95;
const MEDIAN_WIDTH: f64 = 0.12;
const UNKNOWN: f64 = 0.05;
const NEVER_CLEARED_OVER: f64 = 0.15;
const NEVER_BLAMED_UNDER: f64 = 0.03;
const STEPS_ERROR: f64 = 0.03;
/// Two measurements of a steady job differ by about this, so a range of no width can hold the truth.
const TRUTH_NOISE: f64 = 0.005;

struct Score {
    /// Of `data_stall`.
    error: Option<f64>,
    width: Option<f64>,
    /// As a share of the true rate.
    steps_error: Option<f64>,
    is_unknown: bool,
    is_in_range: bool,
    is_wrongly_cleared: bool,
    is_wrongly_blamed: bool,
    has_wrong_cause: bool,
}

/// A field that is missing counts as null, so that an older binary can be scored too.
struct Claims<'a> {
    stall: Option<f64>,
    range: Option<(f64, f64)>,
    cause: &'a str,
    steps_per_s: Option<f64>,
    advises_not_storage: bool,
}

impl<'a> Claims<'a> {
    fn of(Report(summary): &'a Report) -> Self {
        let (verdict, job) = (&summary["verdict"], &summary["jobs"][0]);
        let range = &verdict["data_stall_range"];
        let advice = job["advice"].as_array().map_or(&[] as &[Value], Vec::as_slice);
        Self {
            stall: verdict["data_stall"].as_f64(),
            range: range[0].as_f64().zip(range[1].as_f64()),
            cause: verdict["cause"].as_str().unwrap_or("unknown"),
            steps_per_s: job["steps"]["per_s"].as_f64(),
            advises_not_storage: advice.iter().any(|advice| advice["id"] == "not_storage"),
        }
    }

    fn clears_storage(&self) -> bool {
        self.advises_not_storage
            || self.cause == "compute"
            || self.range.is_some_and(|(_, high)| high < 0.05)
    }

    fn blames_storage(&self) -> bool {
        ["storage", "network"].contains(&self.cause) || self.stall >= Some(0.1)
    }

    fn score(&self, truth: &Truth) -> Score {
        let stall = truth.data_stall;
        let holds = |(low, high)| (low - TRUTH_NOISE..=high + TRUTH_NOISE).contains(&stall);
        Score {
            error: self.stall.map(|claimed| claimed - stall),
            width: self.range.map(|(low, high)| high - low),
            steps_error: self.steps_per_s.map(|rate| rate / truth.steps_per_s - 1.0),
            is_unknown: self.stall.is_none() || self.cause == "unknown",
            is_in_range: self.range.is_some_and(holds),
            is_wrongly_cleared: stall > NEVER_CLEARED_OVER && self.clears_storage(),
            is_wrongly_blamed: stall < NEVER_BLAMED_UNDER && self.blames_storage(),
            has_wrong_cause: self.cause != "unknown" && !truth.causes.contains(&self.cause),
        }
    }
}

fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("-".into(), show)
}

pub struct Scores {
    cases: Vec<Score>,
    broken: usize,
}

impl Scores {
    pub fn start() -> Self {
        println!(
            "{:<30}{:>6}{:>7}{:>11}{:>7}{:>11}{:>9}{:>8}{:>8}  {:<9}true cause",
            "case",
            "idle",
            "truth",
            "predicted",
            "error",
            "range",
            "steps/s",
            "error",
            "stolen",
            "cause"
        );
        Self { cases: Vec::new(), broken: 0 }
    }

    pub fn add(&mut self, name: &str, report: &Report, truth: &Truth, stolen: f64) {
        let claims = Claims::of(report);
        let score = claims.score(truth);
        let faults = [
            (score.has_wrong_cause, "  WRONG"),
            (claims.range.is_some() && !score.is_in_range, "  OUT OF RANGE"),
            (score.is_wrongly_cleared, "  CLEARED"),
            (score.is_wrongly_blamed, "  BLAMED"),
        ];
        println!(
            "{name:<30}{:>6.2}{:>7.2}{:>11}{:>7}{:>11}{:>9.1}{:>8}{stolen:>8.2}  {:<9}{}{}",
            truth.idle,
            truth.data_stall,
            or_dash(claims.stall, |stall| format!("{stall:.2}")),
            or_dash(score.error, |error| format!("{error:+.2}")),
            or_dash(claims.range, |(low, high)| format!("{low:.2}-{high:.2}")),
            truth.steps_per_s,
            or_dash(score.steps_error, |error| format!("{:+.1}%", 100.0 * error)),
            claims.cause,
            truth.causes.join(" or "),
            faults.iter().filter(|fault| fault.0).map(|fault| fault.1).collect::<String>(),
        );
        self.cases.push(score);
    }

    pub fn add_broken(&mut self, name: &str) {
        println!("{name:<30}DID NOT RUN");
        self.broken += 1;
    }

    /// Prints the table of targets, and says whether all were met.
    pub fn judge(&self) -> bool {
        if self.cases.is_empty() {
            return self.broken == 0;
        }
        let sizes = |field: fn(&Score) -> Option<f64>| -> Vec<f64> {
            self.cases.iter().filter_map(field).map(f64::abs).collect()
        };
        let count = |test: fn(&Score) -> bool| self.cases.iter().filter(|case| test(case)).count();
        let share = |test| Some(count(test) as f64 / self.cases.len() as f64);
        let largest = |values: &[f64]| values.iter().copied().reduce(f64::max);
        let (errors, widths, steps_errors) =
            (sizes(|case| case.error), sizes(|case| case.width), sizes(|case| case.steps_error));
        let mean = (!errors.is_empty()).then(|| errors.iter().sum::<f64>() / errors.len() as f64);
        let median_width = (!widths.is_empty()).then(|| Spread::of(widths.into_iter()).median);

        println!(
            "\n{:<52}{:>7}{:>9}",
            format!("Over {} jobs", self.cases.len()),
            "found",
            "target"
        );
        let met = [
            at_most("Mean error of data_stall, in points", mean, MEAN_ERROR),
            at_most("Largest error, in points", largest(&errors), LARGEST_ERROR),
            at_least("Truth in the stated range, % of jobs", share(|c| c.is_in_range), IN_RANGE),
            at_most("Median width of the range, in points", median_width, MEDIAN_WIDTH),
            at_most("Unknown, % of jobs", share(|case| case.is_unknown), UNKNOWN),
            never("Storage cleared, with a truth over 15%", count(|c| c.is_wrongly_cleared)),
            never("Storage blamed, with a truth under 3%", count(|c| c.is_wrongly_blamed)),
            at_most("Largest error of steps a second, %", largest(&steps_errors), STEPS_ERROR),
            never("Wrong causes", count(|case| case.has_wrong_cause)),
            never("Jobs that did not run", self.broken),
        ];
        println!("Steps were found in {} of the jobs.", steps_errors.len());
        !met.contains(&false)
    }
}

fn row(what: &str, found: String, target: String, is_met: bool) -> bool {
    println!("{what:<52}{found:>7}{target:>9}{}", if is_met { "" } else { "  MISSED" });
    is_met
}

fn percent(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}

fn at_most(what: &str, found: Option<f64>, target: f64) -> bool {
    let is_met = found.is_some_and(|found| found <= target);
    row(what, or_dash(found, percent), format!("<= {}", percent(target)), is_met)
}

fn at_least(what: &str, found: Option<f64>, target: f64) -> bool {
    row(what, or_dash(found, percent), format!(">= {}", percent(target)), found >= Some(target))
}

fn never(what: &str, count: usize) -> bool {
    row(what, count.to_string(), "0".into(), count == 0)
}
