//! The outcome of `check`, a line for each limit.

use std::fmt::{self, Display, Formatter};

use super::units::{self, printable};
use crate::query::{Checked, Gap, Outcome, Quantity, Text};

impl Quantity {
    fn name(self) -> &'static str {
        ["read p99", "stall", "read throughput"][self as usize]
    }

    fn format(self, value: f64) -> String {
        match self {
            Self::ReadP99Us => units::time_us(value as u64),
            Self::Stall => format!("{:.1}%", 100.0 * value),
            Self::ReadBytesPerS => units::rate(value as u64),
        }
    }
}

impl Display for Gap {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::UncountedBytes => {
                write!(out, "The kernel does not count the bytes of these reads")
            }
            Self::Hanging => {
                write!(out, "I/O was still hanging at the end, and is in no percentile")
            }
            Self::NoReads => write!(out, "The selected processes read nothing from storage"),
            Self::Untimed => write!(out, "Over 1% of the I/O was lost or not timed"),
            Self::SourceOff(source) => write!(out, "The {source} source was off"),
            Self::Verdict(verdict) => write!(out, "{}", verdict.to_string().trim_end_matches('.')),
            Self::Recording(gap) => write!(out, "Not all is there: {gap}"),
            Self::OnHost(gap, host) => write!(out, "{gap} on {host}"),
        }
    }
}

pub fn line(checked: &Checked) -> String {
    let Checked { option, quantity, outcome, limit, .. } = *checked;
    let label = ["ok", "UNANSWERED", "EXCEEDED"][outcome as usize];
    let subject = checked.subject.as_ref().map_or(String::new(), |name| format!(" of {name}"));
    let value = checked.value.map_or("not known".into(), |value| quantity.format(value));
    let relation = match (outcome, quantity) {
        (Outcome::Exceeded, Quantity::ReadBytesPerS) => "under",
        (Outcome::Exceeded, _) => "over",
        (Outcome::Passed, _) => "within",
        (Outcome::Unanswered, _) => "against",
    };
    let baseline = checked.baseline.map(|value| quantity.format(value));
    let baseline = baseline.map_or(String::new(), |value| format!(" (the baseline has {value})"));
    let reason =
        checked.reason.as_ref().map_or(String::new(), |Text(reason)| format!(". {reason}"));
    let (name, limit) = (quantity.name(), quantity.format(limit));
    printable(&format!(
        "{label:<10}  {option}: the {name}{subject} is {value}, {relation} the limit of {limit}{baseline}{reason}."
    ))
}
