//! A job's slices and stalls so far, in bounded memory.

use std::ops::Range;

use super::{
    episodes::{Episode, Episodes},
    judge::judge,
    judgement::Judgement,
    phases::phases,
    slice::Slice,
    startups::WORKING,
};

/// Past this many, the older half are joined in pairs.
const SLICES_KEPT: usize = 2048;

#[derive(Default)]
pub struct Settled {
    slices: Vec<Slice>,
    episodes: Episodes,
}

impl Settled {
    pub fn last(&self) -> Option<&Slice> {
        self.slices.last()
    }

    pub fn add(&mut self, slice: Slice) {
        self.episodes.add(&slice);
        self.slices.push(slice);
        if self.slices.len() > SLICES_KEPT {
            coarsen(&mut self.slices);
        }
    }

    pub fn condense(&mut self) {
        const KEPT: usize = 32;
        if self.slices.len() > KEPT {
            let phases: Vec<Slice> = phases(&Vec::from_iter(&self.slices))
                .into_iter()
                .map(|phase| phase.slice)
                .collect();
            self.slices = phases.chunks(phases.len().div_ceil(KEPT)).map(Slice::sum).collect();
            self.episodes.ended =
                self.episodes.ended.split_off(self.episodes.ended.len().saturating_sub(KEPT));
        }
    }
}

/// A job's whole timeline so far.
pub struct JobTimeline<'a> {
    settled: Option<&'a Settled>,
    unsettled: Vec<Slice>,
    /// Once the job has ended: where its GPU stopped and it only shut down.
    worked_until_ns: u64,
}

impl<'a> JobTimeline<'a> {
    pub(super) fn new(settled: Option<&'a Settled>, unsettled: Vec<Slice>) -> Self {
        Self { settled, unsettled, worked_until_ns: u64::MAX }
    }

    /// For a job that has ended.
    pub(super) fn leave_out_shutdown(&mut self) {
        let slices = self.slices(0..u64::MAX);
        // A last checkpoint is part of the job.
        let is_ending = |slice: &&&Slice| {
            let is_idle = |found: Judgement| found.idle > 1.0 - WORKING && found.data < WORKING;
            slice.time.v1.length == 0.0 && judge(slice).is_none_or(is_idle)
        };
        let ending = slices.iter().rev().take_while(is_ending).count();
        // The slice before them has the GPU's last work, and the first of its idle time.
        if let Some(last) = slices.iter().rev().nth(ending).filter(|_| ending != 0) {
            let has_data = judge(last).is_some_and(|found| found.data >= WORKING);
            self.worked_until_ns = if has_data { last.end_ns } else { last.start_ns };
        }
    }

    /// Those whose middle lies in `span`.
    pub fn slices(&self, span: Range<u64>) -> Vec<&Slice> {
        let span = span.start..span.end.min(self.worked_until_ns);
        let all = self.settled.iter().flat_map(|settled| &settled.slices).chain(&self.unsettled);
        all.filter(|slice| span.contains(&slice.start_ns.midpoint(slice.end_ns))).collect()
    }

    /// Those that touch `span`, and one that is still going on.
    pub fn episodes(&self, span: Range<u64>) -> Vec<Episode> {
        let span = span.start..span.end.min(self.worked_until_ns);
        let open = self.settled.and_then(|settled| settled.episodes.open.clone());
        let mut latest = Episodes { open, ..Episodes::default() };
        self.unsettled.iter().for_each(|slice| latest.add(slice));
        latest.end();
        let all =
            self.settled.iter().flat_map(|settled| &settled.episodes.ended).chain(&latest.ended);
        all.filter(|episode| episode.start_ns < span.end && span.start < episode.end_ns)
            .copied()
            .collect()
    }
}

/// Joins the shortest neighbours in the older half, so that the past fades evenly.
fn coarsen(slices: &mut Vec<Slice>) {
    let newer = slices.split_off(slices.len() / 2);
    let longest = 3.0 * slices.iter().map(|slice| slice.length).sum::<f64>() / slices.len() as f64;
    slices.dedup_by(|next, kept| {
        let joins = kept.is_startup == next.is_startup && kept.length + next.length <= longest;
        if joins {
            kept.merge(next);
        }
        joins
    });
    slices.extend(newer);
}
