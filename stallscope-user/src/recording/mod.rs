//! Recordings: JSON Lines in independent, checksummed zstd frames. docs/format.md describes them.

mod buckets;
mod error;
mod file;
mod line;
mod reader;
mod run;
mod tables;
mod text;
mod writer;

pub use error::Problem;
pub use file::RecordingFile;
pub use reader::Reader;
pub use run::{Ending, Mark, Playback, Run, find_runs, refuse_to_replace};
pub use writer::Writer;

#[cfg(test)]
mod tests;
