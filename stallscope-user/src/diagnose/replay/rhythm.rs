//! Finds a trainer's steps: something that it does once for each equal amount of its own work.

use std::ops::Range;

use super::{
    requests::{Kind, Requests, Wakeup},
    steps::{FEWEST_STEPS, Steps, events_in, usual_gap_ns},
    threads::WAIT_FOR_WORK,
};
use crate::diagnose::sums::seconds;
use crate::model::{Histogram, OwnerId, SHORTEST_SLEEP_NS, SleepEnd, Stretch, ThreadId};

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
/// A trainer whose work is a smaller share of its GPU's runs ahead of it.
const RUNS_AHEAD: f64 = 0.25;
/// Requests that are more steps apart than this are for something else, such as a log. The work of
/// a step can fall into two equal parts, so it takes more than 2.
const LOGS_APART: f64 = 2.5;
/// With fewer requests to the feeders for each one to a worker, a feeder has been overlooked.
const ALL_FEEDERS: f64 = 0.9;

/// What may happen once a step.
#[derive(Clone, Copy)]
enum Sign {
    /// It takes a batch from a worker, or asks for one.
    WakesProcess,
    /// It wakes another of its own threads, or one of them wakes it.
    MeetsThread,
    /// It waits for its accelerator.
    Pauses,
    IsHelped,
}

#[derive(Clone, Copy)]
struct Mark {
    at_ns: u64,
    /// The trainer's time so far, but for its waits for input.
    work_ns: u64,
    /// Whom it woke.
    woken: Option<Woken>,
}

#[derive(Clone, Copy, PartialEq)]
enum Woken {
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
struct Series {
    marks: Vec<Mark>,
    /// Those before the first of `marks`.
    older: Tally,
}

impl Series {
    fn add(&mut self, mark: Mark) {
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

#[derive(Default)]
pub struct Rhythm {
    work_ns: u64,
    /// A thread of its process exchanges wake-ups with another process.
    pub has_workers: bool,
    to_relays: Requests,
    to_workers: Requests,
    series: [Series; 4],
}

impl Rhythm {
    /// `stretch` is the trainer's own, or that of a thread that it woke. A relay does next to
    /// nothing itself, like the thread that feeds a worker's queue.
    pub fn add(
        &mut self,
        trainer: ThreadId,
        stretch: &Stretch,
        is_relay: impl Fn(ThreadId) -> bool,
    ) {
        let (thread, waker) = (stretch.thread, stretch.waker);
        let (sign, woken) = match stretch.ending {
            _ if thread.owner != trainer.owner => {
                (Some(Sign::WakesProcess), Some(Woken::Process(thread.owner)))
            }
            _ if thread != trainer => (Some(Sign::MeetsThread), Some(Woken::Thread(thread.tid))),
            SleepEnd::Woken => {
                let own = waker.filter(|waker| waker.owner == trainer.owner);
                (own.map(|_| Sign::MeetsThread), own.map(|waker| Woken::Thread(waker.tid)))
            }
            SleepEnd::Pause | SleepEnd::Interrupt if stretch.peer.is_none() => {
                (Some(Sign::Pauses), None)
            }
            SleepEnd::Helped => (Some(Sign::IsHelped), None),
            _ => (None, None),
        };
        if thread == trainer {
            // A spin goes by the clock, with or without a CPU. Other queueing is only noise.
            let queued_ns = stretch.queued_ns.min(stretch.running_ns);
            let is_work = matches!(sign, Some(Sign::Pauses | Sign::IsHelped));
            self.work_ns += stretch.running_ns + queued_ns + u64::from(is_work) * stretch.sleep_ns;
        }
        self.note_request(trainer, stretch, is_relay);
        // A shorter sleep may only be the sum of several.
        let Some(sign) = sign.filter(|_| stretch.sleep_ns >= 2 * SHORTEST_SLEEP_NS) else { return };
        let mark = Mark { at_ns: stretch.end_ns, work_ns: self.work_ns, woken };
        self.series[sign as usize].add(mark);
    }

    fn note_request(
        &mut self,
        trainer: ThreadId,
        stretch: &Stretch,
        is_relay: impl Fn(ThreadId) -> bool,
    ) {
        let Stretch { thread, waker, sleep_ns, end_ns: at_ns, .. } = *stretch;
        let (other, kind) = match waker {
            _ if thread != trainer && seconds(sleep_ns) < WAIT_FOR_WORK => (thread, Kind::Brief),
            _ if thread != trainer => (thread, Kind::Request),
            Some(waker) if waker.owner == trainer.owner && sleep_ns >= SHORTEST_SLEEP_NS => {
                (waker, Kind::Answer { waited_ns: sleep_ns })
            }
            _ => return,
        };
        let wakeup = Wakeup { at_ns, work_ns: self.work_ns, tid: other.tid, kind };
        if other.owner != trainer.owner {
            self.to_workers.add(wakeup);
        } else if is_relay(other) {
            self.to_relays.add(wakeup);
        }
    }

    /// The steps in `span`, or the last few before its end if it has too few. `busy` is the share of
    /// that time in which the trainer's GPU worked.
    pub fn steps<'a>(
        rhythms: impl Iterator<Item = &'a Self> + Clone,
        span: &Range<u64>,
        busy: f64,
    ) -> Option<Steps> {
        let requested = rhythms.clone().filter_map(|rhythm| rhythm.requested(span, busy));
        let requested = requested.max_by_key(|steps| steps.lengths_ns.count());
        let by_work = likeliest(rhythms.flat_map(|rhythm| &rhythm.series), span, busy);
        let are_logs = |steps: &Steps| {
            by_work.as_ref().is_some_and(|other| other.per_s() > LOGS_APART * steps.per_s())
        };
        requested.filter(|steps| !are_logs(steps)).or(by_work)
    }

    fn requested(&self, span: &Range<u64>, busy: f64) -> Option<Steps> {
        if !self.has_workers {
            return None;
        }
        let steps = self.to_relays.steps(span, busy)?;
        // A busy worker is not woken, so this count can only be too low.
        let at_least = self.to_workers.steps(span, busy).map_or(0.0, |steps| steps.per_s());
        (steps.per_s() >= ALL_FEEDERS * at_least).then_some(steps)
    }
}

fn likeliest<'a>(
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
        let usual_ns = usual_gap_ns(gaps_ns(marks));
        let woken_in_a_step = woken_in_a_step(marks, usual_ns);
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
                || work_ns + waited_ns >= usual_ns / 2 && (turns_to_another || waits_again)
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
    for burst in marks.chunk_by(|one, next| next.work_ns - one.work_ns < usual_ns / 2) {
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

fn gaps_ns(marks: &[Mark]) -> impl Iterator<Item = u64> {
    marks.windows(2).map(|pair| pair[1].work_ns - pair[0].work_ns)
}
