//! The bar that shows how much has been read.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::time_range::TimeRange;

/// It shows only on a terminal, and clears itself.
pub fn progress_bar<'a>(ranges: impl IntoIterator<Item = &'a TimeRange>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("Reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
            .expect("the template is valid");
    let bar = ProgressBar::new(ranges.into_iter().map(TimeRange::bytes).sum()).with_style(style);
    bar.with_finish(ProgressFinish::AndClear)
}
