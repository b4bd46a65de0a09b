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

/// Of the mean rank's time. They add up to 1.
#[derive(Clone, Copy, Serialize)]
pub struct StepShares {
    pub input: f64,
    pub checkpoint: f64,
    /// None without the CUDA probes, where `host` has the copies.
    pub copy: Option<f64>,
    pub collective: f64,
    /// None without NVML, where `host` has all of the trainer's work.
    pub gpu: Option<f64>,
    pub host: f64,
}

impl StepShares {
    pub fn new(found: Judgement, has_gpu: bool) -> Self {
        let checkpoint = (found.writes + found.uploads).min(found.idle - found.other);
        // While one rank waits for its input, the others wait for that rank.
        let collective = found.for_ranks.max(found.mean_spun);
        let own = ((found.idle - collective) / (found.idle - found.for_ranks).max(1e-9)).min(1.0);
        let [input, checkpoint, copy] =
            [found.idle - found.other - checkpoint, checkpoint, found.copy]
                .map(|share| rounded(own * share));
        let (collective, gpu) = (rounded(collective), has_gpu.then(|| rounded(1.0 - found.idle)));
        let rest = 1.0 - input - checkpoint - copy - collective - gpu.unwrap_or(0.0);
        let copy = (found.sees_cuda > 0.0 && has_gpu).then_some(copy);
        Self { input, checkpoint, copy, collective, gpu, host: rounded(rest.max(0.0)) }
    }
}

impl StepsRow {
    pub fn new(steps: &Steps, found: Option<Judgement>, has_gpu: bool) -> Option<Self> {
        let lengths = &steps.lengths_ns;
        Some(Self {
            count: lengths.count(),
            per_s: rounded(steps.per_s()),
            step_us: Percentiles::in_microseconds_of(lengths)?,
            shares: found.map(|found| StepShares::new(found, has_gpu)),
        })
    }
}
