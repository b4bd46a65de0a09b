//! Reports as one HTML file that needs no network. The templates escape every name.

mod assets;
pub mod charts;
pub mod comparison;
mod flame;
pub mod report;
#[cfg(test)]
mod tests;
mod tiles;
