//! A table as Parquet, a group of rows at a time.

use std::{fs::File, sync::Arc};

use anyhow::{Context, Result};
use parquet::{
    basic::Compression,
    data_type::{ByteArrayType, DataType, DoubleType, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};

use crate::query::{Kind, Table, Value};

/// Some 20 MiB are held for a group. The file's index keeps a kilobyte for each until the end.
const ROWS_A_GROUP: usize = 1 << 15;

pub struct ParquetTable {
    writer: SerializedFileWriter<File>,
    /// Of the open group.
    columns: Vec<(Kind, Vec<Value>)>,
}

impl ParquetTable {
    pub fn new(table: &Table, file: File) -> Result<Self> {
        let fields = table.columns.iter().map(|(name, kind)| match kind {
            Kind::Time => format!("optional int64 {name} (TIMESTAMP(MICROS, true));"),
            Kind::Integer => format!("optional int64 {name};"),
            Kind::Number => format!("optional double {name};"),
            Kind::Text => format!("optional binary {name} (STRING);"),
        });
        let schema = parse_message_type(&format!(
            "message {} {{ {} }}",
            table.name,
            String::from_iter(fields)
        ))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
        Ok(Self {
            writer,
            columns: table.columns.iter().map(|(_, kind)| (*kind, Vec::new())).collect(),
        })
    }

    pub fn add(&mut self, values: Vec<Value>) -> Result<()> {
        self.columns.iter_mut().zip(values).for_each(|((_, column), value)| column.push(value));
        if self.columns[0].1.len() < ROWS_A_GROUP { Ok(()) } else { self.end_group() }
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.columns[0].1.is_empty() {
            self.end_group()?;
        }
        Ok(self.writer.close().map(drop)?)
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for (kind, values) in &mut self.columns {
            let column = group.next_column()?.context("the schema has this column")?;
            match kind {
                Kind::Time | Kind::Integer => {
                    write::<Int64Type>(column, values, |value| match value {
                        Value::UnixMicroseconds(integer) | Value::Integer(integer) => Some(integer),
                        _ => None,
                    })
                }
                Kind::Number => write::<DoubleType>(column, values, |value| match value {
                    Value::Number(number) => Some(number),
                    _ => None,
                }),
                Kind::Text => write::<ByteArrayType>(column, values, |value| match value {
                    Value::Text(text) => Some(text.into_bytes().into()),
                    _ => None,
                }),
            }?;
        }
        Ok(group.close().map(drop)?)
    }
}

/// Takes the values.
fn write<T: DataType>(
    mut column: SerializedColumnWriter,
    values: &mut Vec<Value>,
    typed: fn(Value) -> Option<T::T>,
) -> Result<()> {
    let are_present = Vec::from_iter(values.iter().map(|value| i16::from(*value != Value::Null)));
    let present = Vec::from_iter(values.drain(..).filter_map(typed));
    column.typed::<T>().write_batch(&present, Some(&are_present), None)?;
    Ok(column.close()?)
}
