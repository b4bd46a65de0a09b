//! Tables of a report on many nodes.

use super::table::Table;
use crate::{
    analysis::cluster::{Cluster, NodeRow},
    units::{self, list, or_dash, percent},
};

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

/// The worst first.
pub fn ranked(cluster: &Cluster) -> Vec<&NodeRow> {
    let mut rows = Vec::from_iter(&cluster.nodes);
    rows.sort_by_key(|row| {
        std::cmp::Reverse(
            [row.verdict.stall(), row.verdict.gpu_idle]
                .map(|share| share.map(|share| (1e3 * share) as u64)),
        )
    });
    rows
}

pub fn nodes(cluster: &Cluster) -> Table {
    let mut table =
        Table::new("<HOST START LENGTH <CAUSE GPU-IDLE STALL READ-P50 READ-P99 <WAITS-ON");
    for row in ranked(cluster).into_iter().take(ROWS_LISTED) {
        let (verdict, times) = (&row.verdict, row.read_latency_us);
        table.add([
            row.host.clone(),
            format!("{:.1}s", row.offset_s),
            format!("{:.1}s", row.duration_s),
            verdict.cause.name().into(),
            percent(verdict.gpu_idle),
            percent(verdict.stall()),
            or_dash(times, |times| units::time_us(times.p50)),
            or_dash(times, |times| units::time_us(times.p99)),
            list(row.remote_storage.as_ref().or(verdict.waits_on.as_ref().map(|on| &on.name))),
        ]);
    }
    table.with_notes(rest(cluster.nodes.len(), "wait"))
}
