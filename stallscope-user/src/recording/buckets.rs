//! A histogram's counts as short text, since they are most of a recording. As a list of numbers
//! they took a quarter more.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, Visitor},
};
use stallscope_common::bucket;

use crate::model::Histogram;

const LONGEST_STEP: u16 = 26;
/// Far more than any interval holds, and little enough for sums not to overflow.
const LARGEST_COUNT: u64 = 1 << 40;

/// The first bucket's index. Then, for each bucket, a letter for the empty ones before it, `a` for
/// none, and its count unless that is 1.
#[derive(Default)]
pub struct Buckets(Vec<(u16, u64)>);

impl Buckets {
    pub fn of(histogram: &Histogram) -> Self {
        Self(histogram.buckets.clone())
    }

    pub fn with(self, sum: u64, max: u64) -> Histogram {
        Histogram { buckets: self.0, sum, max }
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let number = |digits: &[u8]| {
            let add = |sum: u64, digit: &u8| {
                (digit.is_ascii_digit() && sum < LARGEST_COUNT)
                    .then(|| 10 * sum + u64::from(digit - b'0'))
            };
            digits.iter().try_fold(0, add)
        };
        let mut numbers = text.split(u8::is_ascii_lowercase);
        let (mut next, mut buckets) =
            (number(numbers.next()?)?, Vec::with_capacity(text.len() / 2));
        for (letter, digits) in text.iter().filter(|byte| byte.is_ascii_lowercase()).zip(numbers) {
            let index = u16::try_from(next + u64::from(letter - b'a'))
                .ok()
                .filter(|&index| usize::from(index) < bucket::COUNT)?;
            let count = if digits.is_empty() { 1 } else { number(digits)? };
            buckets.extend((count != 0).then_some((index, count)));
            next = u64::from(index) + 1;
        }
        Some(Self(buckets))
    }
}

impl Serialize for Buckets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(&(mut next, _)) = self.0.first() else { return serializer.serialize_str("") };
        let (mut digits, mut text) =
            (itoa::Buffer::new(), String::with_capacity(8 + 3 * self.0.len()));
        text += digits.format(next);
        for &(index, count) in &self.0 {
            (0..(index - next) / LONGEST_STEP).for_each(|_| text += "z0");
            text.push(char::from(b'a' + ((index - next) % LONGEST_STEP) as u8));
            if count != 1 {
                text += digits.format(count);
            }
            next = index + 1;
        }
        serializer.serialize_str(&text)
    }
}

impl<'de> Deserialize<'de> for Buckets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Self(Vec::new()))
    }
}

impl Visitor<'_> for Buckets {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a histogram's buckets")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Self::parse(text.as_bytes())
            .ok_or_else(|| E::custom("a histogram's buckets are out of range"))
    }
}
