//! Holds a recording against limits. What it cannot answer never passes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Analysis, Cause, Percentiles, Subject, Summary, figures::rounded};
use crate::{
    model::{Histogram, Op, Place},
    units,
};

/// The verdict's own error, by which a stall may always differ from its baseline's.
const STALL_MARGIN: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    ReadP99Us,
    Stall,
    ReadBytesPerS,
}

impl Quantity {
    pub fn name(self) -> &'static str {
        ["read p99", "stall", "read throughput"][self as usize]
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::ReadP99Us => units::time_us(value as u64),
            Self::Stall => format!("{:.1}%", 100.0 * value),
            Self::ReadBytesPerS => units::rate(value as u64),
        }
    }
}

pub struct Limit {
    pub quantity: Quantity,
    /// The least for throughput, and otherwise the most.
    pub bound: f64,
    /// The option that sets it.
    pub option: &'static str,
    pub baseline: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Exceeded,
    Unanswered,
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
    pub reason: Option<String>,
}

#[derive(Clone, Default)]
struct Measured {
    value: Option<(f64, Option<String>)>,
    /// Why the truth may be worse.
    doubt: Option<String>,
}

/// By `Quantity`.
pub struct Measurements([Measured; 3]);

impl Measurements {
    /// `gap` says what is missing from the recording as a whole.
    pub fn new(analysis: &Analysis, gap: Option<String>) -> Self {
        let summary = analysis.summary();
        let [read, _] = analysis.bytes_moved(&analysis.totals);
        let throughput = Measured {
            value: read.map(|bytes| ((bytes as f64 / summary.duration_s.max(1e-9)).round(), None)),
            doubt: read
                .is_none()
                .then(|| "The kernel does not count the bytes of these reads".into()),
        };
        Self::with_gap([p99(analysis, &summary), stall(&summary), throughput], gap)
    }

    /// Each node's own, by its host, and the summary of them all.
    pub fn of_nodes(nodes: &[(String, Self)], summary: &Summary, gap: Option<String>) -> Self {
        let across = |quantity: Quantity| {
            nodes.iter().map(move |(host, own)| (host, &own.0[quantity as usize]))
        };
        let doubt = |quantity| {
            across(quantity)
                .find_map(|(host, own)| Some(format!("{} on {host}", own.doubt.as_ref()?)))
        };
        let p99s = across(Quantity::ReadP99Us).filter_map(|(host, own)| {
            let (value, name) = own.value.as_ref()?;
            Some((*value, name.as_ref().map(|name| format!("{name} on {host}"))))
        });
        let p99 = Measured {
            value: p99s.max_by(|(one, _), (other, _)| one.total_cmp(other)),
            doubt: doubt(Quantity::ReadP99Us),
        };
        let rates = across(Quantity::ReadBytesPerS).map(|(_, own)| Some(own.value.as_ref()?.0));
        let throughput = Measured {
            value: rates.sum::<Option<f64>>().map(|sum| (sum, None)),
            doubt: doubt(Quantity::ReadBytesPerS),
        };
        Self::with_gap([p99, stall(summary), throughput], gap)
    }

    fn with_gap(all: [Measured; 3], gap: Option<String>) -> Self {
        Self(all.map(|measured| Measured {
            doubt: measured.doubt.or(gap.as_ref().map(|gap| format!("Not all is there: {gap}"))),
            ..measured
        }))
    }

    /// Limits that keep a run within `tolerance` of this one, for what this one can answer.
    pub fn as_baseline(&self, tolerance: f64) -> Result<Vec<Limit>, String> {
        let limit = |quantity: Quantity| {
            let (value, _) = self.0[quantity as usize].value.clone()?;
            let bound = match quantity {
                Quantity::ReadP99Us => value * (1.0 + tolerance),
                // The job's time, for the same work, may grow by the tolerance.
                Quantity::Stall => {
                    (1.0 - (1.0 - value) / (1.0 + tolerance)).max(value + STALL_MARGIN)
                }
                Quantity::ReadBytesPerS => value * (1.0 - tolerance),
            };
            Some(Limit {
                quantity,
                bound: rounded(bound),
                option: "--baseline",
                baseline: Some(value),
            })
        };
        let (p99, stall) = (limit(Quantity::ReadP99Us), limit(Quantity::Stall));
        // A job that reads less, with its GPU as busy, has not become worse.
        let throughput =
            limit(Quantity::ReadBytesPerS).filter(|_| p99.is_some() && stall.is_none());
        let limits: Vec<Limit> = [p99, stall, throughput].into_iter().flatten().collect();
        if limits.is_empty() {
            Err("has neither reads nor a verdict to hold a run against".into())
        } else {
            Ok(limits)
        }
    }

    pub fn hold_against(&self, limit: &Limit) -> Checked {
        let Measured { value, doubt } = self.0[limit.quantity as usize].clone();
        let (value, subject) =
            value.map_or((None, None), |(value, subject)| (Some(value), subject));
        let is_beyond = |value: f64| {
            if limit.quantity == Quantity::ReadBytesPerS {
                value < limit.bound
            } else {
                value > limit.bound
            }
        };
        let outcome = match value {
            Some(value) if is_beyond(value) => Outcome::Exceeded,
            Some(_) if doubt.is_none() => Outcome::Passed,
            _ => Outcome::Unanswered,
        };
        let Limit { quantity, bound, option, baseline } = *limit;
        let reason = doubt.filter(|_| outcome == Outcome::Unanswered);
        Checked { option, quantity, outcome, limit: bound, baseline, value, subject, reason }
    }
}

/// The worst of any device, mount or peer.
fn p99(analysis: &Analysis, summary: &Summary) -> Measured {
    let Analysis { scope, totals, catalog, .. } = analysis;
    let mut by_device: BTreeMap<_, Histogram> = BTreeMap::new();
    let mut untimed = summary.quality.lost_ios + summary.quality.lost_waits;
    for (cell, stats, share) in scope.keyed_cells(&totals.counts, Subject::Selected) {
        if cell.op == Op::Read && share.bios {
            by_device.entry(cell.top).or_default().merge(&stats.latency_ns);
            untimed += stats.untimed;
        }
    }
    let on_devices =
        by_device.into_iter().map(|(id, times)| (catalog.device_name(id).to_owned(), times));
    // A raw device is among those above.
    let on_places = scope.places.keys().filter(|place| **place != Place::Disk(0)).map(|place| {
        (catalog.place_name(*place), analysis.stats(Subject::Data(*place), Op::Read).latency_ns)
    });
    let all: Vec<(String, Histogram)> = on_devices.chain(on_places).collect();
    let worst = all
        .iter()
        .filter_map(|(name, times)| Some((Percentiles::in_microseconds_of(times)?.p99, name)))
        .max_by_key(|(p99, _)| *p99);
    let timed = all.iter().map(|(_, times)| times.count()).max().unwrap_or(0);
    let doubt = if !(summary.hung.is_empty() && summary.blocked.is_empty()) {
        Some("I/O was still hanging at the end, and is in no percentile")
    } else if worst.is_none() {
        Some("The selected processes read nothing from storage")
    } else {
        (100 * untimed > timed).then_some("Over 1% of the I/O was lost or not timed")
    };
    Measured {
        value: worst.map(|(p99, name)| (p99 as f64, Some(name.clone()))),
        doubt: doubt.map(str::to_owned),
    }
}

/// The worst job's.
fn stall(summary: &Summary) -> Measured {
    // The summary's own choice is by whole percent.
    let judged = summary
        .jobs
        .iter()
        .map(|job| &job.verdict)
        .filter(|verdict| verdict.cause != Cause::Unknown);
    let worst = judged
        .max_by_key(|verdict| verdict.stall().map(|stall| (1e4 * stall) as u64))
        .unwrap_or(&summary.verdict);
    let mut verdicts = summary.jobs.iter().map(|job| &job.verdict).chain([worst]);
    Measured {
        value: worst.judged_stall().map(|stall| (stall, Some(format!("job {}", worst.job_name)))),
        doubt: verdicts
            .find(|verdict| !verdict.can_acquit())
            .map(|verdict| verdict.sentence.trim_end_matches('.').to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, Quantity::*, *};
    use crate::testing::{Scene, id};

    fn outcome(scene: &Scene, quantity: Quantity, bound: f64) -> Outcome {
        let limit = Limit { quantity, bound, option: "", baseline: None };
        Measurements::new(&scene.analysis, None).hold_against(&limit).outcome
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
        assert_eq!(
            [
                outcome(&scene, Stall, 1.0),
                outcome(&scene, ReadP99Us, 6e3),
                outcome(&scene, ReadP99Us, 4e3)
            ],
            [Unanswered, Passed, Exceeded]
        );
        scene.open.counts.losses.bios = 100;
        scene.close();
        assert_eq!(outcome(&scene, ReadP99Us, 6e3), Unanswered);
        assert_eq!(outcome(&Scene::new(Default::default()), ReadP99Us, 1e9), Unanswered);
    }
}
