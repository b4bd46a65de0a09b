//! Runs the followed threads again on paper, once for each delay that could be removed.
//! docs/verdict.md has the rules and their reasons.

pub mod chain;
pub mod credit;
mod gains;
mod marks;
mod requests;
pub mod rhythm;
pub mod steps;
#[cfg(test)]
mod tests;
mod thread;
pub mod threads;
