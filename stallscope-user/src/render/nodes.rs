//! Tables of a report on many nodes.

use super::{
    table::Table,
    units::{self, list, percent},
};
use crate::query::Cluster;

/// The JSON lists them all.
const ROWS_LISTED: usize = 16;

pub fn stragglers(cluster: &Cluster) -> Table {
    let mut table = Table::new("RANK <HOST PID <GPU GPU-IDLE <POD");
    for rank in cluster.stragglers.iter().take(ROWS_LISTED) {
        table.add(&[&list(rank.identity.rank), &rank.host, &list(rank.pid), &list(&rank.gpus)]);
        table.and([percent(rank.gpu_idle), list(&rank.identity.pod)]);
    }
    table.with_rest(cluster.stragglers.len().saturating_sub(ROWS_LISTED), "more that idle less")
}

pub fn nodes(cluster: &Cluster) -> Table {
    let mut table =
        Table::new("<HOST START LENGTH <CAUSE GPU-IDLE STALL READ-P50 READ-P99 <WAITS-ON");
    for row in cluster.nodes_worst_first().into_iter().take(ROWS_LISTED) {
        let verdict = &row.verdict;
        let [start, length] = [row.offset_s, row.duration_s].map(units::seconds);
        let [idle, stall] = [verdict.gpu_idle, verdict.data_stall].map(percent);
        let [p50, _, p99, _] = units::percentiles(row.read_latency_us, units::time_us);
        let waits_on = row.remote_storage.as_ref().or(verdict.waits_on.as_ref().map(|on| &on.name));
        table.add(&[&row.host, &start, &length, &verdict.cause, &idle, &stall]);
        table.and([p50, p99, list(waits_on)]);
    }
    table.with_rest(cluster.nodes.len().saturating_sub(ROWS_LISTED), "more that wait less")
}
