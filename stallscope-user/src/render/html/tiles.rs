//! The few large figures at the top of a report. Which ones depends on the verdict's cause.

use super::charts::waited_for;
use crate::model::Op;
use crate::query::{Cause, LatencyOf, Summary, Verdict};
use crate::render::units::{self, percent, printable};

/// The verdict's sentence names a second cause from this share on, too.
const LEAST_NAMED: f64 = 0.05;

/// A value, and what it is.
pub type Tile = (String, String);

pub fn tiles(summary: &Summary) -> Vec<Tile> {
    let verdict = &summary.verdict;
    let mut tiles = losses(verdict);
    let idle = verdict.gpu_idle.map(|idle| (percent(idle), "of the time a GPU idles".into()));
    tiles.extend(idle);
    let step = summary.steps().map(|steps| units::time_us(steps.step_us.mean));
    tiles.extend(step.map(|time| (time, "for a step".into())));
    let cost = summary.cost.as_ref().map(|cost| cost.per_day());
    tiles.extend(
        cost.map(|cost| (cost, "a day in GPUs that wait for storage or the network".into())),
    );
    tiles.extend(latency(summary));
    tiles
}

fn losses(verdict: &Verdict) -> Vec<Tile> {
    let lost = |share, to| (percent(share), format!("of the job's time is lost to {to}"));
    let data = lost(verdict.judged_stall(), "storage and the network");
    let loader =
        if verdict.loader_waits_for_cpu { "a lack of CPUs" } else { "the loader's CPU work" };
    let trainer =
        if verdict.waits_for_ranks { "waits for other ranks" } else { "the trainer's own code" };
    let others = [(verdict.cpu_stall, loader), (verdict.trainer_stall, trainer)];
    let [cpu, own] = others.map(|(share, to)| lost(share, to));
    match verdict.cause {
        Cause::Cpu => vec![cpu, data],
        Cause::Other => vec![own, data],
        Cause::Mixed => {
            let named = others.into_iter().filter(|(share, _)| *share >= Some(LEAST_NAMED));
            [data].into_iter().chain(named.map(|(share, to)| lost(share, to))).collect()
        }
        Cause::Storage | Cause::Network | Cause::Compute | Cause::Unknown => vec![data],
    }
}

/// None where the job is held up by something that has no latency.
fn latency(summary: &Summary) -> Vec<Tile> {
    let found = match summary.verdict.cause {
        Cause::Cpu | Cause::Other => None,
        Cause::Storage | Cause::Network | Cause::Mixed => summary.latency_of_cause(),
        Cause::Compute | Cause::Unknown => summary.leading_latency(Op::Read),
    };
    let Some((subject, times)) = found else { return Vec::new() };
    let p99 = units::time_us(times.p99);
    match subject {
        LatencyOf::Waits { kind, name, .. } => {
            let name = name.as_deref().unwrap_or("its storage");
            vec![(p99, printable(&format!("p99 wait for {} on {name}", waited_for(kind))))]
        }
        LatencyOf::Block(op) => {
            let mut tiles = vec![(p99, format!("p99 latency of block {}s", units::op(op)))];
            let rate = units::rate(summary.total.read.bytes_per_s);
            tiles.extend((op == Op::Read).then(|| (rate, "read from block devices".into())));
            tiles
        }
    }
}
