//! Shows what the analysis found.

mod block_io;
pub mod comparison;
pub mod doctor;
mod fabric;
pub mod fio;
mod heatmap;
pub mod html;
pub mod json;
pub mod limits;
pub mod metrics;
mod nodes;
pub mod perfetto;
mod sections;
mod sentences;
mod table;
pub mod text;
pub mod tui;
mod verdict;
mod waits;

use std::io::{self, Write};

use crate::units;

/// Prints a message for the user. A closed standard error is no reason to stop.
pub fn message(text: &str) {
    _ = writeln!(io::stderr(), "stallscope: {}", units::printable(text));
}

/// A reader that has gone, such as `head`, is no failure.
pub fn unless_pipe_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}
