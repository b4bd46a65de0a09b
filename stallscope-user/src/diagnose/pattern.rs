//! Whether one node holds a job up, or storage that they all share.

use strum::IntoStaticStr;

use super::{
    advice::remedy::{Advice, Gain, Remedy},
    straggler::{NOTABLE, median},
};

/// Reads that take this many times as long as the other nodes' are slow.
const SLOW: f64 = 2.0;

/// A node that has a verdict.
pub struct NodeLoss<'a> {
    pub host: &'a str,
    pub stall: f64,
    /// The share of the worst job's time in which it waited for this node. None outside that job.
    pub holds_up: Option<f64>,
    pub mean_read_us: Option<u64>,
    pub remote_storage: Option<&'a String>,
}

#[derive(Debug, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Pattern {
    /// No node waits for its data.
    Healthy { nodes: usize, is_doubtful: bool },
    /// A minority does. The worst comes first.
    Nodes {
        hosts: Vec<String>,
        of: usize,
        worst_stall: f64,
        suspect: Suspect,
        read_us: [Option<f64>; 2],
    },
    /// Most do, on remote storage. It has a name if most use the same.
    SharedStorage(Waiting, Option<String>),
    /// Most do, each on storage of its own.
    LocalStorage(Waiting),
    /// Fewer than two nodes have a verdict.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub enum Suspect {
    /// Its reads are no slower than the others'.
    Workload,
    /// The same storage serves other nodes well.
    Link,
    OwnStorage,
}

#[derive(Debug)]
pub struct Waiting {
    pub nodes: usize,
    pub of: usize,
    pub is_in_turn: bool,
    pub read_us: Option<f64>,
}

/// `job_stall` is the worst job's. There is advice if some of its nodes are at fault.
pub fn find_pattern(
    mut nodes: Vec<NodeLoss>,
    job_stall: Option<f64>,
    is_doubtful: bool,
) -> (Pattern, Option<Advice>) {
    // Other jobs' nodes say little about this one's, unless it has only one.
    if nodes.iter().filter(|node| node.holds_up.is_some()).count() > 1 {
        nodes.retain(|node| node.holds_up.is_some());
    }
    let (mut stalled, well): (Vec<_>, Vec<_>) =
        nodes.iter().partition(|node| node.stall >= NOTABLE);
    let is_in_turn = stalled.is_empty() && job_stall >= Some(NOTABLE);
    if is_in_turn {
        stalled = nodes.iter().filter(|node| node.holds_up > Some(0.0)).collect();
    }
    stalled.sort_by(|one, other| other.stall.total_cmp(&one.stall));
    let (count, of) = (stalled.len(), nodes.len());
    if of < 2 {
        return (Pattern::Unknown, None);
    } else if count == 0 {
        return (Pattern::Healthy { nodes: of, is_doubtful }, None);
    } else if 2 * count <= of && !(is_in_turn && count > 2) {
        return few_nodes(&stalled, &well, of);
    }
    let waiting = Waiting { nodes: count, of, is_in_turn, read_us: usual_read_us(&stalled) };
    let remote = || stalled.iter().filter_map(|node| node.remote_storage);
    match remote().find(|name| 2 * remote().filter(|other| other == name).count() > count) {
        None if remote().count() < count => (Pattern::LocalStorage(waiting), None),
        name => (Pattern::SharedStorage(waiting, name.cloned()), None),
    }
}

fn usual_read_us(nodes: &[&NodeLoss]) -> Option<f64> {
    median(nodes.iter().filter_map(|node| Some(node.mean_read_us? as f64)))
}

/// `stalled` starts with the worst.
fn few_nodes(stalled: &[&NodeLoss], well: &[&NodeLoss], of: usize) -> (Pattern, Option<Advice>) {
    let (worst, read_us) = (stalled[0], [stalled, well].map(usual_read_us));
    let is_shared = |node: &&NodeLoss| node.remote_storage == worst.remote_storage;
    let suspect = match read_us {
        [Some(own), Some(others)] if own < SLOW * others => Suspect::Workload,
        _ if worst.remote_storage.is_some() && well.iter().any(is_shared) => Suspect::Link,
        _ => Suspect::OwnStorage,
    };
    let hosts = Vec::from_iter(stalled.iter().map(|node| node.host.to_owned()));
    let gain = stalled.iter().map(|node| node.holds_up).sum::<Option<f64>>();
    let remedy = Remedy::SlowNode { hosts: hosts.clone(), read_us };
    let advice = gain
        .filter(|_| suspect != Suspect::Workload)
        .map(|gain| Advice { remedy, gain: Gain::About(gain) });
    (Pattern::Nodes { hosts, of, worst_stall: worst.stall, suspect, read_us }, advice)
}
