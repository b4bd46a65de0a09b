//! Shows what the analysis found.

mod heatmap;
pub mod json;
mod sentences;
mod table;
pub mod text;
pub mod tui;
mod units;

use std::io::{self, Write};

/// Prints a message for the user. A closed standard error is no reason to stop.
pub fn message(text: &str) {
    _ = writeln!(io::stderr(), "stallscope: {}", units::printable(text));
}
