//! Two or more runs side by side. docs/recordings.md has the method.

mod conclusion;
mod estimate;
mod run;
mod sweep;

pub use estimate::Estimate;
pub use run::{ComparedRun, Measure};
use serde::Serialize;
pub use sweep::{Point, Sweep};

use self::conclusion::Finding;

#[derive(Serialize)]
pub struct Comparison {
    pub schema: u32,
    /// The baseline first.
    pub runs: Vec<ComparedRun>,
    /// Of each other run against the baseline.
    pub comparisons: Vec<Pair>,
    pub sweep: Option<Sweep>,
}

#[derive(Serialize)]
pub struct Pair {
    pub baseline: String,
    pub other: String,
    pub finding: Finding,
    pub conclusion: String,
    /// The other's speed over the baseline's.
    pub speedup: Option<Estimate>,
    pub differences: Vec<Difference>,
    /// For the work that the baseline does in a day.
    pub saved_per_day: Option<Estimate>,
    /// Why the two may not be comparable.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Difference {
    pub measure: Measure,
    pub baseline: Option<Estimate>,
    pub other: Option<Estimate>,
    pub change: Option<Estimate>,
    /// The change is larger than its uncertainty. Null if that is not known.
    pub significant: Option<bool>,
}

impl Comparison {
    pub fn new(runs: Vec<ComparedRun>) -> Self {
        let comparisons = runs[1..].iter().map(|other| Pair::new(&runs[0], other)).collect();
        Self { schema: 1, sweep: Sweep::of(&runs), comparisons, runs }
    }
}

impl Pair {
    fn new(baseline: &ComparedRun, other: &ComparedRun) -> Self {
        let difference = |measure| {
            let (baseline, other) = (baseline.get(measure), other.get(measure));
            let change = other.zip(baseline).map(|(after, before)| after.minus(before));
            Difference {
                measure,
                baseline,
                other,
                change,
                significant: change.and_then(|change| change.differs_from(0.0)),
            }
        };
        let (finding, speedup, conclusion) = conclusion::conclude(baseline, other);
        // The same work takes the other run 1 / speedup of the time.
        let saved_per_day = baseline
            .cost
            .as_ref()
            .zip(speedup)
            .filter(|_| conclusion::is_timed_by_gpu(baseline, other))
            .map(|(cost, speedup)| {
                let day = 24.0 * cost.gpu_hour * baseline.gpus as f64;
                Estimate::exact(day).minus(Estimate::exact(day).over(speedup))
            });
        Self {
            baseline: baseline.name.clone(),
            other: other.name.clone(),
            finding,
            conclusion,
            speedup,
            differences: Measure::ALL.map(difference).into(),
            saved_per_day,
            warnings: conclusion::warnings(baseline, other),
        }
    }
}

#[cfg(test)]
mod tests;
