//! The plain tables of `export`. docs/tables.md describes each column.

pub mod schema;
pub mod tabulator;
