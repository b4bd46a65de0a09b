//! A histogram as one flat list, since histograms are most of a recording.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, SeqAccess, Visitor},
    ser::SerializeSeq,
};
use stallscope_common::bucket;

use crate::model::Histogram;

/// Far more than any interval holds, and little enough for sums not to overflow.
const LARGEST_COUNT: u64 = 1 << 40;

/// The sum, the maximum, the first bucket's index, and each bucket's count from there on.
pub struct Flat(pub Histogram);

impl Serialize for Flat {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Histogram { buckets, sum, max }, mut list) =
            (&self.0, serializer.serialize_seq(None)?);
        let Some(&(mut next, _)) = buckets.first() else { return list.end() };
        [*sum, *max, next.into()].iter().try_for_each(|number| list.serialize_element(number))?;
        for (index, count) in buckets {
            (next..*index).try_for_each(|_| list.serialize_element(&0u8))?;
            list.serialize_element(count)?;
            next = index + 1;
        }
        list.end()
    }
}

impl<'de> Deserialize<'de> for Flat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Histogram::default()))
    }
}

impl<'de> Visitor<'de> for Flat {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a histogram")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let Some(sum) = list.next_element()? else { return Ok(self) };
        let mut next = || list.next_element::<u64>();
        let (Some(max), Some(mut index)) = (next()?, next()?) else {
            return Err(A::Error::custom("a histogram ends early"));
        };
        (self.0.sum, self.0.max) = (sum, max);
        while let Some(count) = next()? {
            if index >= bucket::COUNT as u64 || count > LARGEST_COUNT {
                return Err(A::Error::custom("a histogram is out of range"));
            }
            if count != 0 {
                self.0.buckets.push((index as u16, count));
            }
            index += 1;
        }
        Ok(self)
    }
}
