//! The outcome of `check`, a line for each limit.

use crate::{
    analysis::limits::{Checked, Outcome, Quantity},
    units::printable,
};

pub fn line(checked: &Checked) -> String {
    let Checked { option, quantity, outcome, limit, .. } = *checked;
    let label = ["ok", "EXCEEDED", "UNANSWERED"][outcome as usize];
    let subject = checked.subject.as_ref().map_or(String::new(), |name| format!(" of {name}"));
    let value = checked.value.map_or("not known".into(), |value| quantity.format(value));
    let relation = match (outcome, quantity) {
        (Outcome::Exceeded, Quantity::ReadBytesPerS) => "under",
        (Outcome::Exceeded, _) => "over",
        (Outcome::Passed, _) => "within",
        (Outcome::Unanswered, _) => "against",
    };
    let baseline = checked
        .baseline
        .map_or(String::new(), |value| format!(" (the baseline has {})", quantity.format(value)));
    let reason = checked.reason.as_ref().map_or(String::new(), |reason| format!(". {reason}"));
    let (name, limit) = (quantity.name(), quantity.format(limit));
    printable(&format!(
        "{label:<10}  {option}: the {name}{subject} is {value}, {relation} the limit of {limit}{baseline}{reason}."
    ))
}
