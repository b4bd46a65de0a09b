//! One process, device, mount or peer: its heatmap across the screen, then its figures for the whole trace.

use ratatui::{
    layout::{Constraint, Layout, Margin, Rect},
    style::Style,
};

use super::{
    app::Time,
    chart::{AXIS_WIDTH, Painter, bands, line},
    rows::owner_label,
    series::{Series, most},
};
use crate::{
    analysis::{Analysis, OpFigures, Percentiles, Subject, TieKind, codes, summary},
    model::{Device, DeviceId, IoStats, Place},
    view::{
        fabric,
        table::Table,
        units::{self, list, or_dash},
        waits,
    },
};

const DEVICES_LISTED: usize = 4;

pub fn columns(width: u16) -> u16 {
    width - AXIS_WIDTH - 2
}

pub fn draw(painter: &mut Painter, area: Rect, series: &Series, subject: Subject) {
    let (area, theme) = (area.inner(Margin::new(1, 0)), series.app.theme);
    let (stats, gpus) = (series.analysis.stats(subject, series.app.op), series.gpus(subject));
    let figures = OpFigures::new(series.analysis, &series.analysis.totals, &stats);
    let (about, queues) = about_device(series, subject).unwrap_or_default();
    let below = match subject {
        Subject::Data(place) | Subject::Metadata(place) => calls(series.analysis, place),
        _ if queues.is_empty() => devices(series, subject),
        _ => queues,
    };
    let files = summary::files(series.analysis, &series.analysis.totals, subject, false);
    let right = if stats.slowest.is_empty() {
        waits::files("FILE", &files).tight().lines()
    } else {
        slowest(series.analysis, &stats)
    };
    let [left, right] = [vec![percentiles(&stats), below], vec![right]].map(|tables| {
        let marked =
            |table: Vec<String>| table.into_iter().enumerate().map(|(row, text)| (row == 0, text));
        tables.into_iter().flat_map(marked).collect::<Vec<_>>()
    });
    let tables_height = left.len().max(right.len()) as u16;

    let lane_height = if gpus.is_empty() { 0 } else { 1 + u16::from(area.height >= 26) };
    let fixed = Constraint::Length;
    let heights = [
        fixed(1 + about.len() as u16),
        Constraint::Min(4),
        fixed(lane_height),
        fixed(lane_height.min(1)),
        fixed(1),
        fixed(1),
        fixed(2),
        fixed(tables_height),
    ];
    let [title, heat, lane, stalls, time, legend, overall, tables] =
        Layout::vertical(heights).areas(area);
    let chart =
        |area: Rect| Rect { x: area.x + AXIS_WIDTH, width: area.width - AXIS_WIDTH, ..area };

    let (name, facts) = describe(series, subject);
    for (index, text) in about.iter().enumerate() {
        painter.text(line(title, index + 1), text, theme.faint());
    }
    let rest = painter.text(line(title, 0), &name, theme.strong());
    painter.text(rest, &format!("  {}", facts.join(" · ")), theme.faint());
    let axis = series.axis(&[subject]);
    let grid = series.grid(&[subject], axis, bands(heat.height, theme));
    painter.heatmap(chart(heat), &grid, most([&grid]));
    painter.latency_axis(chart(heat), axis);
    painter.labelled_lane(chart(lane), &series.lane(&gpus));
    painter.stalls(chart(stalls), series, &gpus);
    painter.time_axis(chart(time), series);
    let rest = painter.text_right(legend, &gpu_signals(series, subject), theme.faint());
    painter.legend(chart(rest), most([&grid]), series.window);

    for (index, text) in whole_trace(series, &figures).iter().enumerate() {
        painter.text(line(overall, index), text, Style::new());
    }
    let [left_area, right_area] =
        Layout::horizontal([fixed(36), Constraint::Fill(1)]).spacing(2).areas(tables);
    for (area, lines) in [(left_area, left), (right_area, right)] {
        for (index, (is_heading, text)) in lines.into_iter().enumerate() {
            painter.text(
                line(area, index),
                &format!("{text:<0$}", area.width.into()),
                if is_heading { theme.bar() } else { Style::new() },
            );
        }
    }
}

fn describe(series: &Series, subject: Subject) -> (String, Vec<String>) {
    let Analysis { catalog, scope, .. } = series.analysis;
    match subject {
        Subject::Selected => ("All selected processes".into(), Vec::new()),
        Subject::Data(place) | Subject::Metadata(place) => {
            let kind = if subject == Subject::Data(place) {
                "waits for data"
            } else {
                "waits for metadata"
            };
            let mount = catalog
                .mount(place)
                .into_iter()
                .flat_map(|mount| [mount.filesystem.clone(), mount.source.clone()]);
            (catalog.place_name(place), [kind.to_owned()].into_iter().chain(mount).collect())
        }
        Subject::Device(id) => {
            let connection = |device: &Device| {
                fabric::connection(&device.transport, &device.nvme.clone().unwrap_or_default())
            };
            (
                catalog.device_name(id).to_owned(),
                catalog.devices.get(&id).map(connection).unwrap_or_default(),
            )
        }
        Subject::Owner(id) => {
            let process = catalog.process(id);
            let inferred = |kind| if kind == TieKind::Inferred { " (inferred)" } else { "" };
            let facts = [
                scope
                    .ties
                    .of(id)
                    .map(|tie| format!("GPU {}{}", list(&tie.gpus), inferred(tie.kind))),
                Some(catalog.identity(id).phrases().join(", ")).filter(|text| !text.is_empty()),
                process
                    .and_then(|facts| facts.exited_ns)
                    .map(|at_ns| format!("exited at {}", units::clock(at_ns))),
                process
                    .and_then(|facts| facts.namespace_pid)
                    .map(|pid| format!("PID {pid} in its container")),
                process.and_then(|facts| {
                    Some(format!("child of {} {}", facts.parent.pid()?, catalog.name(facts.parent)))
                }),
                catalog.cgroup(id).map(|path| format!("cgroup {path}")),
            ];
            (owner_label(series, id), facts.into_iter().flatten().collect())
        }
    }
}

/// Lines that describe a device, and a table of its NVMe queues.
fn about_device(series: &Series, subject: Subject) -> Option<(Vec<String>, Vec<String>)> {
    let Subject::Device(id) = subject else { return None };
    let summary = series.analysis.brief_of(&series.analysis.totals);
    let row = summary.devices.iter().find(|row| row.id == id)?;
    let identity = fabric::identity(
        &row.model,
        &row.nvme.as_ref().map(|nvme| nvme.facts.clone()).unwrap_or_default(),
    );
    let lines = [identity, fabric::measurements(row)].into_iter().filter(|parts| !parts.is_empty());
    Some((
        lines.map(|parts| parts.join(" · ")).collect(),
        fabric::queues([row]).without_first_column().tight().lines(),
    ))
}

fn calls(analysis: &Analysis, place: Place) -> Vec<String> {
    let mounts = analysis.brief_of(&analysis.totals).mounts;
    let table = waits::calls(mounts.iter().filter(|mount| mount.place == place));
    table.without_first_column().tight().lines().into_iter().take(1 + DEVICES_LISTED).collect()
}

/// What else the driver says of the subject's GPU.
fn gpu_signals(series: &Series, subject: Subject) -> String {
    use crate::model::GpuSignal::{MemoryActivity, PcieRx, SmActivity};
    let [gpu] = Vec::from_iter(series.gpus(subject))[..] else { return String::new() };
    let share = |signal| units::percent(series.recent.gpu_share(gpu, signal));
    let pcie = or_dash(series.recent.gpu_mean(gpu, PcieRx), |rate| units::rate(rate as u64));
    format!("SM {}  memory {}  PCIe in {pcie}", share(SmActivity), share(MemoryActivity))
}

fn whole_trace(series: &Series, figures: &OpFigures) -> [String; 2] {
    let totals = format!(
        "Whole trace: {}, {}, size {}, {} sequential, {}",
        units::plural(figures.ios.max(figures.requests), units::op(series.app.op)),
        units::bytes(figures.bytes),
        or_dash(figures.request_bytes, |sizes| units::bytes(sizes.p50)),
        units::percent(figures.sequential),
        units::plural(figures.errors, "error"),
    );
    let layers = figures.layers_us.as_ref().map(|layers| {
        let [throttle, stacked, scheduler, device] = layers.in_order().map(|time| or_dash(time, units::time_us));
        format!("Mean: throttle {throttle} + stacked {stacked} + scheduler {scheduler} + device {device}")
    });
    [totals, layers.unwrap_or_default()]
}

fn percentiles(stats: &IoStats) -> Vec<String> {
    let mut table = Table::new("<TIME P50 P95 P99 MAX").tight();
    for time in Time::ALL {
        let times = Percentiles::of(time.of(stats)).map(Percentiles::ranks);
        let cells = (0..4)
            .map(|rank| format!("{:>6}", or_dash(times, |times| units::time_ns(times[rank]))));
        table.add([time.name().to_owned()].into_iter().chain(cells));
    }
    table.lines()
}

/// The devices that its I/O went through, with its own figures on each.
fn devices(series: &Series, subject: Subject) -> Vec<String> {
    let Analysis { scope, totals, catalog, .. } = series.analysis;
    let mut used: std::collections::BTreeMap<DeviceId, IoStats> = Default::default();
    for (cell, stats, _) in
        scope.keyed_cells(&totals.counts, subject).filter(|(cell, ..)| cell.op == series.app.op)
    {
        used.entry(cell.device).or_default().merge(stats);
    }
    let mut used: Vec<_> = used
        .into_iter()
        .map(|(id, stats)| (id, OpFigures::new(series.analysis, totals, &stats)))
        .collect();
    used.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.times().map(|times| times.p99)));
    let mut table = Table::new("<DEVICE COUNT P99 BUSY").tight();
    for (id, figures) in used.iter().take(DEVICES_LISTED) {
        table.add([
            format!("{:<15}", units::fit(catalog.device_name(*id), 15)),
            units::count(figures.ios.max(figures.requests) as f64),
            or_dash(figures.times(), |times| units::time_us(times.p99)),
            units::percent(series.analysis.busy(totals, id.disk())),
        ]);
    }
    table.lines()
}

fn slowest(analysis: &Analysis, stats: &IoStats) -> Vec<String> {
    let mut table = Table::new("SLOWEST AT SIZE SECTOR <ON").tight();
    for io in &stats.slowest {
        let nvme_error =
            io.request.and_then(|request| request.nvme_status).filter(|&status| status != 0);
        let served_on =
            analysis.catalog.device_name(io.request.map_or(io.device, |request| request.device));
        let outcome = nvme_error.map_or(
            codes::block_error(io.status).unwrap_or(served_on).to_owned(),
            codes::nvme_status,
        );
        table.add([
            units::time_ns(io.latency_ns),
            units::clock(io.ended_ns),
            units::bytes(io.bytes.into()),
            io.sector.to_string(),
            outcome,
        ]);
    }
    table.lines()
}
