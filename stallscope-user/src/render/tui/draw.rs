//! The frame around the overview or the detail: title, verdict, keys and help.

use std::ops::Range;

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Margin, Rect},
    style::Style,
    widgets::{Block, Clear, Widget},
};

use super::{
    app::{App, KEYS, Page, Position, REPLAY_KEYS},
    chart::{Painter, line},
    code, detail, node, overview,
    view::View,
};
use crate::model::{SECOND_NS, timestamp};
use crate::query::{JUDGED_NS, Observation, RECENT_NS, Summary, Text, Trace};
use crate::render::{fabric, units, words::headline};

pub const SMALLEST: (u16, u16) = (60, 16);
/// From this height on, there is room for more than the verdict.
const TALL: u16 = 30;
const NOTICE_LINES: usize = 2;
/// The summary repeats every note.
const NOTE_SHOWN_NS: u64 = 8 * SECOND_NS;

pub fn draw(buffer: &mut Buffer, app: &mut App, trace: &Trace) {
    let screen = buffer.area;
    let mut painter = Painter { buffer, theme: app.theme };
    if screen.width < SMALLEST.0 || screen.height < SMALLEST.1 {
        let text = format!("Needs {}x{}; q quits", SMALLEST.0, SMALLEST.1);
        painter.text(line(screen, 0), &text, Style::new());
        return;
    }
    let mut list = std::mem::take(&mut app.list);
    let columns = if app.opened.is_some() { detail::columns } else { overview::columns };
    let view = View::new(app, trace, columns(screen.width).into());
    let summary = view.summary();

    let mut findings = verdict(&view, &summary, screen);
    findings.extend(notices(&view, &summary).into_iter().take(NOTICE_LINES));
    let has_panel = app.opened.is_none() && app.page == Page::Processes;
    let heights = [
        Constraint::Length(1),
        Constraint::Length(findings.len() as u16),
        Constraint::Length(if has_panel { code::height(&summary, screen.height) } else { 0 }),
        Constraint::Fill(1),
        Constraint::Length(app.position.is_some().into()),
        Constraint::Length(1),
    ];
    let [title, top, panel, body, position, keys] = Layout::vertical(heights).areas(screen);

    draw_title(&mut painter, title, app, trace);
    for (index, (text, style)) in findings.iter().enumerate() {
        painter.text(line(top.inner(Margin::new(1, 0)), index), text, *style);
    }
    code::draw(&mut painter, panel, &summary, &window(&view, JUDGED_NS));
    match app.opened {
        Some(subject) => detail::draw(&mut painter, body, &view, &summary, subject),
        None if app.page == Page::Node => {
            node::draw(&mut painter, body, &view, &summary, &mut list.first_shown)
        }
        None => overview::draw(&mut painter, body, &view, &mut list),
    }
    if let Some(whole) = &app.position {
        draw_position(&mut painter, position, whole, view.viewport.span());
    }
    draw_keys(&mut painter, keys, app);
    if app.shows_help {
        draw_help(&mut painter, screen, app);
    }
    app.list = list;
}

/// The time that a figure covers, which is at least one interval.
fn window(view: &View, length_ns: u64) -> String {
    units::time_ns(length_ns.max(view.step_ns()))
}

fn verdict(view: &View, summary: &Summary, screen: Rect) -> Vec<(String, Style)> {
    let (app, strong) = (view.app, view.app.theme.strong());
    if app.end_ns() == 0 {
        return vec![("Attached; waiting for the first interval".into(), strong)];
    } else if summary.jobs.is_empty() {
        return vec![(headline::gpu_and_latency(summary, app.op), strong)];
    }
    let judged = window(view, JUDGED_NS);
    let step =
        summary.steps().map(|steps| format!(", {} a step", units::time_us(steps.step_us.mean)));
    let step = step.unwrap_or_default();
    let sentence = units::printable(&format!("Last {judged}{step}: {}", summary.verdict));
    let wrapped = textwrap::wrap(&sentence, usize::from(screen.width) - 2);
    // Always two lines, so that nothing jumps when the sentence changes.
    let mut lines = vec![(wrapped[0].to_string(), strong), (wrapped[1..].join(" "), strong)];
    if screen.height >= TALL {
        let recent = headline::gpu_and_latency(summary, app.op);
        lines.push((format!("Last {}: {recent}", window(view, RECENT_NS)), Style::new()));
        // The code has its panel.
        let is_other = |Text(line): &&Text<_>| !matches!(line, Observation::Code(_));
        let evidence = summary.verdict.evidence.iter().find(is_other);
        lines
            .extend(evidence.map(|Text(line)| (units::printable(&line.to_string()), Style::new())));
        lines.extend(summary.steps().map(|steps| (steps.to_string(), Style::new())));
    }
    lines
}

/// The most urgent first.
fn notices(view: &View, summary: &Summary) -> Vec<(String, Style)> {
    let app = view.app;
    let at_end = app.position.as_ref().filter(|whole| app.end_ns() == whole.end_ns);
    let gap = at_end.and_then(|whole| whole.gap.clone());
    let warnings = gap.into_iter().chain(headline::warnings(summary));
    let mut lines = Vec::from_iter(warnings.map(|text| (format!("! {text}"), app.theme.warning())));
    let event = view.events(view.viewport.span()).next_back();
    lines.extend(event.map(|(_, event)| (format!("▲ {}", fabric::event(&event)), Style::new())));
    let is_fresh = |at_ns: u64| (at_ns..at_ns + NOTE_SHOWN_NS).contains(&app.end_ns());
    let notes = app.notes.iter().rev().filter(|(at_ns, _)| is_fresh(*at_ns));
    lines.extend(notes.map(|(_, note)| (note.clone(), app.theme.faint())));
    lines
}

fn draw_title(painter: &mut Painter, area: Rect, app: &App, trace: &Trace) {
    let style = app.theme.bar();
    painter.buffer.set_style(area, style);
    let clock = units::clock(app.end_ns());
    let state = match &app.position {
        Some(_) => units::utc(&timestamp(trace.header().started_unix_ns + app.end_ns())),
        None if app.paused_at_ns.is_some() => format!("PAUSED {clock}"),
        None => format!("live {clock}"),
    };
    let right = format!("  {}s · {} time · {state} ", units::op(app.op), app.time);
    let rest = painter.text_right(area, &right, style);
    let rest = painter.text(rest, " stallscope ", style.patch(app.theme.strong()));
    let header = trace.header();
    painter.text(rest, &format!(" {} on {}", header.selection.description, header.host), style);
}

/// The whole recording on one line: its stalls, and the part that is on screen.
fn draw_position(painter: &mut Painter, area: Rect, whole: &Position, shown: Range<u64>) {
    let theme = painter.theme;
    let state = match whole {
        Position { is_loading: true, .. } => "loading",
        Position { remark: Some(remark), .. } => remark,
        Position { is_playing: true, .. } => "playing",
        _ => "paused",
    };
    let [at, end] = [shown.end.min(whole.end_ns), whole.end_ns].map(units::clock);
    let bar = painter.text(area, &format!(" {at:>0$}/{end} ", end.len()), theme.strong());
    let bar = painter.text_right(bar, &format!(" {state:>15} "), theme.strong());
    for (index, x) in (0..).zip(bar.x..bar.right()) {
        let [from_ns, to_ns] =
            [index, index + 1].map(|edge| whole.end_ns / u64::from(bar.width) * edge);
        let touches = |span: &Range<u64>| span.start < to_ns && from_ns < span.end;
        let (symbol, style) = match (whole.stalls.iter().any(touches), touches(&shown)) {
            (true, true) => ('█', theme.warning()),
            (true, false) => ('━', theme.warning()),
            (false, true) => ('░', Style::new()),
            (false, false) => ('─', theme.faint()),
        };
        painter.buffer[(x, bar.y)].set_char(symbol).set_style(style);
    }
}

fn draw_keys(painter: &mut Painter, area: Rect, app: &App) {
    let first: &[_] = match (app.opened, app.page) {
        (Some(_), _) => &[("Esc", "back"), ("↑↓", "next")],
        (None, Page::Processes) => &[("Enter", "open"), ("Tab", "storage"), ("s", "sort")],
        (None, Page::Devices) => &[("Enter", "open"), ("Tab", "node")],
        (None, Page::Node) => &[("Tab", "processes")],
    };
    let pause = if app.paused_at_ns.is_some() { "resume" } else { "pause" };
    let live = [("Space", pause), ("r/w", "op"), ("t", "time"), ("←→", "scroll"), ("-+", "zoom")];
    let keys = match &app.position {
        None => [first, &live].concat(),
        Some(whole) => {
            let play = if whole.is_playing { "pause" } else { "play" };
            [&[("n", "next stall"), ("←→", "seek"), ("-+", "zoom"), ("Space", play)], first]
                .concat()
        }
    };
    let mut rest = painter.text_right(area, " ? keys  q quit ", Style::new());
    for (key, action) in keys {
        if usize::from(rest.width) >= key.chars().count() + action.len() + 3 {
            rest = painter.text(rest, &format!(" {key}"), app.theme.strong());
            rest = painter.text(rest, &format!(" {action} "), app.theme.faint());
        }
    }
}

fn draw_help(painter: &mut Painter, screen: Rect, app: &App) {
    const MARKS: [&str; 4] = [
        "Heatmaps: time across, latency up, count as colour.",
        "GPU tracks: height is utilization; _ idle, - unknown.",
        "Time axis: ━ the GPU stalls, ▲ an NVMe event.",
        "After a PID: † exited, ~ its GPU is inferred.",
    ];
    let own: &[_] = if app.position.is_some() { &REPLAY_KEYS } else { &[] };
    let common = KEYS.iter().filter(|(key, _)| own.iter().all(|(other, _)| other != key));
    let keys: Vec<_> = common.chain(own).collect();
    let height = (keys.len() + MARKS.len() + 3) as u16;
    let area = screen.centered(Constraint::Length(57), Constraint::Length(height));
    Clear.render(area, painter.buffer);
    Block::bordered().title(" Keys ").render(area, painter.buffer);
    let inside = area.inner(Margin::new(2, 1));
    for (index, (key, action)) in keys.iter().enumerate() {
        let rest = painter.text(line(inside, index), &format!("{key:<7}"), painter.theme.strong());
        painter.text(rest, action, Style::new());
    }
    for (index, mark) in MARKS.iter().enumerate() {
        painter.text(line(inside, keys.len() + 1 + index), mark, painter.theme.faint());
    }
}
