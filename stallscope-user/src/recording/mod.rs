//! Recordings: JSON Lines in independent, checksummed zstd frames. docs/format.md describes them.

mod buckets;
mod error;
mod file;
mod line;
mod playback;
mod reader;
mod run;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod writer;

pub use self::{
    file::{refuse_to_replace, submit_writes},
    line::{Line, joined},
    playback::{Ending, Mark, Playback},
    reader::Reader,
    run::{Run, find_runs},
    writer::Writer,
};
