//! A job's advice.

use serde::Serialize;

use crate::diagnose::{Advice, Remedy};
pub use crate::diagnose::{Queueing, ReadAhead, ReadAheadSetting, ReadEvidence, Room};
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
    /// None where a trace cannot tell.
    pub expected_gain: Option<f64>,
    /// In its place, the most that it could save.
    pub max_gain: Option<f64>,
    pub change: Option<Change>,
}

/// For scripts: the setting that the action names.
#[derive(Serialize)]
pub struct Change {
    pub setting: &'static str,
    pub from: Option<f64>,
    pub to: f64,
}

/// The measurement that calls for a remedy.
pub struct Measured(pub Remedy);

impl From<Advice> for AdviceRow {
    fn from(Advice { remedy, gain }: Advice) -> Self {
        let (id, evidence) = ((&remedy).into(), Measured(remedy.clone()));
        let change =
            remedy.change().map(|(setting, from, to)| Change { setting, from, to: rounded(to) });
        let expected_gain = gain.expected().map(rounded);
        let max_gain = gain.most().map(rounded).filter(|_| expected_gain.is_none());
        Self { id, action: remedy, evidence, expected_gain, max_gain, change }
    }
}
