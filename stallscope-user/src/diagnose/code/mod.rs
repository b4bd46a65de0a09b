//! The Python code that holds a job up. docs/python.md has the rules.
//!
//! `paths` follows the wake-ups from a trainer to the thread that it waits for. `join` keeps the
//! samples that lie on such a path, `profiler` sums them up over time, and `shares` divides the
//! GPU's idle time among them.

mod join;
mod paths;
pub mod profiler;
pub mod shares;
pub mod tally;
#[cfg(test)]
mod tests;
