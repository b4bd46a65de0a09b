//! One line of a recording. Each has a `type`, and its content under that same name.

use serde::Deserialize;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::tables::*;
use crate::model::{Header, Interval, SECOND_NS};

pub const FORMAT: &str = "stallscope";
pub const VERSION: u64 = 2;
/// About 30 years. A later time is damage, and could overflow.
const LATEST_NS: u64 = 1_000_000_000 * SECOND_NS;

/// What the first line has in every version.
#[derive(Deserialize)]
pub struct FirstLine {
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
    transfers: Option<TransferSums>,
    threads: Option<Threads>,
    stretches: Option<Stretches>,
    cuda: Option<CudaCalls>,
    arrivals: Option<Arrivals>,
    stacks: Option<Stacks>,
    frames: Option<Frames>,
    files: Option<FileCosts>,
    gpu_samples: Option<GpuSamples>,
    owners: Option<Owners>,
    pub interval: Option<Box<Interval>>,
    /// With `interval`: the number of lines before it that belong to it.
    pub lines: Option<u64>,
}

impl Line {
    /// Moves its table into `open`. None if that does not fit together.
    pub fn add_rows(
        &mut self,
        open: &mut Interval,
        missing: &mut dyn FnMut(&'static str),
    ) -> Option<()> {
        macro_rules! rows {
            ($table:ident) => {
                self.$table.take().map_or(Some(Vec::new()), |table| table.rows(missing))?
            };
        }
        open.counts.io.extend(rows!(io));
        for slow in rows!(slowest) {
            open.counts.io.get_mut(&slow.cell)?.offer_slow(slow.io);
        }
        open.sampled.extend(rows!(sampled));
        open.counts.queue_device_ns.extend(rows!(queues));
        open.counts.waits.extend(rows!(waits));
        open.counts.transfers.extend(rows!(transfers));
        open.threads.extend(rows!(threads));
        open.stretches.extend(rows!(stretches));
        open.counts.cuda.extend(rows!(cuda));
        open.arrivals.extend(rows!(arrivals));
        open.stacks.extend(rows!(stacks));
        open.frames.extend(rows!(frames));
        open.files.extend(rows!(files));
        open.gpu_samples.extend(rows!(gpu_samples));
        open.owners.extend(rows!(owners));
        Some(())
    }
}

/// Each try parses the whole line again, so this bounds the work for one line.
const MOST_REPARSED_BYTES: usize = 64 << 20;

/// Reads a line that has values which a later release added to an enum, without their rows.
pub fn without_unknown_values(text: &[u8]) -> Option<Line> {
    let mut line: Value = serde_json::from_slice(text).ok()?;
    for _ in 0..MOST_REPARSED_BYTES / text.len() {
        let error = match serde_path_to_error::deserialize(&line) {
            Ok(known) => return Some(known),
            Err(error) if error.inner().to_string().starts_with("unknown variant") => error,
            Err(_) => return None,
        };
        // A row is an item of the outermost list. Outside any list, the field takes its default.
        let path = Vec::from_iter(error.path().iter());
        let in_list = path.iter().position(|step| matches!(step, Segment::Seq { .. }));
        let depth = in_list.or(path.len().checked_sub(1))?;
        let is_table = line["type"] != "interval";
        let mut parents = path[..depth.checked_sub(is_table.into())?].iter();
        let parent =
            parents.try_fold(&mut line, |parent, step| parent.get_mut(step.to_string()))?;
        match (parent, path[depth]) {
            (Value::Array(rows), &Segment::Seq { index }) => _ = rows.remove(index),
            (Value::Object(columns), &Segment::Seq { index }) => {
                let columns = columns.values_mut().filter_map(Value::as_array_mut);
                for cells in columns.filter(|cells| index < cells.len()) {
                    cells.remove(index);
                }
            }
            (parent, field) => _ = parent.as_object_mut()?.remove(&field.to_string())?,
        }
    }
    None
}

/// Puts an interval's tables together with its closing line.
pub fn joined(tables: Interval, mut closing: Interval) -> Interval {
    let Interval {
        counts,
        threads,
        stretches,
        arrivals,
        files,
        sampled,
        gpu_samples,
        owners,
        stacks,
        frames,
        ..
    } = tables;
    closing.counts.io = counts.io;
    closing.counts.waits = counts.waits;
    closing.counts.queue_device_ns = counts.queue_device_ns;
    closing.counts.transfers = counts.transfers;
    closing.counts.cuda = counts.cuda;
    Interval {
        threads,
        stretches,
        arrivals,
        files,
        sampled,
        gpu_samples,
        owners,
        stacks,
        frames,
        ..closing
    }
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
    let stretches = interval.stretches.iter().map(|stretch| (0, stretch.end_ns));
    let arrivals = interval.arrivals.iter().map(|one| (one.arrived_ns, one.released_ns));
    let stacks = interval.stacks.iter().map(|sample| (0, sample.at_ns));
    let own = [(interval.start_ns, interval.end_ns)];
    let mut spans = of_gpus
        .chain(of_node)
        .chain(events)
        .chain(slowest)
        .chain(stretches)
        .chain(arrivals)
        .chain(stacks)
        .chain(own);
    spans.all(|(start_ns, end_ns)| start_ns <= end_ns && end_ns < LATEST_NS)
        && served.all(|(index, _)| usize::from(*index) < stallscope_common::bucket::COUNT)
}
