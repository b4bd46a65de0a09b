//! Trims stretches to the life of the selected processes, so that rates are theirs.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::ProgressBar;

use super::{nodes::in_parallel, progress::progress_bar, stretch::Stretch, tape::Tape};
use crate::model::Selectors;

/// Many nodes keep one time axis, so they are trimmed alike.
pub fn trim(stretches: &mut [Stretch], selectors: &Selectors) {
    if selectors.takes_every_process() {
        return;
    }
    let progress = progress_bar(&*stretches);
    // The reading that follows reports whatever is wrong.
    let spans = in_parallel(stretches, |one| lifetime(one, selectors, &progress).ok().flatten());
    progress.finish_and_clear();
    let whole =
        spans.into_iter().flatten().reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    if let Some((from_unix_ns, to_unix_ns)) = whole {
        for stretch in stretches {
            (stretch.from_unix_ns, stretch.to_unix_ns) = (from_unix_ns, to_unix_ns);
        }
    }
}

/// An end that they lived through stays as it was asked for.
fn lifetime(
    stretch: &Stretch,
    selectors: &Selectors,
    progress: &ProgressBar,
) -> Result<Option<(u64, u64)>> {
    let (mut tape, analysis) = Tape::open_alone(stretch, selectors, progress)?;
    // A process is selected only once its GPU or its pod is known, which is after its first I/O.
    let (mut first_seen_ns, mut span) = (BTreeMap::new(), None);
    let studied = tape.study(analysis, |_, analysis, interval| {
        first_seen_ns.retain(|id, _| analysis.catalog.owners.contains_key(id));
        for (id, facts) in analysis.catalog.processes() {
            let seen_ns = *first_seen_ns.entry(id).or_insert(interval.start_ns);
            if analysis.scope.is_selected(id) {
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
    let (all, origin_ns) = (&studied.analysis.totals, studied.analysis.header.started_unix_ns);
    Ok(span.filter(|(start_ns, end_ns)| start_ns < end_ns).map(|(start_ns, end_ns)| {
        (
            if start_ns > all.start_ns { origin_ns + start_ns } else { stretch.from_unix_ns },
            if end_ns < all.end_ns { origin_ns + end_ns } else { stretch.to_unix_ns },
        )
    }))
}
