//! The time range that the live view has on screen, in columns.

use std::ops::Range;

use crate::model::Interval;

/// The columns of every chart on screen.
#[derive(Clone, Copy)]
pub struct Viewport {
    /// The index of the leftmost column, which is negative early in a trace.
    pub first: i64,
    pub columns: usize,
    pub column_ns: u64,
}

impl Viewport {
    /// Ends with the column in which the time just before `end_ns` lies.
    pub fn ending(end_ns: u64, columns: usize, interval_ns: u64, zoom: u64) -> Self {
        let intervals = (end_ns + interval_ns / 2) / interval_ns;
        let first = intervals.div_ceil(zoom) as i64 - columns as i64;
        Self { first, columns, column_ns: interval_ns * zoom }
    }

    pub fn span(self) -> Range<u64> {
        let at_ns = |column: i64| column.max(0) as u64 * self.column_ns;
        at_ns(self.first)..at_ns(self.first + self.columns as i64)
    }

    /// The columns on screen that `span` touches, each with its own span.
    pub fn touching(self, span: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let first = ((span.start / self.column_ns) as i64).max(self.first);
        let end = (span.end.div_ceil(self.column_ns) as i64).min(self.first + self.columns as i64);
        (first..end).map(move |column| {
            let start_ns = column as u64 * self.column_ns;
            ((column - self.first) as usize, start_ns..start_ns + self.column_ns)
        })
    }

    /// The columns that an interval fills, and its weight in each. It is wider than one only if
    /// several were merged.
    pub fn columns_of(self, interval: &Interval) -> (Range<usize>, f64) {
        let length_ns = interval.end_ns - interval.start_ns;
        let width = ((length_ns + self.column_ns / 2) / self.column_ns).max(1);
        let first =
            ((interval.start_ns + length_ns / width / 2) / self.column_ns) as i64 - self.first;
        let on_screen = |column: i64| column.clamp(0, self.columns as i64) as usize;
        (on_screen(first)..on_screen(first + width as i64), 1.0 / width as f64)
    }
}
