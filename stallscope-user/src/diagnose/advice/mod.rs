//! What to do about a verdict. The rules read only `Evidence`, and each gives a `Remedy`.

pub mod evidence;
pub mod remedy;
pub mod rules;
#[cfg(test)]
mod tests;
