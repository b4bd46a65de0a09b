//! One report from a recording of each node, all on one time axis. docs/cluster.md has the method.

mod fabric;
mod jobs;
pub mod merge;
pub mod node;
#[cfg(test)]
mod tests;
