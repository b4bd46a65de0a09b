//! The `gpu` source: utilization, and the processes that hold each GPU, from NVML.

pub mod feed;
pub mod lease;
pub mod library;
mod report;
mod sampler;
mod series;
