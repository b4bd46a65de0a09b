//! Why a job's GPUs idle, and what removing each cause would save. docs/verdict.md has the model.
//!
//! `threads` reduces an interval to a `Load` for each rank. Once the GPUs' samples have come,
//! `moment` makes a `Slice` of the job from those, which `tracker` keeps.
//! `judge` reads any sum of slices.

mod episodes;
mod judge;
mod moment;
mod phases;
mod slice;
mod threads;
mod tracker;

pub use episodes::Episode;
pub use judge::{Cause, Doubt, Judgement};
pub use phases::{Phase, PhaseKind, overall, phases};
pub use slice::{Slice, Spent};
pub use tracker::{Course, SETTLED_AFTER_NS, Tracker};

#[cfg(test)]
mod tests;
