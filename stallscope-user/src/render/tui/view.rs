//! What one frame draws from: the state of the keys, and the figures of the time on screen.

use std::ops::Deref;

use super::app::App;
use crate::query::{Series, Subject, Trace, Viewport};
use crate::render::heatmap::LatencyAxis;

/// Counts by column, then by band from the bottom.
pub type Grid = Vec<Vec<f64>>;

pub struct View<'a> {
    pub app: &'a App,
    series: Series<'a>,
}

impl<'a> Deref for View<'a> {
    type Target = Series<'a>;

    fn deref(&self) -> &Series<'a> {
        &self.series
    }
}

impl<'a> View<'a> {
    pub fn new(app: &'a App, trace: &'a Trace, columns: usize) -> Self {
        let viewport = Viewport::ending(app.end_ns(), columns, app.interval_ns, app.zoom);
        let series = Series::new(trace, &app.history, viewport, app.end_ns(), app.op, app.time);
        Self { app, series }
    }

    /// The length of an interval in the history, where a replay joins those of a column.
    pub fn step_ns(&self) -> u64 {
        if self.app.position.is_some() { self.viewport.column_ns } else { self.app.interval_ns }
    }

    pub fn axis(&self, subjects: &[Subject]) -> LatencyAxis {
        LatencyAxis::covering(self.histograms(subjects).map(|(histogram, ..)| histogram))
    }

    pub fn grid(&self, subjects: &[Subject], axis: LatencyAxis, bands: usize) -> Grid {
        let mut grid = vec![vec![0.0; bands]; self.viewport.columns];
        for (histogram, columns, weight) in self.histograms(subjects) {
            grid[columns].iter_mut().for_each(|bands| axis.spread(histogram, weight, bands));
        }
        grid
    }
}

pub fn most<'g>(grids: impl IntoIterator<Item = &'g Grid>) -> f64 {
    grids.into_iter().flatten().flatten().copied().fold(1.0, f64::max)
}
