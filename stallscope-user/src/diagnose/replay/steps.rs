//! Finds a trainer's steps: something that it does once for each equal amount of its own work.

use std::{cmp::Reverse, ops::Range};

use crate::model::{Histogram, SHORTEST_SLEEP_NS, SleepEnd, Stretch, ThreadId};

/// Fewer say nothing of a rhythm.
const FEWEST_STEPS: usize = 5;
/// Past this many marks, the older half are summed up.
const MARKS_KEPT: usize = 2048;
/// A step is regular if its work is within this factor of the usual step's.
const TOLERANCE: f64 = 1.5;
/// The share of the trainer's work that has to be in regular steps.
const REGULAR: f64 = 0.8;

/// What may happen once a step.
#[derive(Clone, Copy)]
enum Sign {
    /// It takes a batch from a worker, or asks for one.
    WakesProcess,
    WakesThread,
    /// It waits for its accelerator.
    Pauses,
    IsHelped,
}

#[derive(Clone, Copy)]
struct Mark {
    at_ns: u64,
    /// The trainer's time so far, but for its waits for input.
    work_ns: u64,
}

#[derive(Clone, Default)]
pub struct Steps {
    pub lengths_ns: Histogram,
    /// Of the time that was asked about.
    span_ns: u64,
    /// The steps that only a wait set apart, which may have been a wait within a step.
    guessed: u64,
    regular_work_ns: u64,
    work_ns: u64,
}

#[derive(Default)]
struct Series {
    marks: Vec<Mark>,
    /// Those before the first of `marks`.
    older: Steps,
}

#[derive(Default)]
pub struct Rhythm {
    work_ns: u64,
    series: [Series; 4],
}

impl Rhythm {
    /// `stretch` is the trainer's own, or that of a thread that it woke.
    pub fn add(&mut self, trainer: ThreadId, stretch: &Stretch) {
        let sign = match stretch.ending {
            _ if stretch.thread != trainer && stretch.thread.owner != trainer.owner => {
                Some(Sign::WakesProcess)
            }
            _ if stretch.thread != trainer => Some(Sign::WakesThread),
            SleepEnd::Pause | SleepEnd::Interrupt if stretch.peer.is_none() => Some(Sign::Pauses),
            SleepEnd::Helped => Some(Sign::IsHelped),
            _ => None,
        };
        if stretch.thread == trainer {
            // A spin goes by the clock, with or without a CPU. Other queueing is only noise.
            let queued_ns = stretch.queued_ns.min(stretch.running_ns);
            self.work_ns +=
                stretch.running_ns + queued_ns + if sign.is_some() { stretch.sleep_ns } else { 0 };
        }
        // A shorter sleep may only be the sum of several.
        let Some(sign) = sign.filter(|_| stretch.sleep_ns >= 2 * SHORTEST_SLEEP_NS) else { return };
        let series = &mut self.series[sign as usize];
        series.marks.push(Mark { at_ns: stretch.end_ns, work_ns: self.work_ns });
        if series.marks.len() > MARKS_KEPT {
            let summed = series.older.add(&series.marks[..MARKS_KEPT / 2]);
            series.marks.drain(..summed.max(MARKS_KEPT / 4));
        }
    }

    /// Of each regular series: the steps in `span`, or the last few before its end if it has too few.
    pub fn candidates(&self, span: Range<u64>) -> Vec<Steps> {
        let steps_of = |Series { marks, older }: &Series| {
            let [first, end] =
                [span.start, span.end].map(|ns| marks.partition_point(|mark| mark.at_ns < ns));
            let mut steps = if first == 0 { older.clone() } else { Steps::default() };
            steps.add(&marks[first.min(end.saturating_sub(FEWEST_STEPS + 1))..end]);
            steps.span_ns = span.end.saturating_sub(span.start);
            let has_gone_on = marks[..end].last()?.at_ns + 2 * steps.lengths_ns.max >= span.start;
            (has_gone_on && steps.lengths_ns.count() >= FEWEST_STEPS as u64).then_some(steps)
        };
        let regular =
            self.series.iter().filter_map(steps_of).filter(|steps| steps.regularity() >= REGULAR);
        regular.collect()
    }
}

impl Steps {
    pub fn likeliest(candidates: Vec<Self>) -> Option<Self> {
        let most = candidates.iter().map(|steps| steps.lengths_ns.count()).max()?;
        // Checkpoints and logs come regularly too, but at most half as often.
        let frequent =
            candidates.into_iter().filter(|steps| 3 * steps.lengths_ns.count() >= 2 * most);
        frequent.min_by_key(|steps| (steps.guessed, Reverse(steps.lengths_ns.count())))
    }

    pub fn per_s(&self) -> f64 {
        let (count, whole_ns) = (self.lengths_ns.count() as f64, self.lengths_ns.sum.max(1) as f64);
        // The time before the first and after the last holds parts of two more, however long it is.
        let rest_ns = (self.span_ns as f64 - whole_ns).max(0.0);
        1e9 * (count + (count * rest_ns / whole_ns).min(2.0)) / (whole_ns + rest_ns)
    }

    fn regularity(&self) -> f64 {
        self.regular_work_ns as f64 / self.work_ns.max(1) as f64
    }

    /// Returns the index of the mark that ends the last step.
    fn add(&mut self, marks: &[Mark]) -> usize {
        let (usual_ns, mut last) = (usual_work_ns(marks) as f64, 0);
        for (index, mark) in marks.iter().enumerate().skip(1) {
            let work_ns = mark.work_ns - marks[last].work_ns;
            let length_ns = mark.at_ns.saturating_sub(marks[last].at_ns);
            // A trainer that has waited for its batch need not wait for its GPU any more.
            let has_waited = length_ns as f64 >= usual_ns && work_ns as f64 >= usual_ns / 50.0;
            if work_ns as f64 >= usual_ns / 2.0 || has_waited {
                self.lengths_ns.add(length_ns);
                self.work_ns += work_ns;
                self.guessed += u64::from((work_ns as f64) < usual_ns / 2.0);
                let is_regular = work_ns as f64 <= usual_ns * TOLERANCE
                    && length_ns as f64 >= usual_ns / TOLERANCE;
                // Marks that come at random can be joined into equal steps, but leave no long gap.
                let has_gap = 2 * gaps_ns(&marks[last..=index]).max().unwrap_or(0) > work_ns;
                self.regular_work_ns += if is_regular && has_gap { work_ns } else { 0 };
                last = index;
            }
        }
        last
    }
}

fn gaps_ns(marks: &[Mark]) -> impl Iterator<Item = u64> {
    marks.windows(2).map(|pair| pair[1].work_ns - pair[0].work_ns)
}

/// The median gap between marks, weighted by its length, so that bursts of marks do not count.
fn usual_work_ns(marks: &[Mark]) -> u64 {
    let mut gaps = Vec::from_iter(gaps_ns(marks));
    gaps.sort_unstable();
    let mut left_ns = gaps.iter().sum::<u64>() / 2;
    let is_middle = |gap: &u64| {
        left_ns = left_ns.saturating_sub(*gap);
        left_ns == 0
    };
    gaps.into_iter().find(is_middle).unwrap_or(0)
}
