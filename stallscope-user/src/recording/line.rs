//! One line of a recording. Each has a `type`, and its content under that same name.

use serde::Deserialize;

use super::tables::*;
use crate::model::{Header, Interval, SECOND_NS};

pub const FORMAT: &str = "stallscope";
pub const VERSION: u64 = 1;
/// About 30 years. A later time is damage, and could overflow.
const LATEST_NS: u64 = 1_000_000_000 * SECOND_NS;

/// What the first line has in every version.
#[derive(Deserialize)]
pub struct Greeting {
    pub format: String,
    pub version: u64,
    pub header: serde_json::Value,
    /// Where the first interval starts. A part of a longer trace starts late.
    #[serde(default)]
    pub start_ns: u64,
}

/// Enough of a line to decide whether to read it.
#[derive(Deserialize)]
pub struct Stamp<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub end_ns: Option<u64>,
}

/// A line of a type that this release does not know has none of the contents.
#[derive(Deserialize)]
pub struct Line {
    #[serde(rename = "type")]
    pub kind: String,
    io: Option<Io>,
    slowest: Option<Examples>,
    sampled: Option<Examples>,
    queues: Option<Queues>,
    waits: Option<Waits>,
    threads: Option<Threads>,
    files: Option<FileCosts>,
    gpu_samples: Option<GpuSamples>,
    owners: Option<Owners>,
    pub interval: Option<Box<Interval>>,
    /// With `interval`: the number of lines before it that belong to it.
    pub lines: Option<u64>,
}

impl Line {
    /// Moves its table into `open`. None if that does not fit together.
    pub fn add_rows(&mut self, open: &mut Interval) -> Option<()> {
        fn rows<T: Table>(table: &mut Option<T>) -> Option<Vec<T::Row>> {
            table.take().map_or(Some(Vec::new()), T::rows)
        }
        open.counts.io.extend(rows(&mut self.io)?);
        for slow in rows(&mut self.slowest)? {
            open.counts.io.get_mut(&slow.cell)?.offer_slow(slow.io);
        }
        open.sampled.extend(rows(&mut self.sampled)?);
        open.counts.queue_device_ns.extend(rows(&mut self.queues)?);
        open.counts.waits.extend(rows(&mut self.waits)?);
        open.threads.extend(rows(&mut self.threads)?);
        open.files.extend(rows(&mut self.files)?);
        open.gpu_samples.extend(rows(&mut self.gpu_samples)?);
        open.owners.extend(rows(&mut self.owners)?);
        Some(())
    }
}

/// Puts an interval's tables together with its closing line.
pub fn joined(tables: Interval, mut closing: Interval) -> Interval {
    let Interval { counts, threads, files, sampled, gpu_samples, owners, .. } = tables;
    closing.counts.io = counts.io;
    closing.counts.waits = counts.waits;
    closing.counts.queue_device_ns = counts.queue_device_ns;
    Interval { threads, files, sampled, gpu_samples, owners, ..closing }
}

pub fn is_plausible(header: &Header, start_ns: u64) -> bool {
    header.started_unix_ns < 10 * LATEST_NS
        && start_ns < LATEST_NS
        && (SECOND_NS / 1000..LATEST_NS).contains(&header.interval_ns)
}

pub fn is_orderly(interval: &Interval) -> bool {
    let mut served = interval.counts.target.values().flat_map(|stats| &stats.service_ns.buckets);
    let of_gpus = interval.gpu_samples.iter().map(|sample| (sample.start_ns, sample.end_ns));
    let of_node = interval.samples.iter().map(|sample| (sample.start_ns, sample.end_ns));
    let events = interval.events.iter().map(|event| (0, event.at_ns));
    let slowest =
        interval.counts.io.values().flat_map(|stats| &stats.slowest).map(|io| (0, io.ended_ns));
    let mut spans = of_gpus
        .chain(of_node)
        .chain(events)
        .chain(slowest)
        .chain([(interval.start_ns, interval.end_ns)]);
    spans.all(|(start_ns, end_ns)| start_ns <= end_ns && end_ns < LATEST_NS)
        && served.all(|(index, _)| usize::from(*index) < stallscope_common::bucket::COUNT)
}
