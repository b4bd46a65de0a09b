//! Option values as people type them.

use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;
use jiff::{Timestamp, ZonedDateTime, civil};

use crate::query::Price;

#[derive(Clone, Copy, ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_millis(1), Duration::from_hours(24 * 30))
}

pub fn interval(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_millis(20), Duration::from_hours(1))
}

fn within(text: &str, shortest: Duration, longest: Duration) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if !(shortest..=longest).contains(&duration) {
        let [shortest, longest] = [shortest, longest].map(humantime::format_duration);
        return Err(format!("give a time from {shortest} to {longest}"));
    }
    Ok(duration)
}

pub fn latency(text: &str) -> Result<Duration, String> {
    within(text, Duration::from_micros(1), Duration::from_hours(1))
}

pub fn tolerance(text: &str) -> Result<f64, String> {
    let (number, is_percent) =
        text.trim().strip_suffix('%').map_or((text, false), |number| (number, true));
    match number.trim().parse::<f64>() {
        Ok(percent @ 0.0..=1e6) if is_percent => Ok(percent / 100.0),
        // A bare 1 could be 1% or all.
        Ok(fraction @ 0.0..1.0) => Ok(fraction),
        _ => Err("give a percentage such as 10%, or a fraction below 1 such as 0.1".into()),
    }
}

pub fn share(text: &str) -> Result<f64, String> {
    Some(tolerance(text)?).filter(|share| *share <= 1.0).ok_or("give at most 100%".into())
}

pub fn price(text: &str) -> Result<Price, String> {
    let is_numeric = |character: char| character.is_ascii_digit() || ".,-".contains(character);
    let text = text.trim().trim_end_matches("/h");
    let number = text.trim_matches(|character| !is_numeric(character));
    // A shell turns a bare $2.50 into .50.
    let is_doubtful = text.contains('/') || text.starts_with('.');
    match number.parse::<f64>() {
        Ok(amount) if amount > 0.0 && amount < 1e9 && !is_doubtful => {
            Ok(Price { amount, currency: text.replacen(number, "", 1).trim().to_owned() })
        }
        _ => Err(
            "give the price of a GPU-hour with a point, such as 2.50, 2.50EUR or '$2.50' in quotes"
                .into(),
        ),
    }
}

pub fn room(text: &str) -> Result<ByteSize, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| *size >= ByteSize::kib(64));
    size.ok_or("give a size of at least 64KiB, such as 500MB or 2GiB".into())
}

pub fn pod(text: &str) -> Result<String, String> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !(namespace.is_empty() || name.is_empty()) => Ok(text.into()),
        _ => Err("give its namespace too, such as default/trainer-0".into()),
    }
}

/// kubectl prints an id after its runtime, as in `containerd://`.
pub fn container(text: &str) -> Result<String, String> {
    let id = text.split_once("://").map_or(text, |(_, id)| id);
    if id.is_empty() { Err("give a container's name or id".into()) } else { Ok(id.into()) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    AfterStart(Duration),
    BeforeEnd(Duration),
    At {
        unix_ns: u64,
    },
    /// The latest such time of day that has passed.
    OfDay {
        unix_ns: u64,
    },
}

pub fn when(text: &str) -> Result<When, String> {
    when_seen_from(text.trim(), &ZonedDateTime::now()).ok_or_else(|| {
        "give an offset such as +90s or -10m, a time such as 03:15, or a date such as \"2026-01-31 03:15\" or 2026-01-31T03:15:00Z".into()
    })
}

fn when_seen_from(text: &str, now: &ZonedDateTime) -> Option<When> {
    let offset = |sign| {
        let offset = humantime::parse_duration(text.strip_prefix(sign)?).ok();
        offset.filter(|offset| *offset < Duration::from_hours(1 << 20))
    };
    let relative = offset('+').map(When::AfterStart).or_else(|| offset('-').map(When::BeforeEnd));
    if relative.is_some() {
        return relative;
    }
    // Reports print times this way. A bare number would parse as a time, which it seldom means.
    let text = Some(text.replace(" UTC", "Z")).filter(|text| text.contains([':', '-']))?;
    let local = |time: civil::DateTime| now.time_zone().to_ambiguous_timestamp(time).earlier().ok();
    let of_day = || {
        let padding = if text.find(':') == Some(1) { "0" } else { "" };
        let time: civil::Time = format!("{padding}{text}").parse().ok()?;
        let date = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        local(date.to_datetime(time)).filter(|_| !text.contains(['+', '-']))
    };
    let unix_ns = |at: Timestamp| i64::try_from(at.as_nanosecond()).ok()?.try_into().ok();
    Some(match text.parse::<Timestamp>().ok().or_else(|| local(text.parse().ok()?)) {
        Some(at) => When::At { unix_ns: unix_ns(at)? },
        None => When::OfDay { unix_ns: unix_ns(of_day()?)? },
    })
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn times_are_local_unless_they_say_otherwise() {
        let now = civil::date(2026, 1, 31)
            .at(9, 0, 0, 0)
            .to_zoned_datetime(TimeZone::fixed(offset(1)))
            .unwrap();
        let unix_ns = |text: &str| text.parse::<Timestamp>().unwrap().as_nanosecond() as u64;
        let at = |text| Some(When::At { unix_ns: unix_ns(text) });
        let of_day = |text| Some(When::OfDay { unix_ns: unix_ns(text) });
        for (text, expected) in [
            ("+90s", Some(When::AfterStart(Duration::from_secs(90)))),
            ("-1h 30m", Some(When::BeforeEnd(Duration::from_mins(90)))),
            ("2026-01-31 03:15", at("2026-01-31T02:15:00Z")),
            ("2026-01-31", at("2026-01-30T23:00:00Z")),
            ("2026-01-31 03:15:07 UTC", at("2026-01-31T03:15:07Z")),
            ("2026-01-31T03:15:00-05:00", at("2026-01-31T08:15:00Z")),
            ("3:15", of_day("2026-01-31T02:15:00Z")),
            ("23:15", of_day("2026-01-30T22:15:00Z")),
            ("03:15+02:00", None),
            ("12", None),
            ("90s", None),
            ("01/02/2026 03:15", None),
        ] {
            assert_eq!(when_seen_from(text, &now), expected, "{text}");
        }
    }

    #[test]
    fn shares_and_prices_that_could_mean_two_things_are_refused() {
        assert_eq!(
            ["10%", "2.5 %", "0.1", "0"].map(|text| share(text).unwrap()),
            [0.1, 0.025, 0.1, 0.0]
        );
        assert!(["10", "1", "101%", "-1%", "nan%", "0,1"].iter().all(|text| share(text).is_err()));
        for (text, currency) in [("2.5", ""), ("$2.50", "$"), ("2.50 EUR/h", "EUR")] {
            assert_eq!(price(text), Ok(Price { amount: 2.5, currency: currency.into() }));
        }
        assert!(
            ["2,50", ".50", "-2", "0", "inf", "60/day", ""].iter().all(|text| price(text).is_err())
        );
    }
}
