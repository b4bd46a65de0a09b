//! Conclusions from what the store holds. They are types, never words.

mod advice;
mod cluster;
mod code;
mod conclusion;
mod lockstep;
mod pattern;
mod replay;
mod stalls;
mod straggler;
mod sums;
mod v1;

pub use self::{
    advice::{evidence::*, queueing::Queueing, remedy::*, rules::advise},
    cluster::{JobPart, WholeJob},
    code::{
        shares::Costs,
        tally::{Doing, Site, Weight},
    },
    conclusion::Conclusion,
    pattern::{NodeLoss, Pattern, Suspect, Waiting, find_pattern},
    replay::{chain::Chain, steps::Steps},
    stalls::{
        episodes::Episode,
        judge::judge,
        judgement::{Cause, Doubt, Judgement, TrainerLimit},
        phases::{Judged, Phase, PhaseKind},
        slice::{RankTime, Slice, Spent},
        timeline::JobTimeline,
        tracker::{SETTLED_AFTER_NS, Tracker},
    },
    straggler::late_from,
};
