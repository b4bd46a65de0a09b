//! The page's section on a job's Python code: its costliest lines, and a flame graph.

use std::collections::BTreeSet;

use crate::query::{CodeRow, CodeState, FlameBox, FrameRow, JobRow};
use crate::render::{
    table::Table,
    units::{fit, percent, printable},
};

const LINES_LISTED: usize = 8;
/// Of many jobs, the worst have a graph.
const JOBS_DRAWN: usize = 4;
/// A traced process chooses its names, and so their lengths.
const NAME_CHARACTERS: usize = 80;

pub struct Code<'a> {
    pub job: &'a str,
    pub lines: Table,
    pub boxes: Vec<Frame>,
    pub rows: usize,
    pub legend: BTreeSet<CodeState>,
}

pub struct Frame {
    pub label: String,
    pub details: String,
    /// Its place and its colours, in CSS. No name is part of it.
    pub style: String,
}

pub fn of_jobs<'a>(jobs: &[&'a JobRow]) -> Vec<Code<'a>> {
    let has_code = |job: &&&JobRow| job.code.as_ref().is_some_and(|code| !code.is_empty());
    let code = |(place, job): (usize, &&'a JobRow)| {
        let boxes = if place < JOBS_DRAWN { job.flame_graph() } else { Vec::new() };
        Code {
            job: &job.name,
            lines: lines(job.code.as_deref().unwrap_or_default()),
            rows: boxes.iter().map(|one| one.depth + 1).max().unwrap_or(0),
            legend: boxes.iter().flat_map(|one| one.states.keys().copied()).collect(),
            boxes: boxes.iter().map(frame).collect(),
        }
    };
    jobs.iter().filter(has_code).enumerate().map(code).collect()
}

fn lines(code: &[CodeRow]) -> Table {
    let mut table = Table::new("SHARE <FUNCTION <LINE <STATE <IN");
    for CodeRow { role, frame, state, share, .. } in code.iter().take(LINES_LISTED) {
        table.add(&[&percent(*share), &function(frame), &place(frame), state, role]);
    }
    table.with_rest(code.len().saturating_sub(LINES_LISTED), "more")
}

fn function(frame: &FrameRow) -> String {
    fit(&String::from_iter(frame.function.chars().take(2 * NAME_CHARACTERS)), NAME_CHARACTERS)
}

/// A long path keeps its end.
fn place(FrameRow { file, line, .. }: &FrameRow) -> String {
    match file.char_indices().nth_back(NAME_CHARACTERS) {
        Some((start, _)) => format!("…{}:{line}", &file[start..]),
        None => format!("{file}:{line}"),
    }
}

fn frame(FlameBox { role, frame, depth, left, width, share, states }: &FlameBox) -> Frame {
    let (label, name) = match frame {
        Some(frame) => {
            let (function, place) = (function(frame), place(frame));
            let file = place.rsplit('/').next().unwrap_or_default();
            (format!("{function} ({file})"), format!("{function}, {place}"))
        }
        None if *depth == 0 => (role.to_string(), format!("The {role}")),
        None => ("…".into(), "The middle of a deep stack".into()),
    };
    let parts =
        Vec::from_iter(states.iter().map(|(state, own)| format!("{} {state}", percent(*own))));
    let mut end = 0.0;
    let stripes = Vec::from_iter(states.iter().map(|(state, own)| {
        end += 100.0 * own / share;
        format!("var(--code-{state}) 0 {end:.0}%")
    }));
    Frame {
        label: printable(&label),
        details: printable(&format!(
            "{name}: {} of the job's time ({})",
            percent(*share),
            parts.join(", ")
        )),
        style: format!(
            "--depth:{depth};--left:{left:.4};--width:{width:.4};--stripes:{}",
            stripes.join(",")
        ),
    }
}
