//! Messages for the user, on standard error.

use std::io::{self, Write};

use super::units;

/// Prints a message for the user. A closed standard error is no reason to stop.
pub fn message(text: &str) {
    _ = writeln!(io::stderr(), "stallscope: {}", units::printable(text));
}

/// A reader that has gone, such as `head`, is no failure.
pub fn unless_pipe_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
