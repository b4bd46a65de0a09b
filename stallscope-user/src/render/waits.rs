//! Tables of waits on mounts, peers and files, for the text and the live view alike.

use super::{
    table::Table,
    units::{self, list, percent},
};
use crate::query::{FileRow, MountRow, Summary, WaitFigures};

/// The JSON lists more.
const ROWS_LISTED: usize = 20;
const FILES_LISTED: usize = 5;
const FIGURES: &str = "WAITS BLOCKED P50 P95 P99 MAX";

fn time(seconds: f64) -> String {
    if seconds == 0.0 { "0".into() } else { units::time_ns((seconds * 1e9) as u64) }
}

fn cells(figures: &WaitFigures) -> impl Iterator<Item = String> {
    let times = units::percentiles(figures.latency_us, units::time_us);
    [figures.waits.to_string(), time(figures.blocked_s)].into_iter().chain(times)
}

pub fn mounts(summary: &Summary) -> Table {
    let mut table = Table::new(&format!("<MOUNT <TYPE <FOR {FIGURES}"));
    for row in summary.mounts.iter().take(ROWS_LISTED) {
        for (kind, figures) in row.waits.present() {
            table.add(&[&list(&row.path), &list(&row.filesystem), &kind]).and(cells(figures));
        }
    }
    table
}

pub fn peers(summary: &Summary) -> Table {
    let mut table = Table::new(&format!("<PEER <FOR BYTES RATE FIRST-BYTE {FIGURES}"));
    for row in summary.peers.iter().take(ROWS_LISTED) {
        let both = [("read", &row.read, row.received), ("write", &row.write, row.sent)];
        for (kind, figures, moved) in both.into_iter().filter(|(_, figures, _)| figures.waits != 0)
        {
            table.add(&[&row.address.as_deref().unwrap_or("(others)"), &kind]).and([
                units::or_dash(moved.map(|moved| moved.bytes), units::bytes),
                units::rate(moved.map(|moved| moved.bytes_per_s)),
                units::time_us(moved.and_then(|moved| moved.first_byte_us)),
            ]);
            table.and(cells(figures));
        }
    }
    table
}

pub fn calls<'a>(mounts: impl IntoIterator<Item = &'a MountRow>) -> Table {
    let mut table = Table::new("<MOUNT <OP CALLS QUEUE ROUND-TRIP RESENT");
    for mount in mounts {
        for row in mount.rpc.iter().flatten() {
            let times = [row.queue_us, row.round_trip_us].map(units::time_us);
            table.add(&[&list(&mount.path), &row.op, &row.calls]).and(times).and([row.retransmits]);
        }
    }
    table
}

pub fn files(heading: &str, rows: &[FileRow]) -> Table {
    let mut table = Table::new(&format!("BLOCKED SHARE <{heading}"));
    for row in rows.iter().take(FILES_LISTED) {
        table.add(&[&time(row.blocked_s), &percent(row.share), &row.path]);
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
        let cache = row.page_cache.as_ref().filter(|cache| cache.asked_bytes >= 1 << 20);
        let cached = percent(cache.and_then(|cache| cache.cached));
        table.add(&[&row.pid, &row.comm]).and(times).and([cached]);
    }
    table
}
