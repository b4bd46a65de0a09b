//! Each run against the baseline.

use serde::Serialize;

use super::{
    caveats::{Caveat, caveats},
    conclusion::{self, Finding, SpeedChange},
    estimate::Estimate,
    run::{ComparedRun, Measure},
    sweep::Sweep,
};
use crate::query::{
    summary::SCHEMA,
    text::{Text, as_text},
};

#[derive(Serialize)]
pub struct Comparison {
    pub schema: u32,
    /// The baseline first.
    pub runs: Vec<ComparedRun>,
    /// Of each other run against the baseline.
    pub comparisons: Vec<Pair>,
    pub sweep: Option<Sweep>,
    /// What `--redact` keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Pair {
    pub baseline: String,
    pub other: String,
    pub finding: Finding,
    #[serde(serialize_with = "as_text")]
    pub conclusion: SpeedChange,
    /// The other's speed over the baseline's.
    pub speedup: Option<Estimate>,
    pub differences: Vec<Difference>,
    /// For the work that the baseline does in a day.
    pub saved_per_day: Option<Estimate>,
    /// Why the two may not be comparable.
    pub warnings: Vec<Text<Caveat>>,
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
        Self { schema: SCHEMA, sweep: Sweep::of(&runs), comparisons, runs, note: None }
    }
}

impl Pair {
    fn new(baseline: &ComparedRun, other: &ComparedRun) -> Self {
        let difference = |measure| {
            let (baseline, other) = (baseline.get(measure), other.get(measure));
            let change = other.zip(baseline).map(|(after, before)| after.minus(before));
            let significant = change.and_then(|change| change.differs_from(0.0));
            Difference { measure, baseline, other, change, significant }
        };
        let conclusion = SpeedChange::new(baseline, other);
        let SpeedChange { finding, speedup, .. } = conclusion;
        // The same work takes the other run 1 / speedup of the time.
        let cost = baseline.cost.as_ref().filter(|_| conclusion::is_timed_by_gpu(baseline, other));
        let saved_per_day = cost.zip(speedup).map(|(cost, speedup)| {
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
            warnings: caveats(baseline, other).into_iter().map(Text).collect(),
        }
    }
}
