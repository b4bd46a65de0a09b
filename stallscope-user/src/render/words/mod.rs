//! The sentences for typed findings. JSON has them too, through `Display`.

mod advice;
mod chain;
mod code;
mod comparison;
mod cost;
pub mod headline;
mod names;
mod pattern;
mod verdict;
