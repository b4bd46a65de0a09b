//! Finds something that a trainer does once for each equal amount of its own work.

use std::ops::Range;

use super::steps::{FEWEST_STEPS, Steps, events_in, usual_gap_ns, weighted_quantile_ns};
use crate::model::{Histogram, OwnerId, SHORTEST_SLEEP_NS};

/// Past this many marks, the older half are summed up.
const MARKS_KEPT: usize = 2048;
/// A step is regular if its work is within this factor of the usual step's.
const TOLERANCE: f64 = 1.5;
/// The share of the steps that have to be regular. Of marks that come at random, about half are.
const REGULAR_STEPS: f64 = 0.75;
/// The share of the trainer's work that has to be in those. The rest may be checkpoints.
const REGULAR_WORK: f64 = 0.5;
/// Taking a batch wakes no loader thread that is busy. Work that is this close to a few usual steps
/// is then so many steps.
const WHOLE_STEPS_WITHIN: f64 = 0.12;
const MOST_UNMARKED: u64 = 4;
/// A trainer that usually waits for its threads this often between two spells of work takes samples.
const WAITS_FOR_SAMPLES: usize = 3;
/// A trainer whose work is a smaller share of its GPU's runs ahead of it.
const RUNS_AHEAD: f64 = 0.25;

#[derive(Clone, Copy)]
pub struct Mark {
    pub at_ns: u64,
    /// The trainer's time so far, but for its waits for input.
    pub work_ns: u64,
    /// Whom it woke.
    pub woken: Option<Woken>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Woken {
    Process(OwnerId),
    Thread(u32),
}

#[derive(Clone, Default)]
struct Tally {
    lengths_ns: Histogram,
    /// The steps that only a wait set apart, which may have been a wait within a step.
    guessed: u64,
    unmarked: u64,
    regular: u64,
    regular_work_ns: u64,
    work_ns: u64,
}

#[derive(Default)]
pub struct Series {
    marks: Vec<Mark>,
    /// Those before the first of `marks`.
    older: Tally,
}

impl Series {
    pub fn add(&mut self, mark: Mark) {
        self.marks.push(mark);
        if self.marks.len() > MARKS_KEPT {
            let summed = self.older.add(&self.marks[..MARKS_KEPT / 2]);
            self.marks.drain(..summed.max(MARKS_KEPT / 4));
        }
    }

    fn steps(&self, span: &Range<u64>, busy: f64) -> Option<(Tally, Steps)> {
        let (marks, has_older) = events_in(&self.marks, span, |mark| mark.at_ns);
        let mut tally = if has_older { self.older.clone() } else { Tally::default() };
        let last = marks.get(tally.add(marks))?;
        // Then it meets its threads for each sample, and no work of its own groups them.
        let counts_samples = matches!(last.woken, Some(Woken::Thread(_)))
            && (tally.work_ns as f64) < RUNS_AHEAD * busy * tally.lengths_ns.sum as f64;
        let steps = Steps::new(tally.lengths_ns.clone(), last.at_ns, span)?;
        (tally.are_regular() && !counts_samples).then_some((tally, steps))
    }
}

pub fn likeliest<'a>(
    series: impl Iterator<Item = &'a Series>,
    span: &Range<u64>,
    busy: f64,
) -> Option<Steps> {
    let found = Vec::from_iter(series.filter_map(|series| series.steps(span, busy)));
    let most = found.iter().map(|(tally, _)| tally.regular).max()?;
    // Checkpoints and logs come regularly too, but less often.
    let frequent = found.into_iter().filter(|(tally, _)| 7 * tally.regular >= 6 * most);
    let (_, steps) = frequent
        .max_by_key(|(tally, _)| (tally.unmarked == 0, tally.guessed == 0, tally.regular))?;
    Some(steps)
}

impl Tally {
    fn are_regular(&self) -> bool {
        let marked = self.lengths_ns.count() - self.unmarked;
        self.regular as f64 >= REGULAR_STEPS * marked as f64
            && self.regular_work_ns as f64 >= REGULAR_WORK * self.work_ns as f64
    }

    /// Returns the index of the mark that ends the last step.
    fn add(&mut self, marks: &[Mark]) -> usize {
        let usual_ns = usual_work_ns(marks);
        let woken_in_a_step = woken_in_a_step(marks, usual_ns);
        let may_guess = !takes_samples(marks, usual_ns);
        let (mut last, mut woken) = (0, Vec::new());
        for (index, mark) in marks.iter().enumerate().skip(1) {
            let work_ns = mark.work_ns - marks[last].work_ns;
            let length_ns = mark.at_ns.saturating_sub(marks[last].at_ns);
            add_new(&mut woken, &marks[index - 1]);
            // The GPU caught up while the trainer waited, so the trainer need not wait for it now.
            let waited_ns = wait_before_ns(marks, last);
            let turns_to_another = woken_in_a_step.is_some_and(|count| woken.len() >= count)
                && mark.woken.is_some_and(|next| !woken.contains(&next));
            let waits_again = length_ns >= usual_ns && work_ns >= usual_ns / 200;
            let is_guessed = work_ns < usual_ns / 2;
            if !is_guessed
                || may_guess
                    && work_ns + waited_ns >= usual_ns / 2
                    && (turns_to_another || waits_again)
            {
                // Elsewhere, long work is more likely a checkpoint's.
                let may_be_unmarked = matches!(mark.woken, Some(Woken::Thread(_)));
                let unmarked = if may_be_unmarked { unmarked_steps(work_ns, usual_ns) } else { 0 };
                (0..unmarked).for_each(|_| self.lengths_ns.add(usual_ns));
                self.lengths_ns.add(length_ns.saturating_sub(unmarked * usual_ns));
                self.unmarked += unmarked;
                self.work_ns += work_ns;
                self.guessed += u64::from(is_guessed);
                let is_regular = (unmarked != 0 || work_ns as f64 <= usual_ns as f64 * TOLERANCE)
                    && (length_ns + waited_ns) as f64 >= usual_ns as f64 / TOLERANCE;
                // Marks that come at random can be joined into equal steps, but leave no long gap.
                let has_gap = 2 * gaps_ns(&marks[last..=index]).max().unwrap_or(0) > work_ns;
                if is_regular && has_gap {
                    self.regular += 1;
                    self.regular_work_ns += work_ns;
                }
                last = index;
                woken.clear();
            }
        }
        last
    }
}

fn usual_work_ns(marks: &[Mark]) -> u64 {
    let (usual_ns, short_ns) =
        (usual_gap_ns(gaps_ns(marks)), weighted_quantile_ns(gaps_ns(marks), 0.25));
    // Most of the work can be in gaps that span several steps.
    let may_be_unmarked = matches!(marks.first(), Some(Mark { woken: Some(Woken::Thread(_)), .. }));
    if may_be_unmarked && unmarked_steps(usual_ns, short_ns) != 0 { short_ns } else { usual_ns }
}

fn unmarked_steps(work_ns: u64, usual_ns: u64) -> u64 {
    let steps = work_ns as f64 / usual_ns.max(1) as f64;
    let unmarked = (steps.round() as u64).saturating_sub(1);
    let is_whole = (steps - steps.round()).abs() <= WHOLE_STEPS_WITHIN;
    if is_whole && unmarked <= MOST_UNMARKED { unmarked } else { 0 }
}

fn add_new(woken: &mut Vec<Woken>, mark: &Mark) {
    let new = mark.woken.filter(|own| !woken.contains(own));
    woken.extend(new);
}

fn wait_before_ns(marks: &[Mark], index: usize) -> u64 {
    let (before, mark) = (marks[index.saturating_sub(1)], marks[index]);
    mark.at_ns.saturating_sub(before.at_ns).saturating_sub(mark.work_ns - before.work_ns)
}

/// How many the trainer wakes in a step that it did not wait for. If it waits for them all, a
/// process is still known to stand for a whole batch, but a thread may hold one sample.
fn woken_in_a_step(marks: &[Mark], usual_ns: u64) -> Option<usize> {
    let (mut counts, mut start) = (Vec::new(), 0);
    for burst in bursts(marks, usual_ns) {
        let indices = start..start + burst.len();
        if indices.map(|index| wait_before_ns(marks, index)).sum::<u64>() < usual_ns / 4 {
            let mut woken = Vec::new();
            burst.iter().for_each(|mark| add_new(&mut woken, mark));
            counts.push(woken.len());
        }
        start += burst.len();
    }
    counts.sort_unstable();
    let are_batches = !matches!(marks.first()?.woken?, Woken::Thread(_));
    let usual = counts.get(counts.len() / 2).filter(|_| counts.len() >= FEWEST_STEPS);
    usual.copied().or(are_batches.then_some(1))
}

/// Then a wait with little work after it is a wait within a step.
fn takes_samples(marks: &[Mark], usual_ns: u64) -> bool {
    let has_many_waits = |burst: &&[Mark]| {
        let is_wait = |index: &usize| wait_before_ns(burst, *index) >= SHORTEST_SLEEP_NS;
        matches!(burst[0].woken, Some(Woken::Thread(_)))
            && 1 + (1..burst.len()).filter(is_wait).count() >= WAITS_FOR_SAMPLES
    };
    2 * bursts(marks, usual_ns).filter(has_many_waits).count() > bursts(marks, usual_ns).count()
}

/// The runs of marks that have little work between them.
fn bursts(marks: &[Mark], usual_ns: u64) -> impl Iterator<Item = &[Mark]> {
    marks.chunk_by(move |one, next| next.work_ns - one.work_ns < usual_ns / 2)
}

fn gaps_ns(marks: &[Mark]) -> impl Iterator<Item = u64> {
    marks.windows(2).map(|pair| pair[1].work_ns - pair[0].work_ns)
}
