//! The live view. `App` holds what the keys change, and `draw` is a pure function of it.

mod app;
mod chart;
mod code;
mod detail;
mod draw;
pub mod live;
mod node;
mod overview;
pub mod replay;
mod rows;
mod terminal;
#[cfg(test)]
pub mod tests;
mod theme;
mod view;
