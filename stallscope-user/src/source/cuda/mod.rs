//! The `cuda` source: the ranks' calls into libcuda, libnccl and libcufile, by uprobes.
//! docs/cuda.md says what they cost, and how that is bounded.

mod budget;
mod calibration;
pub mod call_sites;
mod calls;
pub mod elf;
pub mod feed;
mod functions;
mod group;
mod instructions;
pub mod libraries;
pub mod needs;
mod prober;
mod rank;
pub mod search;
pub mod uprobes;
