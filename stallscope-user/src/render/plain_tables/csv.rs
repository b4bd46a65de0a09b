//! A table as CSV, which a spreadsheet may open.

use std::{
    fs::File,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;

use crate::query::{Table, Value};
use crate::render::units::printable;

pub struct CsvTable(csv::Writer<File>);

impl CsvTable {
    pub fn new(table: &Table, file: File) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(file);
        writer.write_record(table.columns.iter().map(|(name, _)| name))?;
        Ok(Self(writer))
    }

    pub fn add(&mut self, values: Vec<Value>) -> Result<()> {
        Ok(self.0.write_record(values.into_iter().map(cell))?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::UnixMicroseconds(time) => {
            humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(time as u64))
                .to_string()
        }
        Value::Integer(integer) => integer.to_string(),
        Value::Number(number) => format!("{number:?}"),
        Value::Text(text) => without_formulas(&printable(&text)),
    }
}

/// An apostrophe keeps a cell text. In much of Europe, a spreadsheet begins a cell at each semicolon.
fn without_formulas(text: &str) -> String {
    let is_formula =
        |cell: &str| cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    let guard = |cell| if is_formula(cell) { format!("'{cell}") } else { cell.to_owned() };
    Vec::from_iter(text.split(';').map(guard)).join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula_and_plain_ones_stay_as_they_are() {
        for (name, expected) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-bash", "'-bash"),
            ("a;+1", "a;'+1"),
            ("\t=1\n=2", "\\t=1\\n=2"),
            ("pt_data-worker", "pt_data-worker"),
            ("données, \"2\"", "données, \"2\""),
        ] {
            assert_eq!(cell(Value::Text(name.into())), expected);
        }
    }
}
