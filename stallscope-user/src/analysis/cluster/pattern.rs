//! Whether one node holds a job up, or storage that they all share.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Node, take_folded};
use crate::{
    analysis::{
        Cause, Percentiles,
        figures::rounded,
        summary::{Health, JobRow, OtherRow, RankRow, Summary, Verdict},
    },
    model::Place,
    units::{self, percent, plural, some_of},
};

/// A node or a rank that loses this much of its time stands out.
const NOTABLE: f64 = 0.1;
/// Reads that take this many times as long as the other nodes' are slow.
const SLOW: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// No node waits for its data.
    Healthy,
    /// A minority does.
    Nodes,
    /// Most do, on storage that they share.
    SharedStorage,
    /// Most do, each on storage of its own.
    LocalStorage,
    Unknown,
}

#[derive(Serialize)]
pub struct Cluster {
    pub pattern: Pattern,
    pub sentence: String,
    /// The idlest first.
    pub stragglers: Vec<RankRow>,
    pub nodes: Vec<NodeRow>,
}

#[derive(Serialize)]
pub struct NodeRow {
    pub host: String,
    pub offset_s: f64,
    pub duration_s: f64,
    pub clock_error_s: Option<f64>,
    /// On its own ranks alone.
    pub verdict: Verdict,
    /// The share of the worst job's time in which it waited for this node's data.
    pub holds_up: Option<f64>,
    pub read_latency_us: Option<Percentiles>,
    /// The NFS export, NQN or peer that it waits on most. Null for a disk of its own.
    pub remote_storage: Option<String>,
    pub health: Health,
    pub other_processes: Option<OtherRow>,
    pub other_neighbours: Option<OtherRow>,
}

impl NodeRow {
    pub(super) fn new(node: &mut Node) -> Self {
        let seconds = |ns: u64| rounded(ns as f64 / 1e9);
        let [other_processes, other_neighbours] = take_folded(&mut node.summary);
        Self {
            host: node.host().to_owned(),
            offset_s: seconds(node.span_ns.0),
            duration_s: node.summary.duration_s,
            clock_error_s: node.clock_error_ns.map(seconds),
            verdict: node.summary.verdict.clone(),
            holds_up: None,
            read_latency_us: Percentiles::in_microseconds_of(&node.read_latency_ns),
            remote_storage: remote_storage(&node.summary),
            health: std::mem::take(&mut node.summary.health),
            other_processes,
            other_neighbours,
        }
    }

    fn stall(&self) -> f64 {
        self.verdict.stall().unwrap_or(0.0)
    }
}

fn remote_storage(summary: &Summary) -> Option<String> {
    let on = summary.verdict.waits_on.as_ref()?;
    let mount = summary.mounts.iter().find(|mount| mount.place == on.place);
    if matches!(on.place, Place::Peer(_)) {
        return Some(on.name.clone());
    }
    if let Some(mount) = mount.filter(|mount| mount.is_remote) {
        return mount.source.clone();
    }
    let mut stack = vec![mount.map_or(Some(&on.name), |mount| mount.device.as_ref())?];
    for _ in 0..summary.devices.len() {
        let name = stack.pop()?;
        let device = summary.devices.iter().find(|device| device.name == *name)?;
        if summary.fabric.iter().any(|row| row.device == *name) {
            return device.nvme.as_ref()?.facts.nqn.clone();
        }
        stack.extend(&device.lower);
    }
    None
}

impl Cluster {
    /// Leaves `nodes` to the caller. `stalls` go with `jobs`.
    pub(super) fn new(
        rows: &mut [NodeRow],
        verdict: &Verdict,
        jobs: &[JobRow],
        stalls: Vec<BTreeMap<String, f64>>,
    ) -> Self {
        let is_worst = |job: &JobRow| {
            job.verdict.job == verdict.job && job.verdict.sentence == verdict.sentence
        };
        if let Some((_, stalls)) = jobs.iter().zip(stalls).find(|(job, _)| is_worst(job)) {
            rows.iter_mut().for_each(|row| row.holds_up = stalls.get(&row.host).copied());
        }
        let (pattern, sentence) = pattern(rows, verdict);
        let mut stragglers: Vec<RankRow> = jobs.iter().flat_map(stragglers).cloned().collect();
        stragglers.sort_by(|one, other| {
            other.gpu_idle.partial_cmp(&one.gpu_idle).unwrap_or(std::cmp::Ordering::Equal)
        });
        Self { pattern, sentence, stragglers, nodes: Vec::new() }
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    // The lower one, so that of two the other can stand out.
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The others spin while they wait, so a late rank is the one whose GPU idles.
fn stragglers(job: &JobRow) -> impl Iterator<Item = &RankRow> {
    let usual = median(job.ranks.iter().filter_map(|rank| rank.gpu_idle)).unwrap_or(1.0);
    job.ranks.iter().filter(move |rank| rank.gpu_idle >= Some(usual + NOTABLE))
}

fn pattern(rows: &[NodeRow], verdict: &Verdict) -> (Pattern, String) {
    let judged: Vec<&NodeRow> = rows.iter().filter(|row| row.verdict.stall().is_some()).collect();
    if judged.len() < 2 {
        return (
            Pattern::Unknown,
            "Fewer than two nodes have a verdict, so none can be held against another.".into(),
        );
    }
    let (mut stalled, well): (Vec<&NodeRow>, Vec<&NodeRow>) =
        judged.iter().partition(|row| row.stall() >= NOTABLE);
    let is_in_turn = stalled.is_empty() && verdict.stall() >= Some(NOTABLE);
    if is_in_turn {
        stalled = judged.iter().copied().filter(|row| row.holds_up > Some(0.0)).collect();
    }
    stalled.sort_by(|one, other| other.stall().total_cmp(&one.stall()));
    let Some(worst) = stalled.first() else {
        let doubt = if verdict.partial || verdict.cause == Cause::Unknown {
            ", of those that were traced"
        } else {
            ""
        };
        return (
            Pattern::Healthy,
            format!(
                "None of the {} nodes{doubt} waits for its data a tenth of the time.",
                judged.len()
            ),
        );
    };
    let mean_us = |rows: &[&NodeRow]| {
        median(rows.iter().filter_map(|row| Some(row.read_latency_us?.mean as f64)))
    };
    let time = |us: Option<f64>| units::or_dash(us, |us| units::time_us(us as u64));
    let (own_us, others_us) = (mean_us(&stalled), mean_us(&well));
    let count = format!("{} of {}", stalled.len(), plural(judged.len() as u64, "node"));
    if 2 * stalled.len() <= judged.len() && !(is_in_turn && stalled.len() > 2) {
        let names = some_of(stalled.iter().map(|row| &row.host));
        let is_shared = worst.remote_storage.is_some()
            && well.iter().any(|row| row.remote_storage == worst.remote_storage);
        let reason = match own_us.zip(others_us) {
            Some((own, others)) if own < SLOW * others => "Reads there are about as fast as elsewhere, so look at its share of the data and at its workers".into(),
            _ => format!(
                "A read takes {} there and {} elsewhere, so look at {}",
                time(own_us),
                time(others_us),
                if is_shared { "its link and paths: the same storage serves the others well" } else { "its own storage" }
            ),
        };
        let (stall, verb) =
            (percent(Some(worst.stall())), if stalled.len() == 1 { "waits" } else { "wait" });
        return (
            Pattern::Nodes,
            format!("Only {count} {verb} for data, up to {stall} of the time: {names}. {reason}."),
        );
    }
    let how = if is_in_turn { " in turn" } else { "" };
    let sharing = |name: &&String| {
        2 * stalled.iter().filter(|row| row.remote_storage.as_ref() == Some(name)).count()
            > stalled.len()
    };
    match stalled.iter().filter_map(|row| row.remote_storage.as_ref()).find(sharing) {
        Some(name) => (
            Pattern::SharedStorage,
            format!(
                "Shared storage is slow for all: {count} wait{how} for {name}, where a read takes {}. No one node is to blame.",
                time(own_us)
            ),
        ),
        None if stalled.iter().all(|row| row.remote_storage.is_some()) => (
            Pattern::SharedStorage,
            format!(
                "Remote storage is slow for all: {count} wait{how}, each for another server or volume, and a read takes {}. Look at what those share.",
                time(own_us)
            ),
        ),
        None => (
            Pattern::LocalStorage,
            format!(
                "No one node is to blame: {count} wait{how}, each for storage of its own, where a read takes {}.",
                time(own_us)
            ),
        ),
    }
}
