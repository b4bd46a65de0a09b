//! Recordings: JSON Lines in independent, checksummed zstd frames. docs/format.md describes them.

mod buckets;
mod error;
mod file;
mod line;
mod playback;
mod reader;
mod run;
mod tables;
mod text;
mod writer;

pub use error::Problem;
pub use file::{RecordingFile, refuse_to_replace};
pub use playback::{Ending, Mark, Playback};
pub use reader::Reader;
pub use run::{Run, find_runs};
pub use writer::Writer;

#[cfg(test)]
mod tests;
