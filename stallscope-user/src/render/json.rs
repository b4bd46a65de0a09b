//! JSON and JSON Lines.

use std::io::{self, Write};

use serde::Serialize;

use crate::query::Summary;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line<'a> {
    Interval(&'a Summary),
    Summary(&'a Summary),
}

pub fn write_line(output: &mut dyn Write, line: &Line) -> io::Result<()> {
    serde_json::to_writer(&mut *output, line)?;
    writeln!(output)
}

pub fn write_pretty(output: &mut dyn Write, report: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *output, report)?;
    writeln!(output)
}
