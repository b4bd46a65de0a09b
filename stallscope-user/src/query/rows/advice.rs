//! A job's advice.

use serde::Serialize;

use crate::diagnose::{Advice, Remedy};
use crate::query::{figures::rounded, text::as_text};

/// More would hide the one that matters. The JSON has them all.
pub const ADVICE_SHOWN: usize = 3;

#[derive(Serialize)]
pub struct AdviceRow {
    pub id: &'static str,
    #[serde(serialize_with = "as_text")]
    pub action: Remedy,
    #[serde(serialize_with = "as_text")]
    pub evidence: Measured,
    pub expected_gain: Option<f64>,
}

/// The measurement that calls for a remedy.
pub struct Measured(pub Remedy);

impl From<Advice> for AdviceRow {
    fn from(Advice { remedy, gain }: Advice) -> Self {
        let (id, evidence) = ((&remedy).into(), Measured(remedy.clone()));
        Self { id, action: remedy, evidence, expected_gain: gain.map(rounded) }
    }
}
