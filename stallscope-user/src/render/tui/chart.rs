//! Paints heatmaps, GPU tracks, their axes and the legend.

use std::collections::BTreeSet;

use ratatui::{buffer::Buffer, layout::Rect, style::Style};
use unicode_width::UnicodeWidthStr;

use super::{
    theme::Theme,
    view::{Grid, View, most},
};
use crate::query::{Subject, Viewport};
use crate::render::{
    heatmap::{self, LatencyAxis, SHADES},
    units,
};

/// The width of a latency label and its tick.
pub const AXIS_WIDTH: u16 = 6;

pub struct Painter<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
}

/// One line of `area`; empty if it has no such line.
pub fn line(area: Rect, index: usize) -> Rect {
    Rect { y: area.y + index as u16, height: 1, ..area }.intersection(area)
}

/// How many latency bands a heatmap of this height resolves.
pub fn bands(height: u16, theme: Theme) -> usize {
    match (usize::from(height), theme.has_colour) {
        (0 | 1, _) => 4,
        (height, true) => 2 * height,
        (height, false) => height,
    }
}

impl Painter<'_> {
    /// Every text goes through here, so no name can drive the terminal. Returns what is left.
    pub fn text(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        if area.is_empty() {
            return area;
        }
        let text = units::fit(&units::printable(text), area.width.into());
        let (x, _) = self.buffer.set_stringn(area.x, area.y, text, area.width.into(), style);
        Rect { x, width: area.right() - x, ..area }
    }

    /// Returns what is left before it.
    pub fn text_right(&mut self, area: Rect, text: &str, style: Style) -> Rect {
        let width = area.width.saturating_sub(text.width() as u16);
        self.text(Rect { x: area.x + width, width: area.width - width, ..area }, text, style);
        Rect { width, ..area }
    }

    /// A single line has four bands of braille dots. More have two half blocks a line, or shades.
    pub fn heatmap(&mut self, area: Rect, grid: &Grid, most: f64) {
        const BRAILLE_BANDS: [u32; 4] = [0xc0, 0x24, 0x12, 0x09];
        let theme = self.theme;
        let colour = |count: f64| theme.heat(heatmap::level(count, most, Theme::HEAT_LEVELS));
        for (x, bands) in (area.x..area.right()).zip(grid) {
            for (row, y) in (area.y..area.bottom()).rev().enumerate() {
                let (symbol, style) = if area.height == 1 {
                    let filled = bands.iter().zip(BRAILLE_BANDS).filter(|(count, _)| **count > 0.0);
                    let dots: u32 = filled.map(|(_, dots)| dots).sum();
                    let symbol = char::from_u32(0x2800 + dots).filter(|_| dots != 0);
                    (symbol, theme.plot().fg(colour(bands.iter().copied().fold(0.0, f64::max))))
                } else if theme.has_colour {
                    match (bands[2 * row + 1], bands[2 * row]) {
                        (0.0, 0.0) => (None, theme.plot()),
                        (upper, 0.0) => (Some('▀'), theme.plot().fg(colour(upper))),
                        (upper, lower) => {
                            (Some('▄'), Style::new().fg(colour(lower)).bg(colour(upper)))
                        }
                    }
                } else {
                    let level = heatmap::level(bands[row], most, SHADES.len());
                    (level.map(|level| SHADES[level]), theme.plot())
                };
                self.buffer[(x, y)].set_char(symbol.unwrap_or(' ')).set_style(style);
            }
        }
    }

    pub fn track(&mut self, area: Rect, track: &[Option<Option<f64>>]) {
        for (x, utilization) in (area.x..area.right()).zip(track) {
            for (row, y) in (area.y..area.bottom()).rev().enumerate() {
                let (symbol, style) = match *utilization {
                    // A full block would run into the chart above.
                    Some(Some(share)) => {
                        let headroom = 1.0 - 1.0 / f64::from(8 * area.height);
                        let symbol = heatmap::bar(share * headroom, row, area.height.into());
                        (symbol, self.theme.track(share))
                    }
                    Some(None) if row == 0 => ('-', self.theme.plot()),
                    _ => (' ', self.theme.plot()),
                };
                self.buffer[(x, y)].set_char(symbol).set_style(style);
            }
        }
    }

    /// A line of shares, blank where there is none.
    pub fn bars(&mut self, area: Rect, shares: impl Iterator<Item = Option<f64>>) {
        let bars = shares.map(|share| share.map_or(' ', |share| heatmap::bar(share * 0.875, 0, 1)));
        self.text(area, &String::from_iter(bars), self.theme.track(1.0));
    }

    /// A heatmap, its GPUs' track and stalls, and the time axis, each in its own area and with its
    /// labels to the left. Returns the heatmap's highest count.
    pub fn large_chart(
        &mut self,
        [heat, track, stalls, time]: [Rect; 4],
        view: &View,
        subjects: &[Subject],
        gpus: &BTreeSet<u32>,
        axis: LatencyAxis,
    ) -> f64 {
        let grid = view.grid(subjects, axis, bands(heat.height, self.theme));
        self.heatmap(heat, &grid, most([&grid]));
        if !heat.is_empty() {
            for (row, label) in axis.labels(heat.height.into()).into_iter().enumerate() {
                let label = label.map_or("│".to_owned(), |label| label + "┤");
                self.text_right(line(margin(heat), row), &label, self.theme.faint());
            }
        }
        self.track(track, &view.utilization(gpus));
        for row in 0..usize::from(track.height) {
            let label = if row + 1 == usize::from(track.height) { "GPU│" } else { "│" };
            self.text_right(line(margin(track), row), label, self.theme.faint());
        }
        self.stalls(stalls, view, gpus);
        self.time_axis(time, view);
        most([&grid])
    }

    /// Each stall as a bar that starts with its cause.
    fn stalls(&mut self, area: Rect, view: &View, gpus: &BTreeSet<u32>) {
        self.text_right(margin(area), "stall│", self.theme.faint());
        for (columns, cause) in view.stalls(gpus) {
            let name = cause.to_string();
            let name = if columns.len() >= name.len() { &name } else { &name[..1] };
            let place =
                Rect { x: area.x + columns.start as u16, width: columns.len() as u16, ..area };
            self.text(place, &format!("{name:━<0$}", columns.len()), self.theme.warning());
        }
    }

    pub fn time_axis(&mut self, area: Rect, view: &View) {
        let viewport = view.viewport;
        let events =
            view.events(viewport.span()).flat_map(|(at_ns, _)| viewport.touching(at_ns..at_ns + 1));
        let marked: Vec<usize> = events.map(|(column, _)| column).collect();
        let axis =
            heatmap::time_axis(viewport.first, viewport.columns, viewport.column_ns, &marked);
        self.text(area, &axis, self.theme.faint());
        for (columns, _) in view.stalls(&view.trace.gpus_of(Subject::Selected)) {
            for x in columns.map(|column| area.x + column as u16).filter(|_| !area.is_empty()) {
                let cell = &mut self.buffer[(x, area.y)];
                if cell.symbol() == "─" {
                    cell.set_char('━').set_style(self.theme.warning());
                }
            }
        }
        for column in marked {
            let place = Rect { x: area.x + column as u16, width: 1, ..area };
            self.text(place, "▲", self.theme.warning());
        }
    }

    pub fn legend(&mut self, area: Rect, most: f64, viewport: Viewport) {
        let mut rest = self.text(area, "1 ", self.theme.faint());
        if self.theme.has_colour {
            for level in 0..Theme::HEAT_LEVELS {
                rest = self.text(rest, "█", Style::new().fg(self.theme.heat(Some(level))));
            }
        } else {
            rest = self.text(rest, &String::from_iter(SHADES), Style::new());
        }
        let (most, column) = (units::count(most.round()), units::time_ns(viewport.column_ns));
        self.text(rest, &format!(" {most} I/Os per {column}"), self.theme.faint());
    }
}

fn margin(chart: Rect) -> Rect {
    Rect { x: chart.x.saturating_sub(AXIS_WIDTH), width: AXIS_WIDTH.min(chart.x), ..chart }
}
