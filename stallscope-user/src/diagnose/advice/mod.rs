//! What to do about a verdict. The rules read only `Evidence`, and each gives a `Remedy` with the
//! time that it would save. docs/advice.md has the reasons.

mod cpu;
pub mod evidence;
mod limits;
mod loader;
mod prediction;
pub mod queueing;
mod reads;
pub mod remedy;
pub mod rules;
mod storage;
#[cfg(test)]
mod tests;
