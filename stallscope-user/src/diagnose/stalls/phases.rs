//! Cuts a job's timeline where its behaviour changes.

use serde::Serialize;

use super::{judge::judge, judgement::Judgement, slice::Slice};

const SHORTEST_S: f64 = 2.0;
const SHORTEST_CHECKPOINT_S: f64 = 1.0;
/// Neighbours whose idle shares differ by less are one phase.
pub const DISTINCT: f64 = 0.2;
/// The time between two checkpoints starts as at most this many pieces.
const PIECES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    Startup,
    Checkpoint,
    /// It fetches its data, and a later phase has it cached.
    Cold,
    Warm,
    Steady,
}

pub struct Phase {
    pub kind: PhaseKind,
    pub slice: Slice,
}

pub fn phases(slices: &[&Slice]) -> Vec<Phase> {
    let kind = |slice: &Slice| match slice {
        _ if slice.is_startup => PhaseKind::Startup,
        _ if slice.writing() >= slice.length / 4.0 => PhaseKind::Checkpoint,
        _ => PhaseKind::Steady,
    };
    let mut runs: Vec<(PhaseKind, Vec<&Slice>)> = Vec::new();
    for run in slices.chunk_by(|one, other| kind(one) == kind(other)) {
        let is_brief = run.iter().map(|slice| slice.length).sum::<f64>() < SHORTEST_CHECKPOINT_S;
        let kind = match kind(run[0]) {
            PhaseKind::Checkpoint if is_brief => PhaseKind::Steady,
            kind => kind,
        };
        match runs.last_mut() {
            Some((last, slices)) if *last == kind => slices.extend(run),
            _ => runs.push((kind, run.to_vec())),
        }
    }
    let mut phases = Vec::new();
    for (kind, run) in runs {
        let pieces = if kind == PhaseKind::Steady { segments(&run) } else { vec![Slice::sum(run)] };
        phases.extend(pieces.into_iter().map(|slice| Phase { kind, slice }));
    }
    label_caching(&mut phases);
    phases
}

/// Joins the most alike neighbours first, until all that are left are long and distinct.
fn segments(run: &[&Slice]) -> Vec<Slice> {
    let mut pieces: Vec<Slice> = run
        .chunks(run.len().div_ceil(PIECES))
        .map(|chunk| Slice::sum(chunk.iter().copied()))
        .collect();
    // A piece that stays alone holds the change from one phase to the next.
    let mut is_alone = vec![run.len() > PIECES; pieces.len()];
    loop {
        let cost = |index: usize, pair: &[Slice]| {
            let [one, other] = [&pair[0], &pair[1]];
            let apart = one
                .idle_share()
                .zip(other.idle_share())
                .map_or(0.0, |(one, other)| (one - other).abs());
            let may_join = apart < DISTINCT
                || one.length.min(other.length) < SHORTEST_S
                || is_alone[index]
                || is_alone[index + 1];
            // Ward's criterion: the variance that joining them adds.
            may_join
                .then(|| apart * apart * one.length * other.length / (one.length + other.length))
        };
        let costs = pieces
            .windows(2)
            .enumerate()
            .filter_map(|(index, pair)| Some((index, cost(index, pair)?)));
        let Some((index, _)) = costs.min_by(|(_, one), (_, other)| one.total_cmp(other)) else {
            return pieces;
        };
        let next = pieces.remove(index + 1);
        pieces[index].merge(&next);
        is_alone.splice(index..index + 2, [false]);
    }
}

fn label_caching(phases: &mut [Phase]) {
    // For each second of GPU work, so that a job that merely slows down is not taken as cached.
    let fetching = |phase: &Phase| phase.slice.fetched_bytes() / phase.slice.busy.max(1e-3);
    let steady: Vec<(usize, f64)> = (0..phases.len())
        .filter(|&index| phases[index].kind == PhaseKind::Steady)
        .filter(|&index| phases[index].slice.busy > phases[index].slice.covered / 50.0)
        .map(|index| (index, fetching(&phases[index])))
        .collect();
    let Some(&(first, cold)) = steady.first() else { return };
    if steady.iter().any(|&(index, rate)| index > first && rate < cold / 8.0) {
        for (index, rate) in steady {
            phases[index].kind = if rate < cold / 8.0 { PhaseKind::Warm } else { PhaseKind::Cold };
        }
    }
}

/// A job over some time.
pub struct Judged {
    pub phases: Vec<Phase>,
    /// Of the phases that count.
    pub sum: Slice,
    pub judgement: Option<Judgement>,
}

impl Judged {
    /// Each phase has its own bottleneck, so the phases are judged apart and then weighted.
    /// Start-up is paid once, and counts only if there is nothing else.
    pub fn new(slices: &[&Slice]) -> Self {
        let phases = phases(slices);
        let has_started = phases.iter().any(|phase| phase.kind != PhaseKind::Startup);
        let counted =
            phases.iter().filter(|phase| !has_started || phase.kind != PhaseKind::Startup);
        let sum = Slice::sum(counted.clone().map(|phase| &phase.slice));
        let mut mean = Judgement::default();
        for Phase { slice, .. } in counted {
            mean += judge(slice).unwrap_or_default() * (slice.covered / sum.covered);
        }
        Self { judgement: (sum.covered > 0.0).then_some(mean), phases, sum }
    }

    /// The one in which the GPU idled longest. It is the start-up only if there is no other.
    pub fn costliest_phase(&self) -> &Slice {
        let lost = |Phase { kind, slice }: &&Phase| {
            (*kind != PhaseKind::Startup, (1e3 * (slice.covered - slice.busy)) as i64)
        };
        self.phases.iter().max_by_key(lost).map_or(&self.sum, |phase| &phase.slice)
    }
}
