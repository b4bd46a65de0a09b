//! Finds the time ranges to read, and trims them to the life of the selected processes, so that
//! rates are theirs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::{
    cursor::Cursor,
    nodes::in_parallel,
    time_range::{TimeRange, between_times, progress_bar},
};
use crate::commands::cli::selection::Excerpt;
use crate::model::{Selectors, some_of};

/// One for each node.
pub fn find(sources: &[PathBuf], excerpt: &Excerpt) -> Result<Vec<TimeRange>> {
    let mut ranges = between_times(sources, excerpt)?;
    trim(&mut ranges, &excerpt.selection.selectors());
    Ok(ranges)
}

/// For the commands that take one node.
pub fn find_one(source: &Path, excerpt: &Excerpt) -> Result<TimeRange> {
    let mut ranges = between_times(&[source.to_owned()], excerpt)?;
    if ranges.len() > 1 {
        let hosts = some_of(ranges.iter().map(|range| &range.run.header.host));
        let source = source.display();
        bail!("{source} has recordings of several nodes: {hosts}. Choose one with --host");
    }
    trim(&mut ranges, &excerpt.selection.selectors());
    Ok(ranges.remove(0))
}

/// Many nodes keep one time axis, so they are trimmed alike.
fn trim(ranges: &mut [TimeRange], selectors: &Selectors) {
    if selectors.takes_every_process() {
        return;
    }
    let progress = progress_bar(&*ranges);
    // The reading that follows reports whatever is wrong.
    let spans = in_parallel(ranges, |one| lifetime(one, selectors, &progress).ok().flatten());
    progress.finish_and_clear();
    let whole =
        spans.into_iter().flatten().reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    if let Some((from_unix_ns, to_unix_ns)) = whole {
        for range in ranges {
            (range.from_unix_ns, range.to_unix_ns) = (from_unix_ns, to_unix_ns);
        }
    }
}

/// An end that they lived through stays as it was asked for.
fn lifetime(
    range: &TimeRange,
    selectors: &Selectors,
    progress: &ProgressBar,
) -> Result<Option<(u64, u64)>> {
    let (mut cursor, trace) = Cursor::open_alone(range, selectors, progress)?;
    // A process is selected only once its GPU or its pod is known, which is after its first I/O.
    let (mut first_seen_ns, mut span) = (BTreeMap::new(), None);
    let played = cursor.play(trace, |_, trace, interval| {
        let catalog = trace.store().catalog();
        first_seen_ns.retain(|id, _| catalog.owners.contains_key(id));
        for (id, facts) in catalog.processes() {
            let seen_ns = *first_seen_ns.entry(id).or_insert(interval.start_ns);
            if trace.is_selected(id) {
                let (start_ns, end_ns) = span.get_or_insert((seen_ns, 0));
                *start_ns = seen_ns.min(*start_ns);
                if facts.exited_ns.is_none_or(|at_ns| at_ns >= interval.start_ns)
                    || seen_ns == interval.start_ns
                {
                    *end_ns = interval.end_ns;
                }
            }
        }
        Ok(())
    })?;
    let (all, origin_ns) = (played.trace.store().totals(), played.trace.header().started_unix_ns);
    Ok(span.filter(|(start_ns, end_ns)| start_ns < end_ns).map(|(start_ns, end_ns)| {
        (
            if start_ns > all.start_ns { origin_ns + start_ns } else { range.from_unix_ns },
            if end_ns < all.end_ns { origin_ns + end_ns } else { range.to_unix_ns },
        )
    }))
}
