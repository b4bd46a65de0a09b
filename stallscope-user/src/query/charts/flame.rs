//! A job's Python stacks, merged into the boxes of a flame graph.

use std::collections::BTreeMap;

use crate::query::rows::{
    code::{CodeRole, CodeState, FrameRow, StackRow},
    jobs::JobRow,
};

/// A deeper stack loses its middle: the entry point and the innermost calls say the most.
const OUTER_FRAMES: usize = 4;
const INNER_FRAMES: usize = 19;
/// Of the graph's width. A narrower box is under five pixels of a wide page.
const NARROWEST: f64 = 0.005;
/// About 150 KB of a page.
const MOST_BOXES: usize = 500;

pub struct FlameBox<'a> {
    pub role: CodeRole,
    /// None for the role itself, at depth 0, and further down for the middle of a deep stack.
    pub frame: Option<&'a FrameRow>,
    pub depth: usize,
    /// From 0 to 1 across the graph.
    pub left: f64,
    pub width: f64,
    /// Of the job's time.
    pub share: f64,
    /// The parts of that share.
    pub states: BTreeMap<CodeState, f64>,
}

type Calls<'a> = Vec<Option<&'a FrameRow>>;

impl JobRow {
    /// Each box comes after that of its caller, and lies within its width.
    pub fn flame_graph(&self) -> Vec<FlameBox<'_>> {
        let mut sums: BTreeMap<(CodeRole, Calls), BTreeMap<CodeState, f64>> = BTreeMap::new();
        let mut whole = 0.0;
        for stack in self.stacks.iter().filter(|stack| stack.share > 0.0) {
            whole += stack.share;
            let calls = shortened(stack);
            for depth in 0..=calls.len() {
                let states = sums.entry((stack.role, calls[..depth].to_vec())).or_default();
                *states.entry(stack.state).or_default() += stack.share;
            }
        }
        // The map's order is depth first. This holds where the next box starts, at each depth.
        let mut next_left = vec![0.0];
        let mut boxes = Vec::new();
        for ((role, calls), states) in sums {
            let (depth, share) = (calls.len(), states.values().sum::<f64>());
            let (left, width) = (next_left[depth], share / whole);
            next_left.truncate(depth);
            next_left.extend([left + width, left]);
            let frame = calls.last().copied().flatten();
            boxes.push(FlameBox { role, frame, depth, left, width, share, states });
        }
        // The sort is stable, so a caller is kept before a callee of the same width.
        boxes.retain(|one| one.width >= NARROWEST);
        boxes.sort_by(|one, other| other.width.total_cmp(&one.width));
        boxes.truncate(MOST_BOXES);
        boxes
    }
}

fn shortened(StackRow { frames, .. }: &StackRow) -> Calls<'_> {
    let mut calls = Vec::from_iter(frames.iter().map(Some));
    if calls.len() > OUTER_FRAMES + 1 + INNER_FRAMES {
        calls.splice(OUTER_FRAMES..frames.len() - INNER_FRAMES, [None]);
    }
    calls
}
