//! `--redact`. Text is replaced as a recording is read, so no view ever sees a real name.

#[cfg(test)]
mod specimen;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use self::walk::{Replace, replace_text};
use crate::model::{Header, Interval};
use crate::recording::{Line, Writer, joined};
use crate::store::Aliases;

/// Its clones share their aliases.
#[derive(Clone, Default)]
pub struct Redaction(Arc<Mutex<Aliases>>);

impl Redaction {
    pub fn header(&self, real: &Header) -> Result<Header> {
        replace_text(serde_json::to_value(real)?, &|field, text| self.alias(field, text))
            .context("cannot redact the recording's header")
    }

    pub fn interval(&self, real: &Interval) -> Result<Interval> {
        let mut interval = replace_in_interval(real, &|field, text| self.alias(field, text))
            .context("cannot redact the recording")?;
        // People name logical volumes, but `dm-3` says as much to a vendor.
        for device in interval.devices.values_mut().filter(|one| !one.kernel_name.is_empty()) {
            device.name = device.kernel_name.clone();
        }
        Ok(interval)
    }

    fn alias(&self, field: &str, text: &str) -> String {
        self.0.lock().expect("redacting does not panic").of(field, text)
    }
}

/// It goes through the lines of a recording, since only those have every table of an interval.
fn replace_in_interval(interval: &Interval, replace: Replace) -> Result<Interval> {
    let mut writer = Writer::start(Vec::new(), &Header::default(), interval.start_ns)?;
    writer.write(interval)?;
    let text = zstd::decode_all(&writer.finish()?[..])?;
    let mut tables = Interval::default();
    for value in serde_json::Deserializer::from_slice(&text).into_iter() {
        let mut line: Line = replace_text(value?, replace)?;
        line.add_rows(&mut tables, &mut |_| ()).context("a table lacks some of its rows")?;
        if let Some(closing) = line.interval {
            return Ok(joined(tables, *closing));
        }
    }
    unreachable!("the writer ends each interval with its own line")
}
