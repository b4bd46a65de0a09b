//! Reads a recording of each node, and merges them.

use std::{num::NonZero, thread};

use anyhow::{Result, bail};

use super::{
    progress::progress_bar,
    stretch::Stretch,
    tape::{Studied, Tape, emptiness},
};
use crate::{
    analysis::{
        Summary,
        cluster::{self, Node},
        lanes::Lanes,
    },
    model::{SECOND_NS, Selectors},
    view::message,
};

/// Each holds a whole analysis.
const MOST_THREADS: usize = 8;

pub struct Merged<T> {
    pub summary: Summary,
    /// Describes the selection.
    pub traced: String,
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

pub fn in_parallel<T: Send>(stretches: &[Stretch], work: impl Fn(&Stretch) -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    thread::scope(|scope| {
        let shares = stretches.chunks(stretches.len().div_ceil(threads));
        let started = Vec::from_iter(
            shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(&work)))),
        );
        started
            .into_iter()
            .flat_map(|thread| thread.join().expect("reading does not panic"))
            .collect()
    })
}

/// `keep` sees each node, with the lanes made for it, before it is merged.
pub fn merge<T: Send>(
    stretches: &[Stretch],
    selectors: &Selectors,
    new_lanes: impl Fn(&Stretch) -> Option<Lanes> + Sync,
    keep: impl Fn(&Stretch, &mut Studied, Option<Lanes>) -> T + Sync,
) -> Result<Merged<T>> {
    let origin_unix_ns = stretches
        .iter()
        .map(|one| one.run.start_unix_ns().max(one.from_unix_ns))
        .min()
        .unwrap_or(0);
    let step_ns = stretches.iter().map(|one| one.run.header.interval_ns).fold(SECOND_NS, u64::max);
    let progress = progress_bar(stretches);
    let outcomes = in_parallel(stretches, |stretch| -> Result<Option<Digest<T>>> {
        let Some((mut tape, analysis)) =
            Tape::open(stretch, selectors, Some(origin_unix_ns), &progress)?
        else {
            return Ok(None);
        };
        let mut lanes = new_lanes(stretch);
        let mut studied = tape.study(analysis, |_, analysis, interval| {
            lanes.iter_mut().for_each(|lanes| lanes.absorb(analysis, interval));
            Ok(())
        })?;
        progress.suspend(|| studied.warn(stretch));
        let mismatch = studied.mismatch(stretch, &stretch.run.header.host);
        let kept = keep(stretch, &mut studied, lanes);
        let node = Node::new(&studied.analysis, step_ns);
        Ok(Some(Digest {
            node,
            kept,
            traced: studied.analysis.header.selection.description,
            mismatch,
        }))
    });
    progress.finish_and_clear();

    let (mut digests, mut left_out) = (Vec::new(), Vec::new());
    for (stretch, outcome) in stretches.iter().zip(outcomes) {
        let host = &stretch.run.header.host;
        match outcome {
            Ok(Some(digest)) => digests.push(digest),
            Ok(None) => left_out.push(format!("{host} is left out, since {}", emptiness(stretch)?)),
            // The others are still worth a report, whose verdict is then partial.
            Err(error) => left_out.push(format!("{host} is left out, since {error:#}")),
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
    Ok(Merged { summary: cluster::merge(nodes, origin_unix_ns), traced, kept, left_out })
}
