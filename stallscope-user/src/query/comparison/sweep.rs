//! Runs that differ in how many read at once, and the point past which more does not help.

use serde::Serialize;

use super::{
    estimate::Estimate,
    run::{ComparedRun, Measure},
};
use crate::{diagnose::Cause, query::text::as_text};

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
    #[serde(serialize_with = "as_text")]
    pub conclusion: Knee,
}

/// The first point that comes near the best throughput, beside the last point.
pub struct Knee {
    pub point: Point,
    pub last: Point,
    pub has_queues: bool,
    pub is_first: bool,
    pub share_of_best: f64,
    /// From there on the GPU is the limit.
    pub is_fed: bool,
}

#[derive(Clone, Serialize)]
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
        let is_fed =
            runs.iter().any(|run| run.name == knee.run && run.verdict.cause == Cause::Compute);
        let conclusion = Knee {
            point: knee.clone(),
            last: last.clone(),
            has_queues,
            is_first: knee.concurrency == levels[0],
            share_of_best: throughput(knee) / best,
            is_fed,
        };
        let knee = Some(knee.concurrency).filter(|knee| *knee < last.concurrency);
        let axis = if has_queues { "in_flight" } else { "threads" };
        Some(Self { axis, points, knee, conclusion })
    }
}
