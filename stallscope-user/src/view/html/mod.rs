//! Reports as one HTML file that needs no network. The templates escape every name.

mod charts;
mod comparison;
mod report;

pub use charts::Charts;
pub use comparison::write_comparison;
pub use report::write_report;

const STYLE: &str = include_str!("../../../templates/style.css");
const SCRIPT: &str = include_str!("../../../templates/charts.js");
