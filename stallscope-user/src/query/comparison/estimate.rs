//! A value, and how far it would move if the run were longer or repeated under the same conditions.

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::query::figures::rounded;

/// Student's t for 95%, from 2 degrees of freedom on.
const T_95: [f64; 8] = [4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
pub const MOST_BLOCKS: usize = T_95.len() + 2;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    /// Half the width of its 95% interval. None with fewer than three blocks.
    pub uncertainty: Option<f64>,
}

/// Of two independent errors. `f64::hypot` would link to glibc 2.35, which RHEL 9 lacks.
fn combined(one: f64, other: f64) -> f64 {
    (one * one + other * other).sqrt()
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, uncertainty: Some(0.0) }
    }

    /// `blocks` are the same measure over consecutive parts of the run, long enough to be
    /// nearly independent, which single intervals are not.
    pub fn of(value: f64, blocks: &[f64]) -> Self {
        let count = blocks.len() as f64;
        let mean = blocks.iter().sum::<f64>() / count;
        let variance =
            blocks.iter().map(|block| (block - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let factor = blocks.len().checked_sub(3).map(|index| T_95[index.min(T_95.len() - 1)]);
        Self { value, uncertainty: factor.map(|factor| factor * (variance / count).sqrt()) }
    }

    /// With an error of the instrument, which no number of blocks removes.
    pub fn blurred(self, error: f64) -> Self {
        Self { uncertainty: self.uncertainty.map(|own| combined(own, error)), ..self }
    }

    pub fn minus(self, other: Self) -> Self {
        let uncertainty =
            self.uncertainty.zip(other.uncertainty).map(|(one, other)| combined(one, other));
        Self { value: self.value - other.value, uncertainty }
    }

    pub fn over(self, other: Self) -> Self {
        let value = self.value / other.value;
        let both = self.uncertainty.zip(other.uncertainty);
        let spread = both.map(|(above, below)| combined(above, value * below));
        Self { value, uncertainty: spread.map(|spread| spread / other.value.abs()) }
    }

    pub fn differs_from(self, value: f64) -> Option<bool> {
        Some((self.value - value).abs() > self.uncertainty?)
    }
}

impl Serialize for Estimate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Estimate", 2)?;
        fields.serialize_field("value", &rounded(self.value))?;
        fields.serialize_field("uncertainty", &self.uncertainty.map(rounded))?;
        fields.end()
    }
}
