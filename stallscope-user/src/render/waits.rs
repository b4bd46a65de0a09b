//! Tables of waits on mounts, peers and files, for the text and the live view alike.

use super::{
    table::Table,
    units::{self, list, or_dash, percent},
};
use crate::query::{FileRow, MountRow, Percentiles, Summary, WaitFigures};

/// The JSON lists more.
const ROWS_LISTED: usize = 20;
const FILES_LISTED: usize = 5;
const FIGURES: &str = "WAITS BLOCKED P50 P95 P99 MAX";

fn time(seconds: f64) -> String {
    if seconds == 0.0 { "0".into() } else { units::time_ns((seconds * 1e9) as u64) }
}

fn cells(figures: &WaitFigures) -> impl Iterator<Item = String> {
    let times = figures.latency_us.map(Percentiles::ranks);
    let times = (0..4).map(move |rank| or_dash(times, |times| units::time_us(times[rank])));
    [figures.waits.to_string(), time(figures.blocked_s)].into_iter().chain(times)
}

pub fn mounts(summary: &Summary) -> Table {
    let mut table = Table::new(&format!("<MOUNT <TYPE <FOR {FIGURES}"));
    for row in summary.mounts.iter().take(ROWS_LISTED) {
        for (kind, figures) in row.waits.present() {
            table.add(
                [list(&row.path), list(&row.filesystem), kind.to_string()]
                    .into_iter()
                    .chain(cells(figures)),
            );
        }
    }
    table
}

pub fn peers(summary: &Summary) -> Table {
    let mut table = Table::new(&format!("<PEER {FIGURES}"));
    for row in summary.peers.iter().take(ROWS_LISTED) {
        table.add(
            [row.address.clone().unwrap_or("(others)".into())].into_iter().chain(cells(&row.read)),
        );
    }
    table
}

pub fn calls<'a>(mounts: impl IntoIterator<Item = &'a MountRow>) -> Table {
    let mut table = Table::new("<MOUNT <OP CALLS QUEUE ROUND-TRIP RESENT");
    for (mount, row) in
        mounts.into_iter().flat_map(|mount| mount.rpc.iter().flatten().map(move |row| (mount, row)))
    {
        let [queue, round_trip] =
            [row.queue_us, row.round_trip_us].map(|us| or_dash(us, units::time_us));
        table.add([
            list(&mount.path),
            row.op.clone(),
            row.calls.to_string(),
            queue,
            round_trip,
            row.retransmits.to_string(),
        ]);
    }
    table
}

pub fn files(heading: &str, rows: &[FileRow]) -> Table {
    let mut table = Table::new(&format!("BLOCKED SHARE <{heading}"));
    for row in rows.iter().take(FILES_LISTED) {
        table.add([time(row.blocked_s), percent(row.share), row.path.clone()]);
    }
    table
}

/// The processes that were blocked longest.
pub fn process_time(summary: &Summary) -> Table {
    let mut rows: Vec<_> =
        summary.processes.iter().filter_map(|row| Some((row, row.time.as_ref()?))).collect();
    rows.sort_by_key(|(_, time)| std::cmp::Reverse((1e6 * time.blocked_s()) as u64));
    rows.truncate(ROWS_LISTED);
    rows.sort_by_key(|(row, _)| (row.gpus.is_empty(), &row.gpus, row.pid));
    let mut table = Table::new("PID <NAME RUNNING CPU-WAIT DEVICE FILESYSTEM SOCKET CACHED");
    for (row, spent) in rows {
        let times =
            [spent.running_s, spent.cpu_wait_s, spent.device_s, spent.filesystem_s, spent.socket_s]
                .map(time);
        // A few bytes are those of its pipes.
        let cached = percent(
            row.page_cache
                .as_ref()
                .and_then(|cache| cache.cached.filter(|_| cache.asked_bytes >= 1 << 20)),
        );
        table.add([row.pid.to_string(), row.comm.clone()].into_iter().chain(times).chain([cached]));
    }
    table
}
