//! What to do about a verdict. `clues` gathers the measurements, and `rules` reads nothing else.

mod clues;
mod rules;

pub use clues::Clues;
use serde::Serialize;

#[derive(Serialize)]
pub struct Advice {
    pub id: &'static str,
    pub action: String,
    /// The measurement that calls for it.
    pub evidence: String,
    /// The share of wall-clock time that it addresses. Null where no measurement says.
    pub expected_gain: Option<f64>,
}

/// The largest gain first and, among equal ones, the easiest.
pub fn advise(clues: &Clues) -> Vec<Advice> {
    let mut advice: Vec<Advice> = rules::RULES.iter().filter_map(|rule| rule(clues)).collect();
    advice.sort_by_key(|item| {
        std::cmp::Reverse(item.expected_gain.map(|gain| (100.0 * gain).round() as i64))
    });
    advice
}

#[cfg(test)]
mod tests;
