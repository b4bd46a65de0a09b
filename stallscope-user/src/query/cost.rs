//! Stall time as money.

use serde::Serialize;

use super::{figures::rounded, rows::jobs::JobRow};
use crate::diagnose::{Cause, PhaseKind};

/// Of one GPU for an hour.
#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    pub amount: f64,
    /// As it was typed; empty if it was not.
    pub currency: String,
}

#[derive(Serialize)]
pub struct Cost {
    pub gpu_hour: f64,
    pub currency: String,
    /// These are null if no job has a verdict.
    pub stalled_gpu_hours: Option<f64>,
    pub stalled: Option<f64>,
    /// If the jobs went on as they did after their start-up, each for its part of the day.
    pub stalled_per_day: Option<f64>,
    pub stalled_per_day_range: Option<[f64; 2]>,
    /// They have no verdict, and count as nothing.
    pub jobs_left_out: usize,
}

impl Cost {
    pub fn new(jobs: &[JobRow], price: &Price) -> Self {
        let (known, left_out): (Vec<_>, Vec<_>) = jobs
            .iter()
            .partition(|job| job.verdict.cause != Cause::Unknown && job.gpu_count() != 0);
        // Over the jobs, each weighted by its GPUs.
        let total = |part: &dyn Fn(&JobRow) -> Option<f64>| {
            let parts = known.iter().filter_map(|job| Some(part(job)? * job.gpu_count() as f64));
            parts.reduce(|sum, more| sum + more)
        };
        let hours = total(&|job| Some(stalled_s(job)? / 3600.0));
        // Jobs that follow each other share the day.
        let phases = || jobs.iter().flat_map(|job| &job.phases);
        let first_s = phases().map(|phase| phase.offset_s).fold(f64::MAX, f64::min);
        let all_s =
            phases().map(|phase| phase.offset_s + phase.duration_s - first_s).fold(1e-9, f64::max);
        let part = |job: &JobRow| {
            (job.phases.iter().map(|phase| phase.duration_s).sum::<f64>() / all_s).min(1.0)
        };
        let per_day = |gpus: f64| rounded(24.0 * gpus * price.amount);
        let [lowest, highest] =
            [0, 1].map(|end| total(&|job| Some(job.verdict.data_stall_range?[end] * part(job))));
        Self {
            gpu_hour: price.amount,
            currency: price.currency.clone(),
            stalled_gpu_hours: hours.map(|hours| (hours * 1e6).round() / 1e6),
            stalled: hours.map(|hours| rounded(hours * price.amount)),
            stalled_per_day: total(&|job| Some(job.verdict.data_stall? * part(job))).map(per_day),
            jobs_left_out: left_out.len(),
            stalled_per_day_range: lowest.zip(highest).map(|(low, high)| [low, high].map(per_day)),
        }
    }
}

fn stalled_s(job: &JobRow) -> Option<f64> {
    let stall = job.verdict.data_stall?;
    let phases = job.phases.iter().map(|phase| {
        if phase.kind == PhaseKind::Startup { phase.stalled_s() } else { phase.duration_s * stall }
    });
    Some(phases.sum())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scene;

    #[test]
    fn jobs_that_follow_each_other_share_the_day() {
        let mut scene = Scene::new(Default::default());
        for tick in 0..160 {
            let pid = 100 + tick / 40;
            scene.process(pid, 1, "python").exited_ns =
                (tick % 40 == 39).then_some(scene.open.end_ns + 1);
            scene.process(pid + 100, pid, "worker");
            scene.hold(pid, 0, 30_000);
            scene.step(pid, &[pid + 100], 0, 0.95);
            scene.close();
        }
        let jobs = scene.trace.summary().jobs;
        let price = Price { amount: 1.0, currency: String::new() };
        let per_day = Cost::new(&jobs, &price).stalled_per_day.unwrap();
        assert!(jobs.len() == 4 && (per_day - 0.65 * 24.0).abs() < 0.5, "{per_day}");
    }

    #[test]
    fn every_gpu_of_a_stalled_job_is_paid_for() {
        let (summary, price) =
            (Scene::training(4, 2).trace.summary(), Price { amount: 3.0, currency: "$".into() });
        let (cost, stall) = (Cost::new(&summary.jobs, &price), summary.verdict.data_stall.unwrap());
        assert!(stall > 0.15);
        assert!((cost.stalled_per_day.unwrap() - stall * 4.0 * 24.0 * 3.0).abs() < 0.01);
        assert!((cost.stalled.unwrap() - stall * 4.0 * 3.0 * 12.0 / 3600.0).abs() < 1e-4);
        let without_gpus = Cost::new(&Scene::fabric().trace.summary().jobs, &price);
        assert!(without_gpus.sentence().contains("not known"));
    }
}
