//! The `sched` source: where each watched thread's time goes, and what it waits on.

pub mod calls;
pub mod followed;
pub mod mounts;
mod names;
pub mod needs;
pub mod stretches;
pub mod threads;
pub mod waits;
