//! Two or more runs side by side. docs/recordings.md has the method.

pub mod caveats;
pub mod conclusion;
pub mod estimate;
pub mod pairs;
pub mod run;
pub mod sweep;
#[cfg(test)]
mod tests;
