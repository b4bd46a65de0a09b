//! Reads a recording of each node, and merges them.

use std::{num::NonZero, thread};

use anyhow::{Result, bail};

use super::{
    cursor::{Cursor, Played, emptiness},
    time_range::{TimeRange, progress_bar},
};
use crate::model::{SECOND_NS, Selectors};
use crate::query::{LEFT_OUT, Node, Summary, Trace, merge_nodes};
use crate::render::message;

/// Each holds a whole trace.
const MOST_THREADS: usize = 8;

pub struct Merged<T> {
    pub summary: Summary,

    /// What the caller kept of each node.
    pub kept: Vec<T>,
    /// Why, for each node that is.
    pub left_out: Vec<String>,
}

struct Digest<T> {
    node: Node,
    kept: T,
    traced: String,
    mismatch: Option<String>,
}

pub fn in_parallel<T: Send>(ranges: &[TimeRange], work: impl Fn(&TimeRange) -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    // Aliases are numbered as names are met, so threads would race for the numbers.
    let threads = if ranges.iter().any(|range| range.redaction.is_some()) { 1 } else { threads };
    thread::scope(|scope| {
        let shares = ranges.chunks(ranges.len().div_ceil(threads));
        let started = shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(&work))));
        let threads = Vec::from_iter(started).into_iter();
        threads.flat_map(|thread| thread.join().expect("reading does not panic")).collect()
    })
}

/// `prepare` sees each node before it is read, and `keep` before it is merged.
pub fn merge<T: Send>(
    ranges: &[TimeRange],
    selectors: &Selectors,
    prepare: impl Fn(&mut Trace) + Sync,
    keep: impl Fn(&TimeRange, &Played) -> T + Sync,
) -> Result<Merged<T>> {
    let origin_unix_ns =
        ranges.iter().map(|one| one.run.start_unix_ns().max(one.from_unix_ns)).min().unwrap_or(0);
    let step_ns = ranges.iter().map(|one| one.run.header.interval_ns).fold(SECOND_NS, u64::max);
    let progress = progress_bar(ranges);
    let outcomes = in_parallel(ranges, |range| -> Result<Option<Digest<T>>> {
        let opened = Cursor::open(range, selectors, Some(origin_unix_ns), &progress)?;
        let Some((mut cursor, mut trace)) = opened else { return Ok(None) };
        prepare(&mut trace);
        let played = cursor.play(trace, |_, _, _| Ok(()))?;
        progress.suspend(|| played.warn(range));
        let mismatch = played.mismatch(range, &range.run.header.host);
        let kept = keep(range, &played);
        let node = Node::new(&played.trace, step_ns);
        let traced = played.trace.header().selection.description.clone();
        Ok(Some(Digest { node, kept, traced, mismatch }))
    });
    progress.finish_and_clear();

    let (mut digests, mut left_out) = (Vec::new(), Vec::new());
    for (range, outcome) in ranges.iter().zip(outcomes) {
        let host = &range.run.header.host;
        match outcome {
            Ok(Some(digest)) => digests.push(digest),
            Ok(None) => left_out.push(format!("{host} {LEFT_OUT}, since {}", emptiness(range)?)),
            // The others are still worth a report, whose verdict is then partial.
            Err(error) => left_out.push(format!("{host} {LEFT_OUT}, since {error:#}")),
        }
    }
    // A target, or a node of another job, need not fit the selectors.
    let Some(fitting) = digests.iter().find(|digest| digest.mismatch.is_none()) else {
        let reasons = digests.iter().filter_map(|digest| digest.mismatch.as_ref()).chain(&left_out);
        bail!("no node has anything to report. {}", reasons.take(1).cloned().collect::<String>());
    };
    let is_alike = digests.iter().all(|digest| digest.traced == fitting.traced);
    let traced = if is_alike { fitting.traced.clone() } else { "the selected processes".into() };
    let (nodes, kept) = digests.into_iter().map(|digest| (digest.node, digest.kept)).unzip();
    left_out.iter().for_each(|note| message(note));
    let mut summary = merge_nodes(nodes, origin_unix_ns);
    summary.traced.description = traced;
    Ok(Merged { summary, kept, left_out })
}
