//! Runs that differ in how many read at once, and the point past which more does not help.

use serde::Serialize;

use super::{ComparedRun, Estimate, Measure};
use crate::units::{self, percent};

/// The knee is the first point that has this share of the best throughput.
const ENOUGH: f64 = 0.9;

#[derive(Serialize)]
pub struct Sweep {
    /// `threads`, or `in_flight` where the depth of their queues is what differs.
    pub axis: &'static str,
    /// By rising concurrency.
    pub points: Vec<Point>,
    /// Null while throughput still rises at the last point.
    pub knee: Option<u64>,
    pub conclusion: String,
}

#[derive(Serialize)]
pub struct Point {
    pub run: String,
    pub concurrency: u64,
    pub read_bytes_per_s: Estimate,
    pub read_p99_us: Estimate,
}

impl Sweep {
    /// None with fewer than three levels of concurrency.
    pub fn of(runs: &[ComparedRun]) -> Option<Self> {
        let has_queues = runs.iter().any(|run| run.depth > Some(1));
        let point = |run: &ComparedRun| {
            Some(Point {
                run: run.name.clone(),
                concurrency: run.threads? * run.depth?,
                read_bytes_per_s: run.get(Measure::ReadBytesPerS)?,
                read_p99_us: run.get(Measure::ReadP99Us)?,
            })
        };
        let mut points: Vec<Point> = runs.iter().filter_map(point).collect();
        points.sort_by_key(|point| point.concurrency);
        // Concurrency is measured, so one setting gives numbers that differ a little.
        let mut levels = Vec::from_iter(points.iter().map(|point| point.concurrency));
        levels.dedup_by(|next, kept| 4 * *next < 5 * *kept);
        if levels.len() < 3 {
            return None;
        }
        let throughput = |point: &Point| point.read_bytes_per_s.value;
        let best = points.iter().map(throughput).fold(0.0, f64::max);
        let (knee, last) =
            (points.iter().find(|point| throughput(point) >= ENOUGH * best)?, points.last()?);
        let noun = |count: u64| {
            if has_queues {
                format!("{} in flight", units::plural(count, "I/O"))
            } else {
                units::plural(count, "reading thread")
            }
        };
        let [p99, last_p99] =
            [knee, last].map(|point| units::time_us(point.read_p99_us.value as u64));
        let (rate, is_found) =
            (units::rate(throughput(knee) as u64), knee.concurrency < last.concurrency);
        let conclusion = if knee.concurrency == levels[0] {
            format!(
                "More does not help: the knee is at or below {}, with {rate} and a p99 of {p99}. With {} the p99 is {last_p99}.",
                noun(knee.concurrency),
                last.concurrency
            )
        } else if is_found {
            let is_fed = runs.iter().any(|run| {
                run.name == knee.run && run.verdict.cause == crate::analysis::Cause::Compute
            });
            format!(
                "The knee is at {}: {rate}, {} of the best, with a p99 of {p99}. With {} the p99 is {last_p99}.{}",
                noun(knee.concurrency),
                percent(Some(throughput(knee) / best)),
                last.concurrency,
                if is_fed { " From there the GPU is the limit, not storage." } else { "" }
            )
        } else {
            format!(
                "No knee yet: throughput still rises at {}, to {rate} with a p99 of {p99}. Try more.",
                noun(last.concurrency)
            )
        };
        let knee = is_found.then_some(knee.concurrency);
        Some(Self {
            axis: if has_queues { "in_flight" } else { "threads" },
            points,
            knee,
            conclusion,
        })
    }
}
