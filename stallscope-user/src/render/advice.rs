//! A job's advice, as lines of text.

use crate::query::{AdviceRow, JobRow};

pub fn lines(job: &JobRow) -> Vec<String> {
    let item = |(number, advice): (u32, &AdviceRow)| {
        [
            format!("{number:>2}. {}{}.", advice.action, advice.saving()),
            format!("    Measured: {}.", advice.evidence),
        ]
    };
    (1..).zip(job.shown_advice()).flat_map(item).collect()
}
