//! Reports as one HTML file that needs no network. The templates escape every name.

mod assets;
pub mod charts;
pub mod comparison;
pub mod report;
