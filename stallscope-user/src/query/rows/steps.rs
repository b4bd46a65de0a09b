//! A job's steps, and where the time of one goes.

use serde::Serialize;

use crate::diagnose::{Judgement, Steps};
use crate::query::figures::{Percentiles, rounded};

#[derive(Clone, Serialize)]
pub struct StepsRow {
    pub count: u64,
    pub per_s: f64,
    pub step_us: Percentiles,
    /// None without a verdict.
    pub shares: Option<StepShares>,
}

/// They add up to 1.
#[derive(Clone, Copy, Serialize)]
pub struct StepShares {
    pub input: f64,
    pub checkpoint: f64,
    /// Not measured.
    pub copy: Option<f64>,
    pub collective: f64,
    /// None without NVML, where `host` has all of the trainer's work.
    pub gpu: Option<f64>,
    pub host: f64,
}

impl StepsRow {
    pub fn new(steps: &Steps, found: Option<Judgement>, has_gpu: bool) -> Option<Self> {
        let lengths = &steps.lengths_ns;
        let shares = |found: Judgement| {
            let checkpoint = (found.writes + found.uploads).min(found.idle - found.other);
            let [input, checkpoint, collective] =
                [found.idle - found.other - checkpoint, checkpoint, found.for_ranks].map(rounded);
            let gpu = has_gpu.then(|| rounded(1.0 - found.idle));
            let host =
                rounded((1.0 - input - checkpoint - collective - gpu.unwrap_or(0.0)).max(0.0));
            StepShares { input, checkpoint, copy: None, collective, gpu, host }
        };
        Some(Self {
            count: lengths.count(),
            per_s: rounded(steps.per_s()),
            step_us: Percentiles::in_microseconds_of(lengths)?,
            shares: found.map(shares),
        })
    }
}
