//! Ranks that wait for each other: who is late at each step, and what the others lose by that.
//!
//! A rank that waits in a collective keeps its GPU and its CPU busy, so neither shows the loss.

pub mod history;
pub mod nodes;
pub mod rounds;
#[cfg(test)]
mod tests;
pub mod waits;
