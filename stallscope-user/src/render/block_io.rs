//! Tables of the block I/O of processes and devices, and of the GPUs.

use std::{cmp::Reverse, fmt::Display};

use super::{
    table::Table,
    units::{self, DASH, list, or_dash},
};
use crate::query::{AttributionKind, DeviceRow, OpFigures, Operations, ProcessRow, Summary};

/// The JSON lists them all.
const PROCESSES_LISTED: usize = 40;
const FIGURES: &str = "<OP REQUESTS BYTES IOPS P50 P95 P99 MAX";

/// A row for each operation, between cells that are the same for all.
fn add_operations(
    table: &mut Table,
    before: &[&dyn Display],
    io: &Operations,
    after: impl Fn(&OpFigures) -> Vec<String>,
) {
    let mut present = io.present().peekable();
    if present.peek().is_none() {
        table.add(before).and([DASH]);
    }
    for (op, figures) in present {
        table.add(before).and([units::op(op)]).and([figures.requests]);
        table.and([units::bytes(figures.bytes), units::count(figures.iops)]);
        table.and(units::percentiles(figures.times(), units::time_us)).and(after(figures));
    }
}

pub fn processes(rows: &[ProcessRow], merged: Option<&Operations>) -> Table {
    let mut listed: Vec<&ProcessRow> = rows.iter().collect();
    listed.sort_by_key(|row| Reverse(row.io.waited_us()));
    listed.truncate(PROCESSES_LISTED);
    listed.sort_by_key(|row| (row.gpus.is_empty(), &row.gpus, row.pid));

    if merged.is_none() && rows.iter().all(|row| row.devices.is_empty()) {
        return Table::prose([]);
    }
    let mut table = Table::new(&format!("PID <NAME <GPU {FIGURES} <DEVICE"));
    for row in &listed {
        let pid =
            row.namespace_pid.map_or(row.pid.to_string(), |inner| format!("{} ({inner})", row.pid));
        let gpus = list(&row.gpus)
            + if row.gpu_tie == Some(AttributionKind::Inferred) { " (inferred)" } else { "" };
        add_operations(&mut table, &[&pid, &row.comm, &gpus], &row.io, |_| {
            vec![list(&row.devices)]
        });
    }
    if let Some(io) = merged {
        add_operations(&mut table, &[&DASH, &"(exited earlier)", &DASH], io, |_| Vec::new());
    }
    table.with_rest(rows.len() - listed.len(), "more that waited less")
}

pub fn kernel_work(summary: &Summary) -> Table {
    let mut table = Table::new(&format!("<WORK {FIGURES} <DEVICE <CGROUP"));
    for row in &summary.kernel_io {
        let after = vec![list(&row.devices), list(&row.cgroup)];
        add_operations(&mut table, &[&row.name], &row.io, |_| after.clone());
    }
    table
}

pub fn devices(rows: &[DeviceRow]) -> Table {
    let mut table = Table::new(&format!("<DEVICE {FIGURES} SIZE SEQ DEPTH BUSY ERRORS"));
    for row in rows {
        add_operations(&mut table, &[&row.name], &row.io, |figures| {
            vec![
                or_dash(figures.request_bytes, |sizes| units::bytes(sizes.p50)),
                units::percent(figures.sequential),
                format!("{:.2}", figures.queue_depth),
                units::percent(row.busy),
                figures.errors.to_string(),
            ]
        });
    }
    table
}

pub fn layers(rows: &[DeviceRow]) -> Table {
    let mut table = Table::new("<DEVICE <OP THROTTLE STACKED SCHEDULER DEVICE <BELOW");
    for row in rows {
        for (op, figures) in row.io.present() {
            let Some(layers) = &figures.layers_us else { continue };
            let times = layers.in_order().map(units::time_us);
            table.add(&[&row.name, &units::op(op)]).and(times).and([list(&row.lower)]);
        }
    }
    table
}

pub fn gpus(summary: &Summary) -> Table {
    let mut table = Table::new("GPU <NAME BUSY SM MEMORY PCIE-IN PCIE-OUT <PIDS");
    for gpu in &summary.gpus {
        let shares = [gpu.utilization, gpu.sm_activity, gpu.memory_activity].map(units::percent);
        let rates = [gpu.pcie_rx_bytes_per_s, gpu.pcie_tx_bytes_per_s].map(units::rate);
        let pids = list(&gpu.pids) + if gpu.shared { " (shared)" } else { "" };
        table.add(&[&gpu.index, &list(&gpu.name)]).and(shares).and(rates).and([pids]);
    }
    table
}
