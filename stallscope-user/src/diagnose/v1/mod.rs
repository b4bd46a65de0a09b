//! The verdict on recordings of format version 1, which lack wake-ups. It sums each thread by
//! itself, and takes a busy loader to be what the trainer waits for.

pub mod ceilings;
pub mod judge;
pub mod loaders;
