//! Writes the tables of `export`, each to a file of its own.

mod csv;
mod parquet;

use std::fs::File;

use anyhow::Result;

use self::{csv::CsvTable, parquet::ParquetTable};
use crate::query::{Row, TABLES};

/// Its name is the files' extension.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TableFormat {
    Parquet,
    Csv,
}

pub enum TableWriters {
    Parquet(Vec<ParquetTable>),
    Csv(Vec<CsvTable>),
}

impl TableWriters {
    /// `files` go with `TABLES`.
    pub fn new(format: TableFormat, files: Vec<File>) -> Result<Self> {
        let pairs = TABLES.iter().zip(files);
        Ok(match format {
            TableFormat::Parquet => Self::Parquet(
                pairs.map(|(table, file)| ParquetTable::new(table, file)).collect::<Result<_>>()?,
            ),
            TableFormat::Csv => Self::Csv(
                pairs.map(|(table, file)| CsvTable::new(table, file)).collect::<Result<_>>()?,
            ),
        })
    }

    pub fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        rows.into_iter().try_for_each(|Row { table, values }| match self {
            Self::Parquet(tables) => tables[table].add(values),
            Self::Csv(tables) => tables[table].add(values),
        })
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Parquet(tables) => tables.into_iter().try_for_each(ParquetTable::finish),
            Self::Csv(tables) => tables.into_iter().try_for_each(CsvTable::finish),
        }
    }
}
