//! Whether one node holds a job up, or storage that they all share.

use serde::Serialize;

use super::{Node, jobs::Shares};
use crate::{
    analysis::{
        Advice, Cause, Percentiles,
        figures::rounded,
        summary::{Health, JobRow, OtherRow, RankRow, Summary, Verdict},
    },
    model::Place,
    units::{self, percent, some_of},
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
    /// On its own ranks of the worst job or, if it has none of those, on its own worst job.
    pub verdict: Verdict,
    /// The share of the worst job's time in which it waited for this node's data.
    pub holds_up: Option<f64>,
    pub read_latency_us: Option<Percentiles>,
    /// The NFS export, FUSE mount, NQN or peer that it waits on most. Null for a disk of its own.
    pub remote_storage: Option<String>,
    pub health: Health,
    /// Percentiles do not add up, so folded processes stay with their node.
    pub other_processes: Option<OtherRow>,
    pub other_neighbours: Option<OtherRow>,
}

impl NodeRow {
    pub(super) fn new(node: &mut Node, worst_job: Option<&Shares>) -> Self {
        let seconds = |ns: u64| rounded(ns as f64 / 1e9);
        let share = worst_job.and_then(|shares| shares.get(node.host()));
        let verdict = share.map_or(&node.summary.verdict, |(verdict, _)| verdict).clone();
        Self {
            host: node.host().to_owned(),
            offset_s: seconds(node.span_ns.0),
            duration_s: node.summary.duration_s,
            clock_error_s: node.clock_error_ns.map(seconds),
            holds_up: share.map(|(_, share)| *share),
            read_latency_us: Percentiles::in_microseconds_of(&node.read_latency_ns),
            remote_storage: remote_storage(&node.summary, &verdict),
            verdict,
            health: std::mem::take(&mut node.summary.health),
            other_processes: node.summary.other_processes.take(),
            other_neighbours: node.summary.other_neighbours.take(),
        }
    }

    fn stall(&self) -> f64 {
        self.verdict.stall().unwrap_or(0.0)
    }
}

fn remote_storage(summary: &Summary, verdict: &Verdict) -> Option<String> {
    let on = verdict.waits_on.as_ref()?;
    let mount = summary.mounts.iter().find(|mount| mount.place == on.place);
    if let Place::Peer(address) = on.place {
        return Some(address?.to_string());
    }
    if let Some(mount) = mount.filter(|mount| mount.is_remote) {
        // Most FUSE daemons give one source for all their mounts, such as /dev/fuse.
        let is_fuse = mount.filesystem.as_ref().is_some_and(|name| name.starts_with("fuse"));
        return mount
            .source
            .clone()
            .filter(|source| !is_fuse || source.contains(':'))
            .or(mount.path.clone());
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
    /// `verdict` is the worst job's. There is advice if some of its nodes are at fault.
    pub(super) fn new(
        nodes: Vec<NodeRow>,
        verdict: &Verdict,
        jobs: &[JobRow],
    ) -> (Self, Option<Advice>) {
        // Other jobs' nodes say little about this one's, unless it has only one.
        let mut judged: Vec<&NodeRow> =
            nodes.iter().filter(|row| row.verdict.stall().is_some()).collect();
        if judged.iter().filter(|row| row.holds_up.is_some()).count() > 1 {
            judged.retain(|row| row.holds_up.is_some());
        }
        let (pattern, sentence, advice) = pattern(&judged, verdict);
        let mut stragglers: Vec<RankRow> =
            jobs.iter().flat_map(|job| stragglers(&job.ranks)).cloned().collect();
        stragglers.sort_by(|one, other| {
            other.gpu_idle.partial_cmp(&one.gpu_idle).unwrap_or(std::cmp::Ordering::Equal)
        });
        (Self { pattern, sentence, stragglers, nodes }, advice)
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    // The lower one, so that of two the other can stand out.
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// The others spin while they wait, so a late rank is the one whose GPU idles.
pub fn stragglers(ranks: &[RankRow]) -> impl Iterator<Item = &RankRow> {
    let usual = median(ranks.iter().filter_map(|rank| rank.gpu_idle)).unwrap_or(1.0);
    ranks.iter().filter(move |rank| rank.gpu_idle >= Some(usual + NOTABLE))
}

fn pattern(judged: &[&NodeRow], verdict: &Verdict) -> (Pattern, String, Option<Advice>) {
    if judged.len() < 2 {
        return (
            Pattern::Unknown,
            "Fewer than two nodes have a verdict, so none can be held against another.".into(),
            None,
        );
    }
    let (mut stalled, well): (Vec<&NodeRow>, Vec<&NodeRow>) =
        judged.iter().partition(|row| row.stall() >= NOTABLE);
    let is_in_turn = stalled.is_empty() && verdict.stall() >= Some(NOTABLE);
    if is_in_turn {
        stalled = judged.iter().copied().filter(|row| row.holds_up > Some(0.0)).collect();
    }
    stalled.sort_by(|one, other| other.stall().total_cmp(&one.stall()));
    let count = format!("{} of {} nodes", stalled.len(), judged.len());
    if stalled.is_empty() {
        let doubt = if verdict.partial || verdict.cause == Cause::Unknown {
            " that were traced"
        } else {
            ""
        };
        (
            Pattern::Healthy,
            format!(
                "None of the {} nodes{doubt} waits for its data a tenth of the time.",
                judged.len()
            ),
            None,
        )
    } else if 2 * stalled.len() <= judged.len() && !(is_in_turn && stalled.len() > 2) {
        few_nodes(&stalled, &well, &count)
    } else {
        let (pattern, sentence) = most_nodes(
            &stalled,
            &format!("{count} wait{}", if is_in_turn { " in turn" } else { "" }),
        );
        (pattern, sentence, None)
    }
}

fn usual_read_us(rows: &[&NodeRow]) -> Option<f64> {
    median(rows.iter().filter_map(|row| Some(row.read_latency_us?.mean as f64)))
}

fn time(us: Option<f64>) -> String {
    units::or_dash(us, |us| units::time_us(us as u64))
}

/// `stalled` starts with the worst.
fn few_nodes(
    stalled: &[&NodeRow],
    well: &[&NodeRow],
    count: &str,
) -> (Pattern, String, Option<Advice>) {
    let (worst, names) = (stalled[0], some_of(stalled.iter().map(|row| &row.host)));
    let (own_us, others_us) = (usual_read_us(stalled), usual_read_us(well));
    let (stall, verb) =
        (percent(Some(worst.stall())), if stalled.len() == 1 { "waits" } else { "wait" });
    let opening = format!("Only {count} {verb} for data, up to {stall} of the time: {names}.");
    if own_us.zip(others_us).is_some_and(|(own, others)| own < SLOW * others) {
        let reason = "Reads there are about as fast as elsewhere, so look at its share of the data and at its workers.";
        return (Pattern::Nodes, format!("{opening} {reason}"), None);
    }
    let is_shared = worst.remote_storage.is_some()
        && well.iter().any(|row| row.remote_storage == worst.remote_storage);
    let suspect = if is_shared {
        "its link and paths: the same storage serves the others well"
    } else {
        "its own storage"
    };
    let evidence = format!("read takes {} there and {} elsewhere", time(own_us), time(others_us));
    let advice = Advice {
        id: "slow_node",
        action: format!("Repair {names}, or run the job on other nodes"),
        evidence: format!("a {evidence}"),
        expected_gain: stalled.iter().map(|row| row.holds_up).sum::<Option<f64>>().map(rounded),
    };
    (
        Pattern::Nodes,
        format!("{opening} A {evidence}, so look at {suspect}."),
        stalled.iter().all(|row| row.holds_up.is_some()).then_some(advice),
    )
}

fn most_nodes(stalled: &[&NodeRow], who_waits: &str) -> (Pattern, String) {
    let read = format!("a read takes {}", time(usual_read_us(stalled)));
    let remote = || stalled.iter().filter_map(|row| row.remote_storage.as_ref());
    match remote().find(|name| 2 * remote().filter(|other| other == name).count() > stalled.len()) {
        Some(name) => (
            Pattern::SharedStorage,
            format!(
                "Shared storage is slow for all: {who_waits} for {name}, where {read}. No one node is to blame."
            ),
        ),
        None if remote().count() == stalled.len() => (
            Pattern::SharedStorage,
            format!(
                "Remote storage is slow for all: {who_waits}, each for another server or volume, and {read}. Look at what those share."
            ),
        ),
        None => (
            Pattern::LocalStorage,
            format!(
                "No one node is to blame: {who_waits}, each for storage of its own, where {read}."
            ),
        ),
    }
}
