//! What every page embeds.

pub const STYLE: &str = include_str!("../../../templates/style.css");
pub const SCRIPT: &str = include_str!("../../../templates/charts.js");
pub const FLAME_SCRIPT: &str = include_str!("../../../templates/flame.js");
