//! Tables of the ranks' CUDA calls, for the text, the page and the live view alike.

use std::cmp::Reverse;

use super::{
    table::Table,
    units::{self, count, list, or_dash, percent, rate},
};
use crate::query::{CudaRow, RankRow, Summary};

/// The JSON lists them all.
const RANKS_LISTED: usize = 16;

/// Those that were probed, and how many are left out. The ranks that are most often last stay.
fn probed(summary: &Summary) -> (Vec<(&RankRow, &CudaRow)>, usize) {
    let ranks = summary.jobs.iter().flat_map(|job| &job.ranks);
    let mut ranks = Vec::from_iter(ranks.filter_map(|rank| Some((rank, rank.cuda.as_ref()?))));
    let rest = ranks.len().saturating_sub(RANKS_LISTED);
    if rest != 0 {
        ranks.sort_by_key(|(rank, _)| Reverse(rank.last.map(|share| (1e4 * share) as u64)));
        ranks.truncate(RANKS_LISTED);
    }
    (ranks, rest)
}

/// Its number in the job, where PIDs would not tell the nodes apart.
fn name(summary: &Summary, rank: &RankRow) -> String {
    match rank.identity.rank.filter(|_| summary.hosts.len() > 1) {
        Some(number) => format!("rank {number}"),
        None => list(rank.pid),
    }
}

pub fn calls(summary: &Summary) -> Table {
    let mut table = Table::new("PID TO-GPU TO-HOST LAUNCH/S LAUNCHING SYNC COLLECTIVE/S LAST");
    let (ranks, rest) = probed(summary);
    for (rank, cuda) in &ranks {
        let copies = [cuda.h2d_bytes_per_s, cuda.d2h_bytes_per_s].map(rate);
        let waits = [cuda.launch_wait, cuda.sync_wait].map(percent);
        let [launches, collectives] =
            [cuda.launches_per_s, cuda.collectives_per_s].map(|per_s| or_dash(per_s, count));
        table.add(&[&name(summary, rank)]).and(copies).and([launches]).and(waits);
        table.and([collectives, percent(rank.last)]);
    }
    let launching = ranks.iter().filter(|(_, cuda)| cuda.launches_per_s >= Some(1.0));
    let least = launching.map(|(_, cuda)| cuda.watched.launches).reduce(f64::min);
    let sampled = least.filter(|share| *share < 0.5);
    let note =
        sampled.map(|share| format!("Launches were counted in {} of the time.", percent(share)));
    table.with_rest(rest, "more ranks").with_notes(note)
}

pub fn cufile(summary: &Summary) -> Table {
    let mut table = Table::new("PID READ WRITTEN READ-P50 READ-P99 <FILE");
    for (rank, cuda) in probed(summary).0 {
        let rates = [cuda.cufile_read_bytes_per_s, cuda.cufile_write_bytes_per_s];
        if rates.iter().any(|rate| *rate > Some(0)) {
            let [p50, _, p99, _] = units::percentiles(cuda.cufile_read_us, units::time_us);
            table.add(&[&name(summary, rank)]).and(rates.map(rate));
            table.and([p50, p99, list(&cuda.cufile_file)]);
        }
    }
    table
}
