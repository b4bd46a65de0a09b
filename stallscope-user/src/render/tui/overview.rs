//! A large heatmap of the row under the cursor, above a compact one for each row.

use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Style,
};

use super::{
    app::{List, Page},
    chart::{AXIS_WIDTH, Painter, bands, line},
    rows::{self, Row},
    theme::Theme,
    view::{Grid, View, most},
};
use crate::query::{RECENT_NS, Sort, Subject};
use crate::render::{
    heatmap::LatencyAxis,
    units::{self, list, or_dash},
};

/// The large heatmap needs this many lines, its GPU track and time axis included.
const FOCUS_LINES: u16 = 8;
const TALLEST_ROW: usize = 3;

/// The width of the figures to the left of the charts.
fn gutter(width: u16) -> u16 {
    match width {
        ..78 => 34,
        78..110 => 44,
        110.. => 58,
    }
}

pub fn columns(width: u16) -> u16 {
    width - gutter(width) - 1
}

/// Parts an area into its figures and its chart.
pub fn halves(area: Rect) -> (Rect, Rect) {
    let gutter = gutter(area.width);
    let figures = Rect { x: area.x + 1, width: gutter - 2, ..area };
    (figures, Rect { x: area.x + gutter, width: columns(area.width), ..area })
}

pub fn draw(painter: &mut Painter, area: Rect, view: &View, state: &mut List) {
    let groups = rows::groups(view);
    let needed =
        if view.app.page == Page::Devices { 0 } else { rows::fewest_lines(&groups) as u16 };
    // Seeing every GPU at once matters more than the large heatmap.
    let spare = area.height.saturating_sub(2 + needed);
    let wanted = (area.height * 2 / 5).clamp(FOCUS_LINES, 16);
    let focus_height = if spare < FOCUS_LINES { 0 } else { wanted.min(spare) };
    let heights = [Length(focus_height), Length(1), Fill(1), Length(1)];
    let [focus, headings, body, axis_line] = Layout::vertical(heights).areas(area);

    let rows = if view.app.page == Page::Devices {
        rows::devices(view).into_iter().chain(rows::targets(view)).collect()
    } else {
        rows::processes(view, &groups, body.height.into())
    };
    state.replace(rows.iter().map(|row| (row.id, row.group)).collect());
    let all: Vec<Subject> =
        rows.iter().filter(|row| !row.is_heading()).flat_map(|row| row.subjects.clone()).collect();
    let axis = view.axis(&all);

    let placed = place(&rows, state, body);
    let grid = |&(index, area): &(usize, Rect)| match &rows[index] {
        row if row.is_heading() => Grid::new(),
        row => view.grid(&row.subjects, axis, bands(area.height, view.app.theme)),
    };
    let grids = Vec::from_iter(placed.iter().map(grid));
    let most = most(&grids);
    for (&(index, area), grid) in placed.iter().zip(&grids) {
        draw_row(painter, area, view, &rows[index], index == state.cursor);
        let theme = Theme { is_striped: index % 2 == 1, ..painter.theme };
        Painter { buffer: painter.buffer, theme }.heatmap(halves(area).1, grid, most);
    }
    if placed.iter().all(|(index, _)| rows[*index].is_heading()) {
        let op = units::op(view.app.op);
        let hint = format!("No {op}s here yet. r and w switch between reads and writes.");
        let indented = Rect { x: body.x + 1, width: body.width - 1, ..body };
        painter.text(line(indented, placed.len() + 1), &hint, view.app.theme.faint());
    }
    if let Some(row) = rows.get(state.cursor).filter(|_| focus_height != 0) {
        draw_focus(painter, focus, view, row, axis);
    }
    let hidden = (state.first_shown, rows.len() - state.first_shown - placed.len());
    draw_headings(painter, headings, view, axis, hidden);
    let (figures, chart) = halves(axis_line);
    painter.legend(figures, most, view.viewport);
    painter.time_axis(chart, view);
}

/// The rows that fit and their places, scrolled to keep the cursor in view.
fn place(rows: &[Row], state: &mut List, body: Rect) -> Vec<(usize, Rect)> {
    let (lines, headings) =
        (usize::from(body.height), rows.iter().filter(|row| row.is_heading()).count());
    let row_height =
        (lines.saturating_sub(headings) / (rows.len() - headings).max(1)).clamp(1, TALLEST_ROW);
    let near_cursor =
        state.first_shown.min(state.cursor).max((state.cursor + 1).saturating_sub(lines));
    state.first_shown = near_cursor.min(rows.len().saturating_sub(lines));
    let mut y = body.y;
    let placed = rows.iter().enumerate().skip(state.first_shown).map(|(index, row)| {
        let height = if row.is_heading() { 1 } else { row_height as u16 };
        y += height;
        (index, Rect { y: y - height, height, ..body })
    });
    placed.take_while(|(_, area)| area.bottom() <= body.bottom()).collect()
}

/// The figures that fit beside a name: device, IOPS, throughput and p99, each with its width.
fn fitted(gutter_width: u16, [device, iops, rate, p99]: [&str; 4]) -> String {
    match gutter_width {
        ..40 => format!(" {iops:>5} {p99:>6}"),
        40..50 => format!(" {:<7} {iops:>5} {p99:>6}", units::fit(device, 7)),
        50.. => format!(" {:<9} {iops:>5} {rate:>9} {p99:>6}", units::fit(device, 9)),
    }
}

fn draw_headings(
    painter: &mut Painter,
    area: Rect,
    view: &View,
    axis: LatencyAxis,
    (above, below): (usize, usize),
) {
    let (app, (figures, chart)) = (view.app, halves(area));
    let style = app.theme.bar();
    painter.buffer.set_style(area, style);
    let is_sorted_by = |sort| app.sort == sort && app.page == Page::Processes;
    let marked = |name: &str, sort| format!("{}{name}", if is_sorted_by(sort) { "▾" } else { "" });
    let (name, second) = match app.page {
        Page::Devices => ("DEVICE, MOUNT, PEER", "BUSY"),
        _ => ("PID NAME", "SOURCE"),
    };
    let (iops, bytes) = (marked("IOPS", Sort::Iops), marked("BYTES", Sort::Throughput));
    let cells = fitted(figures.width, [second, &iops, &bytes, &marked("P99", Sort::P99)]);
    let rest = painter.text_right(figures, &cells, style);
    let has_no_column = is_sorted_by(Sort::Throughput) && figures.width < 50;
    let name = if has_no_column { format!("{name} ▾bytes") } else { marked(name, Sort::Pid) };
    painter.text(rest, &name, style);
    let more = [(above, '↑'), (below, '↓')]
        .map(|(rows, arrow)| if rows == 0 { String::new() } else { format!(" {rows}{arrow}") });
    let rest = painter.text_right(chart, &more.concat(), style);
    painter.text(rest, &format!("LATENCY, {}", axis.range()), style);
}

fn draw_row(painter: &mut Painter, area: Rect, view: &View, row: &Row, has_cursor: bool) {
    let (theme, (figures, chart)) = (view.app.theme, halves(area));
    let first_line = line(figures, 0);
    if row.is_heading() {
        let mut rest = first_line;
        if !row.gpus.is_empty() {
            let busy = format!(" busy {:>4}", units::percent(view.recent_utilization(&row.gpus)));
            rest = painter.text_right(rest, &busy, theme.strong());
            painter.track(chart, &view.utilization(&row.gpus));
        }
        painter.text(rest, &row.label, theme.strong());
    } else {
        let (recent, times) = view.recent(&row.subjects);
        let second = match row.subjects[..] {
            [Subject::Device(id)] => units::percent(view.recent_busy(id)),
            [Subject::Data(_) | Subject::Metadata(_)] => units::DASH.into(),
            _ => list(view.sources(&row.subjects)),
        };
        let p99 = or_dash(times, |times| units::time_ns(times.p99));
        let (iops, rate) = (units::count(recent.iops), units::rate(recent.bytes_per_s));
        let cells = fitted(figures.width, [&units::printable(&second), &iops, &rate, &p99]);
        let style = if row.has_exited { theme.faint() } else { Style::new() };
        let rest = painter.text_right(first_line, &cells, style);
        painter.text(rest, &row.label, style);
        if area.height > 1 {
            // Parts the heatmaps of neighbouring rows.
            let edge = Rect { x: chart.x - 1, width: 1, ..chart };
            for index in 0..area.height {
                let bracket = match index {
                    0 => "╭",
                    _ if index + 1 == area.height => "╰",
                    _ => "│",
                };
                painter.text(line(edge, index.into()), bracket, theme.faint());
            }
        }
    }
    if has_cursor {
        painter.buffer.set_style(first_line, theme.cursor());
    }
}

fn draw_focus(painter: &mut Painter, area: Rect, view: &View, row: &Row, axis: LatencyAxis) {
    let (theme, (figures, chart)) = (view.app.theme, halves(area));
    let track_height = if row.gpus.is_empty() { 0 } else { 1 + u16::from(area.height >= 12) };
    let heights = [Fill(1), Length(track_height), Length(track_height.min(1)), Length(1)];
    let areas @ [_, _, _, time] = Layout::vertical(heights).areas(chart);
    let most = painter.large_chart(areas, view, &row.subjects, &row.gpus, axis);

    let figures = Rect { width: figures.width - AXIS_WIDTH, ..figures };
    painter.legend(Rect { y: time.y, height: 1, ..figures }, most, view.viewport);
    let (recent, times) = view.recent(&row.subjects);
    let [p50, p95, p99, max] = units::percentiles(times, units::time_ns);
    let pairs = [
        [("IOPS", units::count(recent.iops)), ("bytes", units::rate(recent.bytes_per_s))],
        [("p50", p50), ("p95", p95)],
        [("p99", p99), ("max", max)],
        [
            ("size", or_dash(recent.request_bytes, |sizes| units::bytes(sizes.p50))),
            ("depth", or_dash(recent.device_us, |_| format!("{:.2}", recent.queue_depth))),
        ],
    ];
    let top = usize::from(area.height > FOCUS_LINES);
    painter.text(line(figures, top), row.label.trim_start_matches([' ', '└', '▸']), theme.strong());
    let length = units::time_ns(RECENT_NS.max(view.step_ns()));
    let covered = format!("{}s in the last {length}", units::op(view.app.op));
    painter.text(line(figures, top + 1), &covered, theme.faint());
    for (index, pair) in pairs.iter().enumerate() {
        let mut rest = line(figures, top + 2 + index);
        for ((name, value), width) in pair.iter().zip([5, 6]) {
            rest = painter.text(rest, &format!("{name:<width$}"), theme.faint());
            rest = painter.text(rest, &format!("{value:<7}"), Style::new());
            rest = painter.text(rest, " ", Style::new());
        }
    }
}
