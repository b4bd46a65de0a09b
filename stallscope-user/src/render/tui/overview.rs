//! A large heatmap of the row under the cursor, above a compact one for each row.

use ratatui::{
    layout::{Constraint, Layout, Rect},
    style::Style,
};

use super::{
    app::{List, Page},
    chart::{AXIS_WIDTH, Painter, bands, line},
    rows::{self, Row},
    theme::Theme,
    view::{Grid, View, most},
};
use crate::{
    query::{Percentiles, RECENT_NS, Sort, Subject},
    render::{
        heatmap::LatencyAxis,
        units::{self, list, or_dash},
    },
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

/// Some lines, parted into its figures and its chart.
pub fn halves(area: Rect) -> (Rect, Rect) {
    let gutter = gutter(area.width);
    (
        Rect { x: area.x + 1, width: gutter - 2, ..area },
        Rect { x: area.x + gutter, width: columns(area.width), ..area },
    )
}

pub fn draw(painter: &mut Painter, area: Rect, view: &View, state: &mut List) {
    let groups = rows::groups(view);
    let needed =
        if view.app.page == Page::Devices { 0 } else { rows::fewest_lines(&groups) as u16 };
    // Seeing every GPU at once matters more than the large heatmap.
    let spare = area.height.saturating_sub(2 + needed);
    let focus_height = if spare < FOCUS_LINES {
        0
    } else {
        (area.height * 2 / 5).clamp(FOCUS_LINES, 16).min(spare)
    };
    let heights = [
        Constraint::Length(focus_height),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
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
    let grid =
        |row: &Row, area: Rect| view.grid(&row.subjects, axis, bands(area.height, view.app.theme));
    let grids: Vec<Grid> = placed
        .iter()
        .map(
            |(index, area)| {
                if rows[*index].is_heading() { Grid::new() } else { grid(&rows[*index], *area) }
            },
        )
        .collect();
    let most = most(&grids);
    for (&(index, area), grid) in placed.iter().zip(&grids) {
        draw_row(painter, area, view, &rows[index], index == state.cursor);
        let theme = Theme { is_striped: index % 2 == 1, ..painter.theme };
        Painter { buffer: painter.buffer, theme }.heatmap(halves(area).1, grid, most);
    }
    if placed.iter().all(|(index, _)| rows[*index].is_heading()) {
        let hint = format!(
            "No {}s here yet. r and w switch between reads and writes.",
            units::op(view.app.op)
        );
        painter.text(
            line(Rect { x: body.x + 1, width: body.width - 1, ..body }, placed.len() + 1),
            &hint,
            view.app.theme.faint(),
        );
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
    state.first_shown = state
        .first_shown
        .min(state.cursor)
        .max((state.cursor + 1).saturating_sub(lines))
        .min(rows.len().saturating_sub(lines));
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
    let marked = |name: &str, sort| {
        if app.sort == sort && app.page == Page::Processes {
            format!("▾{name}")
        } else {
            name.to_owned()
        }
    };
    let (name, second) = if app.page == Page::Devices {
        ("DEVICE, MOUNT, PEER", "BUSY")
    } else {
        ("PID NAME", "SOURCE")
    };
    let cells = [
        second,
        &marked("IOPS", Sort::Iops),
        &marked("BYTES", Sort::Throughput),
        &marked("P99", Sort::P99),
    ];
    let rest = painter.text_right(figures, &fitted(figures.width, cells), style);
    let has_no_column =
        app.sort == Sort::Throughput && figures.width < 50 && app.page == Page::Processes;
    painter.text(
        rest,
        &if has_no_column { format!("{name} ▾bytes") } else { marked(name, Sort::Pid) },
        style,
    );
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
        let cells = [
            units::printable(&second),
            units::count(recent.iops),
            units::rate(recent.bytes_per_s),
            p99,
        ];
        let style = if row.has_exited { theme.faint() } else { Style::new() };
        let rest = painter.text_right(
            first_line,
            &fitted(figures.width, cells.each_ref().map(String::as_str)),
            style,
        );
        painter.text(rest, &row.label, style);
        if area.height > 1 {
            // Parts the heatmaps of neighbouring rows.
            for index in 0..usize::from(area.height) {
                let bracket = if index == 0 {
                    "╭"
                } else if index + 1 == usize::from(area.height) {
                    "╰"
                } else {
                    "│"
                };
                painter.text(
                    line(Rect { x: chart.x - 1, width: 1, ..chart }, index),
                    bracket,
                    theme.faint(),
                );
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
    let heights = [
        Constraint::Fill(1),
        Constraint::Length(track_height),
        Constraint::Length(track_height.min(1)),
        Constraint::Length(1),
    ];
    let [heat, track, stalls, time] = Layout::vertical(heights).areas(chart);
    let grid = view.grid(&row.subjects, axis, bands(heat.height, theme));
    painter.heatmap(heat, &grid, most([&grid]));
    painter.latency_axis(heat, axis);
    painter.labelled_track(track, &view.utilization(&row.gpus));
    painter.stalls(stalls, view, &row.gpus);
    painter.time_axis(time, view);

    let figures = Rect { width: figures.width - AXIS_WIDTH, ..figures };
    painter.legend(Rect { y: time.y, height: 1, ..figures }, most([&grid]), view.viewport);
    let (recent, times) = view.recent(&row.subjects);
    let at = |part: fn(Percentiles) -> u64| or_dash(times.map(part), units::time_ns);
    let pairs = [
        [("IOPS", units::count(recent.iops)), ("bytes", units::rate(recent.bytes_per_s))],
        [("p50", at(|times| times.p50)), ("p95", at(|times| times.p95))],
        [("p99", at(|times| times.p99)), ("max", at(|times| times.max))],
        [
            ("size", or_dash(recent.request_bytes, |sizes| units::bytes(sizes.p50))),
            ("depth", or_dash(recent.device_us, |_| format!("{:.2}", recent.queue_depth))),
        ],
    ];
    let top = usize::from(area.height > FOCUS_LINES);
    painter.text(line(figures, top), row.label.trim_start_matches([' ', '└', '▸']), theme.strong());
    let covered = format!(
        "{}s in the last {}",
        units::op(view.app.op),
        units::time_ns(RECENT_NS.max(view.step_ns()))
    );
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
