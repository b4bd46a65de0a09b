//! A job's advice, as lines of text.

use super::units::percent;
use crate::query::{AdviceRow, JobRow};

pub fn lines(job: &JobRow) -> Vec<String> {
    let item = |(number, advice): (u32, &AdviceRow)| {
        let gain = advice
            .expected_gain
            .map_or(String::new(), |gain| format!(" (saves up to {})", percent(gain)));
        [
            format!("{number:>2}. {}{gain}.", advice.action),
            format!("    Measured: {}.", advice.evidence),
        ]
    };
    (1..).zip(job.shown_advice()).flat_map(item).collect()
}
