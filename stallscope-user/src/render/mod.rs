//! Sentences, tables, the live view, HTML, metrics and exports. It lays out `query`'s results, and
//! computes no figure of its own.

mod advice;
#[cfg(test)]
mod agreement_tests;
mod block_io;
pub mod comparison;
mod cuda;
pub mod doctor;
mod fabric;
pub mod fio;
mod heatmap;
pub mod html;
pub mod json;
pub mod limits;
mod messages;
mod metrics;
mod nodes;
mod perfetto;
mod plain_tables;
mod sections;
mod table;
pub mod text;
pub mod tui;
mod units;
mod verdict;
mod waits;
mod words;

pub use self::{
    html::{charts::Charts, comparison::write_comparison},
    json::Line,
    messages::{message, unless_pipe_closed},
    metrics::{Metrics, RecorderHealth},
    perfetto::Exporter,
    plain_tables::{TableFormat, TableWriters},
    tui::replay::Seek,
};
