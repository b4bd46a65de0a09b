//! The Python code on the path that holds a job up.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::diagnose::{Costs, Doing, Site, Weight};
use crate::model::{Frame, FrameKind};
use crate::query::figures::rounded;
use crate::store::Catalog;

const LINES_LISTED: usize = 32;
/// Less rounds to 0%.
const LEAST_LISTED: f64 = 0.005;
/// The verdict names so many lines at most, each with this share and this many samples at least.
/// A smaller share is within the verdict's own error, and one or two samples can be chance.
const NAMED: (usize, f64, u64) = (3, 0.05, 3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CodeRole {
    Trainer,
    Loader,
}

/// What a thread was doing when its stack was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CodeState {
    Running,
    Storage,
    Network,
    Lock,
    /// In a sleep of a set length, or for something that was not seen.
    Sleeping,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct FrameRow {
    pub function: String,
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Serialize)]
pub struct CodeRow {
    pub role: CodeRole,
    #[serde(flatten)]
    pub frame: FrameRow,
    pub state: CodeState,
    /// Of the job's wall-clock time.
    pub share: f64,
    /// How many lie behind the share.
    pub samples: u64,
    /// For a line of a library: the user's own line that most often led there.
    pub caller: Option<FrameRow>,
    /// For the state `lock`: the line that most often held it.
    pub holder: Option<FrameRow>,
}

#[derive(Clone)]
pub struct StackRow {
    pub role: CodeRole,
    /// The outermost first.
    pub frames: Vec<FrameRow>,
    pub state: CodeState,
    /// Of the job's wall-clock time.
    pub share: f64,
}

impl From<&Frame> for FrameRow {
    fn from(frame: &Frame) -> Self {
        Self { function: frame.function.clone(), file: frame.file.clone(), line: frame.line }
    }
}

fn role_and_state(site: &Site) -> (CodeRole, CodeState) {
    let state = match site.doing {
        Doing::Running => CodeState::Running,
        Doing::Storage => CodeState::Storage,
        Doing::Network => CodeState::Network,
        Doing::Lock(_) => CodeState::Lock,
        Doing::Sleeping => CodeState::Sleeping,
    };
    (if site.is_trainer { CodeRole::Trainer } else { CodeRole::Loader }, state)
}

/// All the stacks that end in one line.
#[derive(Default)]
struct Line {
    weight: Weight,
    callers: BTreeMap<Option<FrameRow>, f64>,
    holders: BTreeMap<Option<FrameRow>, f64>,
}

fn commonest(seconds: BTreeMap<Option<FrameRow>, f64>) -> Option<FrameRow> {
    seconds.into_iter().max_by(|(_, one), (_, other)| one.total_cmp(other))?.0
}

impl CodeRow {
    /// The costliest first. `length` is the job's time in seconds.
    pub fn all(costs: &Costs, length: f64, catalog: &Catalog) -> Vec<Self> {
        let own_line =
            |id| catalog.stack(id).enumerate().find(|(_, frame)| frame.kind == FrameKind::Own);
        let mut lines = BTreeMap::<_, Line>::new();
        for (site, weight) in costs {
            let Some(frame) = catalog.frames.get(&site.frame) else { continue };
            let line = lines.entry((FrameRow::from(frame), role_and_state(site))).or_default();
            let caller = own_line(site.frame).filter(|(depth, _)| *depth != 0).map(|(_, own)| own);
            let holder = match site.doing {
                Doing::Lock(id) => own_line(id).map(|(_, own)| own).or(catalog.frames.get(&id)),
                _ => None,
            };
            line.weight.add(*weight, 1.0);
            *line.callers.entry(caller.map(FrameRow::from)).or_default() += weight.seconds;
            *line.holders.entry(holder.map(FrameRow::from)).or_default() += weight.seconds;
        }
        let rows = lines.into_iter().map(|((frame, (role, state)), line)| Self {
            role,
            frame,
            state,
            share: rounded(line.weight.seconds / length),
            samples: line.weight.samples.ceil() as u64,
            caller: commonest(line.callers),
            holder: commonest(line.holders),
        });
        let mut rows = Vec::from_iter(rows.filter(|row| row.share >= LEAST_LISTED));
        rows.sort_by(|one, other| other.share.total_cmp(&one.share));
        rows.truncate(LINES_LISTED);
        rows
    }

    /// Those of `rows` that the verdict names.
    pub fn named(rows: &[Self]) -> impl Iterator<Item = &Self> {
        let (most, share, samples) = NAMED;
        rows.iter().filter(move |row| row.share >= share && row.samples >= samples).take(most)
    }
}

impl StackRow {
    /// The costliest first. `length` is the job's time in seconds.
    pub fn all(costs: &Costs, length: f64, catalog: &Catalog) -> Vec<Self> {
        let mut shares = BTreeMap::<_, f64>::new();
        for (site, weight) in
            costs.iter().filter(|(site, _)| catalog.frames.contains_key(&site.frame))
        {
            let mut frames = Vec::from_iter(catalog.stack(site.frame).map(FrameRow::from));
            frames.reverse();
            *shares.entry((frames, role_and_state(site))).or_default() += weight.seconds / length;
        }
        let row = |((frames, (role, state)), share)| Self { role, frames, state, share };
        let mut rows = Vec::from_iter(shares.into_iter().map(row));
        rows.sort_by(|one, other| other.share.total_cmp(&one.share));
        rows
    }
}
