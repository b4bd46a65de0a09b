//! The nodes of a report on many, and which of them is at fault.

use serde::Serialize;

use super::{health::Health, jobs::RankRow, owners::OtherRow};
use crate::diagnose::Pattern;
use crate::query::{
    figures::Percentiles,
    text::as_text,
    verdict::{Verdict, worst_first},
};

#[derive(Serialize)]
pub struct Cluster {
    pub pattern: &'static str,
    #[serde(rename = "sentence", serialize_with = "as_text")]
    pub finding: Pattern,
    /// The late ranks, the idlest first.
    pub stragglers: Vec<RankRow>,
    pub nodes: Vec<NodeRow>,
}

impl Cluster {
    pub fn nodes_worst_first(&self) -> Vec<&NodeRow> {
        worst_first(&self.nodes, |node| &node.verdict)
    }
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
    /// Percentiles do not add up, so merged processes stay with their node.
    pub other_processes: Option<OtherRow>,
    pub other_neighbours: Option<OtherRow>,
}
