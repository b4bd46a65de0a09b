//! Tables of a report on many nodes.

use super::{
    table::Table,
    units::{self, list, or_dash, percent},
};
use crate::query::Cluster;

/// The JSON lists them all.
const ROWS_LISTED: usize = 16;

fn rest(count: usize, what: &str) -> Option<String> {
    (count > ROWS_LISTED).then(|| {
        format!("and {} more that {what} less; --format json lists them", count - ROWS_LISTED)
    })
}

pub fn stragglers(cluster: &Cluster) -> Table {
    let mut table = Table::new("RANK <HOST PID <GPU GPU-IDLE <POD");
    for rank in cluster.stragglers.iter().take(ROWS_LISTED) {
        table.add([
            list(rank.identity.rank),
            rank.host.clone(),
            list(rank.pid),
            list(&rank.gpus),
            percent(rank.gpu_idle),
            list(&rank.identity.pod),
        ]);
    }
    table.with_notes(rest(cluster.stragglers.len(), "idle"))
}

pub fn nodes(cluster: &Cluster) -> Table {
    let mut table =
        Table::new("<HOST START LENGTH <CAUSE GPU-IDLE STALL READ-P50 READ-P99 <WAITS-ON");
    for row in cluster.nodes_worst_first().into_iter().take(ROWS_LISTED) {
        let (verdict, times) = (&row.verdict, row.read_latency_us);
        table.add([
            row.host.clone(),
            format!("{:.1}s", row.offset_s),
            format!("{:.1}s", row.duration_s),
            verdict.cause.to_string(),
            percent(verdict.gpu_idle),
            percent(verdict.stall()),
            or_dash(times, |times| units::time_us(times.p50)),
            or_dash(times, |times| units::time_us(times.p99)),
            list(row.remote_storage.as_ref().or(verdict.waits_on.as_ref().map(|on| &on.name))),
        ]);
    }
    table.with_notes(rest(cluster.nodes.len(), "wait"))
}
