//! The commands that read recordings. None needs root, a GPU or BTF.

pub mod check;
pub mod compare;
pub mod export;
mod lifetime;
mod nodes;
mod output;
mod progress;
pub mod replay;
pub mod report;
mod stretch;
mod tape;
