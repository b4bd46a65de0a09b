//! Counts the batches that a trainer asks its workers for.
//!
//! Each worker's queue has a thread in the trainer's process that feeds it. The trainer wakes those
//! threads in turn, once for each batch, even if it runs ahead of its GPU or the worker is busy. It
//! often wakes the workers in turn too, as it takes a batch's shared memory from them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::steps::{Steps, events_in, usual_gap_ns};
use crate::model::Histogram;

/// Past this many, the older half are summed up.
const WAKEUPS_KEPT: usize = 4096;
/// A thread that wakes the trainer after more of its requests does work that the trainer waits
/// for, such as an all-reduce. A feeder wakes it only by chance, through Python's lock.
const MOST_ANSWERED: f64 = 0.5;
/// Threads that the trainer waits for during more of its time fetch the batches themselves, and a
/// request does not wake one that is busy.
const MOST_AWAITED: f64 = 0.02;
/// For each request, a feeder may wait for Python's lock once or twice. With more brief sleeps,
/// some of them are requests too.
const MOST_BRIEF: usize = 2;
/// The feeders have turns of one length, give or take the wake-ups of a logger.
const TURN_TOLERANCE: f64 = 1.25;
/// The counted steps, at the usual work each, may exceed the work that was done by this factor.
/// Counting samples, or each step twice, gives a factor of 2 or more.
const MOST_WORK: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The trainer woke a thread that had nothing to do.
    Request,
    /// It woke one that had slept too briefly to tell.
    Brief,
    /// That thread ended a wait of the trainer's.
    Answer { waited_ns: u64 },
}

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub at_ns: u64,
    /// The trainer's time so far, but for its waits for input.
    pub work_ns: u64,
    /// The other thread.
    pub tid: u32,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Requests {
    wakeups: Vec<Wakeup>,
    /// The steps before the first request in `wakeups`.
    older_ns: Histogram,
}

#[derive(Default)]
struct Partner {
    brief: usize,
    answers: usize,
    awaited_ns: u64,
    /// The place of each of its requests among those of all threads.
    places: Vec<usize>,
}

impl Partner {
    /// The usual number of requests from one of its own to the next, if it may be a feeder.
    fn turn(&self) -> Option<usize> {
        let count = self.places.len();
        let is_feeder =
            self.answers as f64 <= MOST_ANSWERED * count as f64 && self.brief <= MOST_BRIEF * count;
        median(self.places.windows(2).map(|pair| pair[1] - pair[0])).filter(|_| is_feeder)
    }
}

impl Requests {
    pub fn add(&mut self, wakeup: Wakeup) {
        self.wakeups.push(wakeup);
        if self.wakeups.len() > WAKEUPS_KEPT {
            let middle_ns = self.wakeups[WAKEUPS_KEPT / 2].at_ns;
            let requests = self.to_feeders();
            let older = &requests[..requests.partition_point(|one| one.at_ns < middle_ns)];
            add_lengths(&mut self.older_ns, &requests[..requests.len().min(older.len() + 1)]);
            self.wakeups.drain(..WAKEUPS_KEPT / 2);
        }
    }

    /// The steps in `span`, or the last few before its end if it has too few. `busy` is the share
    /// of the time in which the trainer's GPU worked, and its peers are the job's other ranks.
    pub fn steps(&self, span: &Range<u64>, busy: f64, has_peers: bool) -> Option<Steps> {
        let all = self.to_feeders();
        let (requests, has_older) = events_in(&all, span, |one| one.at_ns);
        let (earliest, latest) = (requests.first()?, requests.last()?);
        let busy_ns = busy * latest.at_ns.saturating_sub(earliest.at_ns) as f64;
        let work_ns = busy_ns.max((latest.work_ns - earliest.work_ns) as f64);
        let mut gaps_ns =
            Vec::from_iter(requests.windows(2).map(|pair| pair[1].work_ns - pair[0].work_ns));
        gaps_ns.sort_unstable();
        let for_all = |gap_ns: u64| gap_ns as f64 * gaps_ns.len() as f64;
        let fit_the_work = for_all(usual_gap_ns(gaps_ns.iter().copied())) <= MOST_WORK * work_ns;
        // A spin for a late rank makes some steps long. The short ones still fill the GPU's time.
        let fill_the_gpu = has_peers
            && busy > 0.0
            && MOST_WORK * for_all(*gaps_ns.get(gaps_ns.len() / 4)?) >= busy_ns;
        let mut lengths_ns = if has_older { self.older_ns.clone() } else { Histogram::default() };
        add_lengths(&mut lengths_ns, requests);
        Steps::new(lengths_ns, latest.at_ns, span).filter(|_| fit_the_work || fill_the_gpu)
    }

    fn to_feeders(&self) -> Vec<Wakeup> {
        let (mut partners, mut requests) = (FxHashMap::<u32, Partner>::default(), Vec::new());
        for wakeup in &self.wakeups {
            let partner = partners.entry(wakeup.tid).or_default();
            match wakeup.kind {
                Kind::Brief => partner.brief += 1,
                Kind::Answer { waited_ns } => {
                    partner.answers += 1;
                    partner.awaited_ns += waited_ns;
                }
                Kind::Request => {
                    partner.places.push(requests.len());
                    requests.push(*wakeup);
                }
            }
        }
        let turns: FxHashMap<u32, usize> =
            partners.iter().filter_map(|(tid, partner)| Some((*tid, partner.turn()?))).collect();
        let usual = median(requests.iter().filter_map(|one| turns.get(&one.tid).copied()));
        let is_in_turn = |(own, usual): (&usize, usize)| {
            (1.0 / TURN_TOLERANCE..=TURN_TOLERANCE).contains(&(*own as f64 / usual as f64))
        };
        partners.retain(|tid, _| turns.get(tid).zip(usual).is_some_and(is_in_turn));
        requests.retain(|one| partners.contains_key(&one.tid));
        let awaited_ns: u64 = partners.values().map(|partner| partner.awaited_ns).sum();
        let ends = requests.first().zip(requests.last());
        let length_ns = ends.map_or(0, |(first, last)| last.at_ns.saturating_sub(first.at_ns));
        if awaited_ns as f64 > MOST_AWAITED * length_ns as f64 { Vec::new() } else { requests }
    }
}

fn add_lengths(lengths_ns: &mut Histogram, requests: &[Wakeup]) {
    let lengths = requests.windows(2).map(|pair| pair[1].at_ns.saturating_sub(pair[0].at_ns));
    lengths.for_each(|length_ns| lengths_ns.add(length_ns));
}

fn median(values: impl Iterator<Item = usize>) -> Option<usize> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
