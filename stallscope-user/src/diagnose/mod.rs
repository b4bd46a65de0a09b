//! Conclusions from what the store holds. They are types, never words.

mod advice;
mod cluster;
mod conclusion;
mod pattern;
mod stalls;
mod straggler;

pub use self::{
    advice::{
        evidence::{
            BlockEvidence, Evidence, NetworkEvidence, ThreadShares, WaitEvidence, WaitTimes,
        },
        remedy::{Advice, Remedy},
        rules::advise,
    },
    cluster::{JobPart, WholeJob},
    conclusion::Conclusion,
    pattern::{NodeLoss, Pattern, Suspect, Waiting, find_pattern},
    stalls::{
        episodes::Episode,
        judge::{Cause, Doubt, Judgement},
        phases::{Judged, Phase, PhaseKind},
        slice::{RankTime, Slice, Spent},
        tracker::{JobTimeline, SETTLED_AFTER_NS, Tracker},
    },
    straggler::late_from,
};
