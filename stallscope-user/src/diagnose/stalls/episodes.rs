//! The time ranges in which a job's GPU idled.

use std::collections::VecDeque;

use super::{
    judge::judge,
    judgement::{IDLE_THRESHOLD, Judgement},
    phases::DISTINCT,
    slice::Slice,
};
use crate::model::OwnerId;

const KEPT: usize = 4096;
/// The GPU's samples cannot tell less from their own noise.
const LEAST_IDLE_S: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Episode {
    pub start_ns: u64,
    pub end_ns: u64,
    pub judgement: Judgement,
    /// The rank and GPU that idled most.
    pub idlest: Option<(OwnerId, Option<u32>)>,
}

#[derive(Clone, Default)]
pub struct Episodes {
    /// The latest ones.
    pub ended: VecDeque<Episode>,
    pub open: Option<Slice>,
}

/// A GPU can go on idling, less deeply, once its data has stopped being the reason.
fn is_another_stall(open: &Slice, next: &Slice) -> bool {
    let Some((open, next)) = judge(open).zip(judge(next)) else { return false };
    open.data > open.idle / 2.0 && next.data < next.idle / 10.0 && open.idle - next.idle >= DISTINCT
}

impl Episodes {
    pub fn add(&mut self, slice: &Slice) {
        if self.open.as_ref().is_some_and(|open| is_another_stall(open, slice)) {
            self.end();
        }
        match slice.idle_share() {
            Some(idle) if idle >= IDLE_THRESHOLD => self.open.get_or_insert_default().merge(slice),
            Some(_) => self.end(),
            None => self.open.iter_mut().for_each(|open| open.merge(slice)),
        }
    }

    pub fn end(&mut self) {
        let Some(slice) = self.open.take() else { return };
        let judgement = judge(&slice).filter(|found| found.idle * slice.length >= LEAST_IDLE_S);
        self.ended.extend(judgement.map(|judgement| Episode {
            start_ns: slice.start_ns,
            end_ns: slice.end_ns,
            judgement,
            idlest: slice.idle.iter().next().map(|(idlest, _)| idlest),
        }));
        self.ended.drain(..self.ended.len().saturating_sub(KEPT));
    }
}
