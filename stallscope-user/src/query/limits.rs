//! Holds a recording against limits. What it cannot answer never passes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    bytes::read_bytes_per_s,
    figures::{Percentiles, rounded},
    summary::{SCHEMA, Summary},
    text::Text,
    trace::Trace,
    verdict::Verdict,
};
use crate::model::{Histogram, Op, Source, WaitTarget};
use crate::store::{Store, Subject};

/// The verdict's own error, by which a stall may always differ from its baseline's.
const STALL_MARGIN: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    ReadP99Us,
    Stall,
    ReadBytesPerS,
}

pub struct Limit {
    pub quantity: Quantity,
    /// The least for throughput, and otherwise the most.
    pub bound: f64,
    /// The option that sets it.
    pub option: &'static str,
    pub baseline: Option<f64>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Unanswered,
    Exceeded,
}

#[derive(Serialize)]
pub struct Checked {
    pub option: &'static str,
    pub quantity: Quantity,
    pub outcome: Outcome,
    pub limit: f64,
    pub baseline: Option<f64>,
    pub value: Option<f64>,
    /// The device, mount, peer or job that has the value.
    pub subject: Option<String>,
    /// Why it is unanswered.
    pub reason: Option<Text<Gap>>,
}

#[derive(Serialize)]
pub struct CheckReport {
    schema: u32,
    pub outcome: Outcome,
    pub limits: Vec<Checked>,
}

/// Why the truth may be worse than a value.
#[derive(Clone)]
pub enum Gap {
    UncountedBytes,
    Hanging,
    NoReads,
    Untimed,
    SourceOff(Source),
    Verdict(Box<Verdict>),
    /// What is missing from the recording as a whole.
    Recording(String),
    OnHost(Box<Self>, String),
}

#[derive(Clone, Default)]
struct Measured {
    /// Each with the device, mount, peer or job that has it. The worst comes first.
    values: Vec<(f64, Option<String>)>,
    doubt: Option<Gap>,
}

/// By `Quantity`.
pub struct Measurements([Measured; 3]);

impl Measurements {
    /// `gap` says what is missing from the recording as a whole.
    pub fn new(trace: &Trace, gap: Option<String>) -> Self {
        let (store, summary) = (&trace.store, trace.summary());
        let rate = read_bytes_per_s(store.scope(), &store.reads());
        let throughput = Measured {
            values: Vec::from_iter(rate.map(|rate| (rate.round(), None))),
            doubt: rate.is_none().then_some(Gap::UncountedBytes),
        };
        Self::with_gap([p99(store, &summary), stall(&summary), throughput], gap)
    }

    /// Each node's own, by its host, and the summary of them all.
    pub fn of_nodes(nodes: &[(String, Self)], summary: &Summary, gap: Option<String>) -> Self {
        let across = |quantity: Quantity| {
            nodes.iter().map(move |(host, own)| (host, &own.0[quantity as usize]))
        };
        let on_host = |(host, own): (&String, &Measured)| {
            Some(Gap::OnHost(Box::new(own.doubt.clone()?), host.clone()))
        };
        let doubt = |quantity| across(quantity).find_map(on_host);
        let p99s = across(Quantity::ReadP99Us).filter_map(|(host, own)| {
            let (value, name) = own.values.first()?;
            Some((*value, name.as_ref().map(|name| format!("{name} on {host}"))))
        });
        let p99 = Measured {
            values: Vec::from_iter(p99s.max_by(|(one, _), (other, _)| one.total_cmp(other))),
            doubt: doubt(Quantity::ReadP99Us),
        };
        let rates = across(Quantity::ReadBytesPerS).map(|(_, own)| Some(own.values.first()?.0));
        let throughput = Measured {
            values: Vec::from_iter(rates.sum::<Option<f64>>().map(|sum| (sum, None))),
            doubt: doubt(Quantity::ReadBytesPerS),
        };
        Self::with_gap([p99, stall(summary), throughput], gap)
    }

    fn with_gap(mut all: [Measured; 3], gap: Option<String>) -> Self {
        for Measured { doubt, .. } in all.iter_mut().filter(|one| one.doubt.is_none()) {
            *doubt = gap.clone().map(Gap::Recording);
        }
        Self(all)
    }

    /// Limits that keep a run within `tolerance` of this one, for what this one can answer.
    pub fn as_baseline(&self, tolerance: f64) -> Vec<Limit> {
        let limit = |quantity: Quantity| {
            let (value, _) = *self.0[quantity as usize].values.first()?;
            let bound = match quantity {
                Quantity::ReadP99Us => value * (1.0 + tolerance),
                // The job's time, for the same work, may grow by the tolerance.
                Quantity::Stall => {
                    (1.0 - (1.0 - value) / (1.0 + tolerance)).max(value + STALL_MARGIN)
                }
                Quantity::ReadBytesPerS => value * (1.0 - tolerance),
            };
            let (bound, baseline) = (rounded(bound), Some(value));
            Some(Limit { quantity, bound, option: "--baseline", baseline })
        };
        let (p99, stall) = (limit(Quantity::ReadP99Us), limit(Quantity::Stall));
        // A job that reads less, with its GPU as busy, has not become worse.
        let throughput =
            limit(Quantity::ReadBytesPerS).filter(|_| p99.is_some() && stall.is_none());
        [p99, stall, throughput].into_iter().flatten().collect()
    }

    pub fn check(&self, limits: &[Limit]) -> CheckReport {
        let limits = Vec::from_iter(limits.iter().map(|limit| self.hold_against(limit)));
        let outcome = limits.iter().map(|checked| checked.outcome).max().unwrap_or(Outcome::Passed);
        CheckReport { schema: SCHEMA, outcome, limits }
    }

    fn hold_against(&self, limit: &Limit) -> Checked {
        let Measured { values, doubt } = self.0[limit.quantity as usize].clone();
        let is_beyond = |value: f64| match limit.quantity {
            Quantity::ReadBytesPerS => value < limit.bound,
            _ => value > limit.bound,
        };
        let shown = values.iter().find(|(value, _)| is_beyond(*value)).or(values.first());
        let (value, subject) =
            (shown.map(|(value, _)| *value), shown.and_then(|(_, name)| name.clone()));
        let outcome = match value {
            Some(value) if is_beyond(value) => Outcome::Exceeded,
            Some(_) if doubt.is_none() => Outcome::Passed,
            _ => Outcome::Unanswered,
        };
        let Limit { quantity, bound, option, baseline } = *limit;
        let reason = doubt.filter(|_| outcome == Outcome::Unanswered).map(Text);
        Checked { option, quantity, outcome, limit: bound, baseline, value, subject, reason }
    }
}

/// The worst of any device, mount or peer.
fn p99(store: &Store, summary: &Summary) -> Measured {
    let (scope, totals, catalog) = (store.scope(), store.totals(), store.catalog());
    let mut by_device: BTreeMap<_, Histogram> = BTreeMap::new();
    let mut untimed = summary.quality.lost_ios + summary.quality.lost_waits;
    for (cell, stats, share) in scope.cells(&totals.counts, Subject::Selected, Op::Read) {
        if share.bios {
            by_device.entry(cell.top).or_default().merge(&stats.latency_ns);
            untimed += stats.untimed;
        }
    }
    let mut all = Vec::new();
    for (id, times) in by_device {
        all.push((catalog.device_name(id).to_owned(), times));
    }
    // A raw device is among those above.
    for &target in scope.targets.keys().filter(|target| **target != WaitTarget::Disk(0)) {
        let reads = store.stats_with_waits(Subject::Data(target), Op::Read);
        all.push((catalog.target_name(target), reads.latency_ns));
    }
    let p99 = |times| Some(Percentiles::in_microseconds_of(times)?.p99);
    let p99s = all.iter().filter_map(|(name, times)| Some((p99(times)?, name)));
    let worst = p99s.max_by_key(|(p99, _)| *p99);
    let timed = all.iter().map(|(_, times)| times.count()).max().unwrap_or(0);
    let doubt = if let Some(source) = summary.quality.main_sources_off().next() {
        Some(Gap::SourceOff(source))
    } else if !(summary.hung.is_empty() && summary.blocked.is_empty()) {
        Some(Gap::Hanging)
    } else if worst.is_none() {
        Some(Gap::NoReads)
    } else {
        (100 * untimed > timed).then_some(Gap::Untimed)
    };
    let values = Vec::from_iter(worst.map(|(p99, name)| (p99 as f64, Some(name.clone()))));
    Measured { values, doubt }
}

/// Of every job.
fn stall(summary: &Summary) -> Measured {
    let verdicts = Vec::from_iter(summary.jobs_worst_first().into_iter().map(|job| &job.verdict));
    let value = |verdict: &&Verdict| {
        Some((verdict.judged_stall()?, Some(format!("job {}", verdict.job_name))))
    };
    let mut all = verdicts.iter().copied().chain([&summary.verdict]);
    let doubtful = all.find(|verdict| !verdict.is_conclusive());
    let doubt = doubtful.map(|verdict| Gap::Verdict(Box::new(verdict.clone())));
    Measured { values: verdicts.iter().filter_map(value).collect(), doubt }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, Quantity::*, *};
    use crate::testing::{Scene, id};

    fn outcome(scene: &Scene, quantity: Quantity, bound: f64) -> Outcome {
        let limit = Limit { quantity, bound, option: "", baseline: None };
        Measurements::new(&scene.trace, None).hold_against(&limit).outcome
    }

    #[test]
    fn a_partial_verdict_can_exceed_a_limit_but_not_pass_one() {
        let mut scene = Scene::training(1, 2);
        assert_eq!([0.1, 0.5].map(|bound| outcome(&scene, Stall, bound)), [Exceeded, Passed]);
        scene.open.world_sizes.insert(id(101), 16);
        scene.close();
        assert_eq!([0.1, 0.5].map(|bound| outcome(&scene, Stall, bound)), [Exceeded, Unanswered]);
    }

    #[test]
    fn what_was_not_measured_does_not_pass() {
        let mut scene = Scene::fabric();
        assert_eq!(outcome(&scene, Stall, 1.0), Unanswered);
        assert_eq!([6e3, 4e3].map(|bound| outcome(&scene, ReadP99Us, bound)), [Passed, Exceeded]);
        scene.open.counts.losses.bios = 100;
        scene.close();
        assert_eq!(outcome(&scene, ReadP99Us, 6e3), Unanswered);
        assert_eq!(outcome(&Scene::new(Default::default()), ReadP99Us, 1e9), Unanswered);
    }
}
