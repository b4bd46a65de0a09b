//! The bar that shows how much has been read.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::stretch::Stretch;

/// It shows only on a terminal, and clears itself.
pub fn progress_bar<'a>(stretches: impl IntoIterator<Item = &'a Stretch>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("Reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
            .expect("the template is valid");
    let bar = ProgressBar::new(stretches.into_iter().map(Stretch::bytes).sum()).with_style(style);
    bar.with_finish(ProgressFinish::AndClear)
}
