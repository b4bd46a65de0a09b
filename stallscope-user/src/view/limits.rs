//! The outcome of `check`, a line for each limit.

use crate::{
    analysis::limits::{Finding, Outcome, Quantity},
    units::printable,
};

pub fn line(finding: &Finding) -> String {
    let Finding { option, quantity, outcome, limit, .. } = *finding;
    let label = ["ok", "EXCEEDED", "UNANSWERED"][outcome as usize];
    let subject = finding.subject.as_ref().map_or(String::new(), |name| format!(" of {name}"));
    let value = finding.value.map_or("not known".into(), |value| quantity.format(value));
    let relation = match (outcome, quantity) {
        (Outcome::Exceeded, Quantity::ReadBytesPerS) => "under",
        (Outcome::Exceeded, _) => "over",
        (Outcome::Passed, _) => "within",
        (Outcome::Unanswered, _) => "against",
    };
    let baseline = finding
        .baseline
        .map_or(String::new(), |value| format!(" (the baseline has {})", quantity.format(value)));
    let reason = finding.reason.as_ref().map_or(String::new(), |reason| format!(". {reason}"));
    let (name, limit) = (quantity.name(), quantity.format(limit));
    printable(&format!(
        "{label:<10}  {option}: the {name}{subject} is {value}, {relation} the limit of {limit}{baseline}{reason}."
    ))
}
