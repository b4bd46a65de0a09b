//! Numbers and names as people read them.

use unicode_width::UnicodeWidthChar;

use crate::{
    model::{CudaCall, Op},
    query::Percentiles,
};

/// What was not measured.
pub const DASH: &str = "-";

/// Escapes whatever a terminal would act on, since any process can choose its own name.
pub fn printable(text: &str) -> String {
    let escape = |character: char| match character {
        '\'' | '"' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// Cuts text to a width on screen, and shows that it did.
pub fn fit(text: &str, width: usize) -> String {
    let widths = text.chars().map(|character| character.width().unwrap_or(0));
    if widths.clone().sum::<usize>() <= width {
        return text.to_owned();
    }
    let ends = widths.scan(0, |end, width| {
        *end += width;
        Some(*end)
    });
    let kept = text.chars().zip(ends).take_while(|(_, end)| *end < width);
    kept.map(|(character, _)| character).chain((width > 0).then_some('…')).collect()
}

/// Three significant digits and the unit that keeps them below 1000.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let places = match value {
        _ if value.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.places$}{}", units[unit])
}

pub fn time_ns(ns: u64) -> String {
    scaled(ns as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn time_us(us: impl Into<Option<u64>>) -> String {
    or_dash(us.into(), |us| if us == 0 { "<1µs".into() } else { time_ns(us.saturating_mul(1000)) })
}

/// p50, p95, p99 and the maximum.
pub fn percentiles(times: Option<Percentiles>, unit: fn(u64) -> String) -> [String; 4] {
    std::array::from_fn(|rank| or_dash(times, |times| unit(times.ranks()[rank])))
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.1}s")
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn rate(bytes_per_second: impl Into<Option<u64>>) -> String {
    or_dash(bytes_per_second.into(), |rate| bytes(rate) + "/s")
}

pub fn count(value: f64) -> String {
    scaled(if value >= 10.0 { value.round() } else { value }, 1000.0, &["", "k", "M", "G"])
}

pub fn percent(share: impl Into<Option<f64>>) -> String {
    or_dash(share.into(), |share| format!("{:.0}%", share * 100.0))
}

pub fn or_dash<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| DASH.into(), format)
}

/// Time since the trace began.
pub fn clock(ns: u64) -> String {
    let seconds = (ns as f64 / 1e9).round() as u64;
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
        (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
    }
}

/// Of a time in RFC 3339, to the second.
pub fn utc(timestamp: &str) -> String {
    format!("{} UTC", timestamp.get(..19).unwrap_or(timestamp).replace('T', " "))
}

pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { DASH.into() } else { items.join(",") }
}

pub fn plural(count: u64, noun: &str) -> String {
    let ending = match (count, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{count} {noun}{ending}")
}

pub fn cuda_call(call: CudaCall) -> &'static str {
    match call {
        CudaCall::Launch => "launch",
        CudaCall::CopyToGpu => "copy_to_gpu",
        CudaCall::CopyToHost => "copy_to_host",
        CudaCall::OtherCopy => "other_copy",
        CudaCall::Synchronize => "synchronize",
        CudaCall::Collective => "collective",
        CudaCall::PointToPoint => "point_to_point",
        CudaCall::FileRead => "file_read",
        CudaCall::FileWrite => "file_write",
        CudaCall::FileWait => "file_wait",
    }
}

pub fn op(op: Op) -> &'static str {
    match op {
        Op::Read => "read",
        Op::Write => "write",
        Op::Flush => "flush",
        Op::Discard => "discard",
        Op::Passthrough => "command",
        Op::Other => "other",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_drive_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}'é\\"), r"a\u{1b}[2J\n\u{9b}\u{202e}'é\");
    }

    #[test]
    fn rounding_moves_to_the_next_unit() {
        let times = [0, 999, 1000, 10_449_000, 999_600, 3_600_000_000_000].map(time_ns);
        assert_eq!(times, ["0ns", "999ns", "1µs", "10.4ms", "1.00ms", "3600s"]);
        assert_eq!([4096, 1023, 60_948_480].map(bytes), ["4KiB", "1.00KiB", "58.1MiB"]);
    }

    #[test]
    fn cutting_counts_columns() {
        assert_eq!(
            [fit("worker", 6), fit("workers", 6), fit("数据加载器", 6), fit("x", 0)],
            ["worker", "worke…", "数据…", ""]
        );
    }
}
