//! One process, device, mount or peer: its heatmap across the screen, then its figures for the whole trace.

use std::collections::BTreeSet;

use ratatui::{
    layout::{Constraint, Layout, Margin, Rect},
    style::Style,
};

use super::{
    chart::{AXIS_WIDTH, Painter, line},
    rows::owner_label,
    view::View,
};
use crate::model::{Device, SlowIo};
use crate::query::{
    AttributionKind, DeviceRow, OpFigures, Subject, SubjectDetail, Summary, Time, Trace, codes,
};
use crate::render::{
    fabric,
    table::Table,
    units::{self, list, or_dash},
    waits,
};

const DEVICES_LISTED: usize = 4;

pub fn columns(width: u16) -> u16 {
    width - AXIS_WIDTH - 2
}

pub fn draw(painter: &mut Painter, area: Rect, view: &View, summary: &Summary, subject: Subject) {
    let (area, theme) = (area.inner(Margin::new(1, 0)), view.app.theme);
    let (detail, gpus) = (view.trace.detail(subject, view.app.op), view.trace.gpus_of(subject));
    let (about, queues) = detail.device.as_ref().map(about_device).unwrap_or_default();
    let below = match subject {
        Subject::Data(_) | Subject::Metadata(_) => {
            let mut calls = waits::calls(&detail.mount).without_first_column().tight().lines();
            calls.truncate(1 + DEVICES_LISTED);
            calls
        }
        _ if queues.is_empty() => devices(view.trace, &detail),
        _ => queues,
    };
    let right = match &detail.slowest[..] {
        [] => waits::files("FILE", &detail.files).tight().lines(),
        ios => slowest(view.trace, ios),
    };
    let [left, right] = [vec![percentiles(&detail), below], vec![right]].map(|tables| {
        let marked =
            |table: Vec<String>| table.into_iter().enumerate().map(|(row, text)| (row == 0, text));
        tables.into_iter().flat_map(marked).collect::<Vec<_>>()
    });
    let tables_height = left.len().max(right.len()) as u16;

    let track_height = if gpus.is_empty() { 0 } else { 1 + u16::from(area.height >= 26) };
    let fixed = Constraint::Length;
    let heights = [
        fixed(1 + about.len() as u16),
        Constraint::Min(4),
        fixed(track_height),
        fixed(track_height.min(1)),
        fixed(1),
        fixed(1),
        fixed(2),
        fixed(tables_height),
    ];
    let [title, heat, track, stalls, time, legend, overall, tables] =
        Layout::vertical(heights).areas(area);
    let chart =
        |area: Rect| Rect { x: area.x + AXIS_WIDTH, width: area.width - AXIS_WIDTH, ..area };

    let (name, facts) = describe(view, subject);
    for (index, text) in about.iter().enumerate() {
        painter.text(line(title, index + 1), text, theme.faint());
    }
    let rest = painter.text(line(title, 0), &name, theme.strong());
    painter.text(rest, &format!("  {}", facts.join(" · ")), theme.faint());
    let (areas, axis) = ([heat, track, stalls, time].map(chart), view.axis(&[subject]));
    let most = painter.large_chart(areas, view, &[subject], &gpus, axis);
    let rest = painter.text_right(legend, &gpu_signals(summary, &gpus), theme.faint());
    painter.legend(chart(rest), most, view.viewport);

    for (index, text) in whole_trace(view, &detail.figures).iter().enumerate() {
        painter.text(line(overall, index), text, Style::new());
    }
    let [left_area, right_area] =
        Layout::horizontal([fixed(36), Constraint::Fill(1)]).spacing(2).areas(tables);
    for (area, lines) in [(left_area, left), (right_area, right)] {
        for (index, (is_heading, text)) in lines.into_iter().enumerate() {
            let style = if is_heading { theme.bar() } else { Style::new() };
            painter.text(line(area, index), &format!("{text:<0$}", area.width.into()), style);
        }
    }
}

fn describe(view: &View, subject: Subject) -> (String, Vec<String>) {
    let trace = view.trace;
    match subject {
        Subject::Selected => ("All selected processes".into(), Vec::new()),
        Subject::Data(target) | Subject::Metadata(target) => {
            let kind = if subject == Subject::Data(target) { "data" } else { "metadata" };
            let mut facts = vec![format!("waits for {kind}")];
            if let Some(mount) = trace.mount(target) {
                facts.extend([mount.filesystem.clone(), mount.source.clone()]);
            }
            (trace.target_name(target), facts)
        }
        Subject::Device(id) => {
            let connection = |device: &Device| {
                fabric::connection(&device.transport, &device.nvme.clone().unwrap_or_default())
            };
            (trace.device_name(id).to_owned(), trace.device(id).map(connection).unwrap_or_default())
        }
        Subject::Owner(id) => {
            let process = trace.process(id);
            let exited_ns = process.and_then(|facts| facts.exited_ns);
            let namespace_pid = process.and_then(|facts| facts.namespace_pid);
            let gpus = trace.attribution(id).map(|attribution| {
                let inferred =
                    if attribution.kind == AttributionKind::Inferred { " (inferred)" } else { "" };
                format!("GPU {}{inferred}", list(&attribution.gpus))
            });
            let facts = [
                gpus,
                Some(trace.identity(id).phrases().join(", ")).filter(|text| !text.is_empty()),
                exited_ns.map(|at_ns| format!("exited at {}", units::clock(at_ns))),
                namespace_pid.map(|pid| format!("PID {pid} in its container")),
                process.and_then(|facts| {
                    Some(format!("child of {} {}", facts.parent.pid()?, trace.name(facts.parent)))
                }),
                trace.cgroup(id).map(|path| format!("cgroup {path}")),
            ];
            (owner_label(view, id), facts.into_iter().flatten().collect())
        }
    }
}

/// Lines that describe a device, and a table of its NVMe queues.
fn about_device(row: &DeviceRow) -> (Vec<String>, Vec<String>) {
    let facts = row.nvme.as_ref().map(|nvme| nvme.facts.clone()).unwrap_or_default();
    let lines = [fabric::identity(&row.model, &facts), fabric::measurements(row)];
    let lines = lines.iter().filter(|parts| !parts.is_empty()).map(|parts| parts.join(" · "));
    (lines.collect(), fabric::queues([row]).without_first_column().tight().lines())
}

/// What else the driver says of a single GPU.
fn gpu_signals(recent: &Summary, gpus: &BTreeSet<u32>) -> String {
    let row = recent.gpus.iter().find(|row| gpus.len() == 1 && gpus.contains(&row.index));
    row.map_or(String::new(), |row| {
        let [sm, memory] = [row.sm_activity, row.memory_activity].map(units::percent);
        format!("SM {sm}  memory {memory}  PCIe in {}", units::rate(row.pcie_rx_bytes_per_s))
    })
}

fn whole_trace(view: &View, figures: &OpFigures) -> [String; 2] {
    let totals = format!(
        "Whole trace: {}, {}, size {}, {} sequential, {}",
        units::plural(figures.count(), units::op(view.app.op)),
        units::bytes(figures.bytes),
        or_dash(figures.request_bytes, |sizes| units::bytes(sizes.p50)),
        units::percent(figures.sequential),
        units::plural(figures.errors, "error"),
    );
    let layers = figures.layers_us.as_ref().map(|layers| {
        let [throttle, stacked, scheduler, device] = layers.in_order().map(units::time_us);
        format!("Mean: throttle {throttle} + stacked {stacked} + scheduler {scheduler} + device {device}")
    });
    [totals, layers.unwrap_or_default()]
}

fn percentiles(detail: &SubjectDetail) -> Vec<String> {
    let mut table = Table::new("<TIME P50 P95 P99 MAX").tight();
    for (time, times) in Time::ALL.into_iter().zip(detail.times_ns) {
        let cells = units::percentiles(times, units::time_ns).map(|cell| format!("{cell:>6}"));
        table.add(&[&time]).and(cells);
    }
    table.lines()
}

/// The devices that its I/O went through, with its own figures on each.
fn devices(trace: &Trace, detail: &SubjectDetail) -> Vec<String> {
    let mut table = Table::new("<DEVICE COUNT P99 BUSY").tight();
    for (id, figures, busy) in detail.devices.iter().take(DEVICES_LISTED) {
        let name = format!("{:<15}", units::fit(trace.device_name(*id), 15));
        let p99 = units::time_us(figures.times().map(|times| times.p99));
        table.add(&[&name, &units::count(figures.count() as f64), &p99, &units::percent(*busy)]);
    }
    table.lines()
}

fn slowest(trace: &Trace, ios: &[SlowIo]) -> Vec<String> {
    let mut table = Table::new("SLOWEST AT SIZE SECTOR <ON").tight();
    for io in ios {
        let nvme_error =
            io.request.and_then(|request| request.nvme_status).filter(|&status| status != 0);
        let served_on = trace.device_name(io.served_on());
        let plain = codes::block_error(io.status).unwrap_or(served_on);
        let outcome = nvme_error.map_or(plain.to_owned(), codes::nvme_status);
        let (latency, ended) = (units::time_ns(io.latency_ns), units::clock(io.ended_ns));
        table.add(&[&latency, &ended, &units::bytes(io.bytes.into()), &io.sector, &outcome]);
    }
    table.lines()
}
