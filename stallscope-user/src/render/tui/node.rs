//! The node's page: its health on the same time axis, then the ranks' CUDA calls, fabric time, the
//! target and events.

use ratatui::{layout::Rect, style::Style};

use super::{
    chart::{Painter, line},
    overview::halves,
    view::View,
};
use crate::model::{LinkSignal, Signal};
use crate::query::{SignalSeries, Subject, Summary};
use crate::render::{cuda, fabric, units};

/// A signal's track. It is full at `full`, or else at the highest value on screen.
struct Track {
    label: String,
    values: Vec<Option<f64>>,
    full: Option<f64>,
    format: fn(f64) -> String,
}

fn tracks(view: &View) -> Vec<Track> {
    let share: fn(f64) -> String = |ns_per_second| units::percent(Some(ns_per_second / 1e9));
    let per_second: fn(f64) -> String = |rate| units::count(rate) + "/s";
    let track = |SignalSeries { signal, values, has_risen, capacity_bytes_per_s: capacity }| {
        let (label, full, format): (String, _, fn(f64) -> String) = match signal {
            Signal::InterruptNs => ("CPU in interrupts".into(), Some(1e9), share),
            Signal::SoftirqNs => ("CPU in softirqs".into(), Some(1e9), share),
            Signal::SomeIoPressureNs => ("I/O pressure".into(), Some(1e9), share),
            Signal::TcpRetransmits => ("TCP retransmits".into(), None, per_second),
            Signal::RoundTripUs(id) => {
                let label = format!("{} round trip", view.trace.device_name(*id));
                (label, None, |us| units::time_us(us as u64))
            }
            _ if !has_risen => return None,
            Signal::Link(name, direction @ (LinkSignal::RxBytes | LinkSignal::TxBytes)) => {
                let speed =
                    capacity.map_or(String::new(), |rate| format!(", of {}Gb/s", rate / 125e6));
                let way = if *direction == LinkSignal::RxBytes { "in" } else { "out" };
                (format!("{name} {way}{speed}"), capacity, |rate| units::rate(rate as u64))
            }
            Signal::Link(name, LinkSignal::Drops) => (format!("{name} drops"), None, per_second),
            Signal::Link(name, LinkSignal::Errors) => (format!("{name} errors"), None, per_second),
            Signal::RdmaCounter(port, counter) => (format!("{port} {counter}"), None, per_second),
            _ => return None,
        };
        Some(Track { label, values, full, format })
    };
    view.signals().filter_map(track).collect()
}

/// `first` is the first line to show, and is held to what there is.
pub fn draw(painter: &mut Painter, area: Rect, view: &View, recent: &Summary, first: &mut usize) {
    let (theme, tracks) = (view.app.theme, tracks(view));
    let (figures, chart) = halves(area);
    painter.buffer.set_style(line(area, 0), theme.bar());
    painter.text(line(figures, 0), "NODE AND FABRIC", theme.bar());
    painter.time_axis(line(chart, 1), view);
    let gpus = view.trace.gpus_of(Subject::Selected);
    let top = 2 + usize::from(!gpus.is_empty());
    if !gpus.is_empty() {
        let busy = units::percent(view.recent_utilization(&gpus));
        let rest = painter.text_right(line(figures, 2), &busy, Style::new());
        painter.text(rest, "GPU busy", Style::new());
        painter.track(line(chart, 2), &view.utilization(&gpus));
    }

    let past = view.events(0..view.app.end_ns() + 1).rev();
    let sections = [
        ("CUDA CALLS", cuda::calls(recent).lines()),
        ("CUFILE CALLS", cuda::cufile(recent).lines()),
        ("MEAN FABRIC TIME", fabric::fabric_time(recent).lines()),
        ("AS A TARGET", fabric::target(recent).lines()),
        ("EVENTS, LATEST FIRST", past.map(|(_, event)| fabric::event(&event)).collect()),
    ];
    let mut texts = Vec::new();
    for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        texts.push((title.to_owned(), theme.strong()));
        texts.extend(lines.into_iter().map(|text| (text, Style::new())));
    }
    let (room, lines) = (usize::from(area.height).saturating_sub(top), tracks.len() + texts.len());
    *first = (*first).min(lines.saturating_sub(room));
    for (index, row) in (*first..lines).zip(top..top + room) {
        let Some(track) = tracks.get(index) else {
            let (text, style) = &texts[index - tracks.len()];
            painter.text(line(Rect { width: area.width - 2, ..figures }, row), text, *style);
            continue;
        };
        let values = &track.values;
        let latest = units::or_dash(values.iter().rev().find_map(|value| *value), track.format);
        let rest = painter.text_right(line(figures, row), &format!(" {latest}"), Style::new());
        painter.text(rest, &track.label, Style::new());
        let full =
            track.full.unwrap_or_else(|| values.iter().flatten().copied().fold(1.0, f64::max));
        let shares = values.iter().map(|value| value.map(|value| (value / full).min(1.0)));
        painter.bars(line(chart, row), shares);
    }
    if lines > *first + room {
        painter.text_right(line(chart, 0), &format!("{}↓", lines - *first - room), theme.bar());
    }
}
