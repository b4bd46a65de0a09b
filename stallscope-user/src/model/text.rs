//! The units and the few formats that errors and JSON need too.

use std::time::{Duration, UNIX_EPOCH};

pub const SECOND_NS: u64 = 1_000_000_000;

/// In RFC 3339, to the millisecond.
pub fn timestamp(unix_ns: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

/// For a message that offers choices.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const NAMED: usize = 12;
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len() {
        0 => "none".into(),
        1..=NAMED => items.join(", "),
        count => format!("{} and {} more", items[..NAMED].join(", "), count - NAMED),
    }
}
