//! The recent sleeps of each thread, and whom a trainer waits for at a given moment.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{Interval, OwnerId, SleepEnd, Stretch, ThreadId};

/// Longer than any real chain of threads. Merged sleeps can make a circle.
const LONGEST_PATH: usize = 16;
/// Between two sleeps of one wait, a thread only checks a condition. The replay allows as long.
const CHECKING_NS: u64 = 1_000_000;
/// Over a second's of a wait for the GIL, and half a minute's of polling ten times a second.
const MOST_TIMEOUTS: usize = 300;
/// A thread that wants the GIL wakes after this long, unless the program has set another time.
const SWITCH_INTERVAL_NS: u64 = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sleep {
    /// With whether that thread only helped, and brought no data.
    For(ThreadId, bool),
    Network,
    Pause,
    Timeout,
    Unknown,
}

/// What is needed of a stretch.
struct Turn {
    end_ns: u64,
    working_ns: u64,
    storage_ns: u64,
    sleep_ns: u64,
    sleep: Option<Sleep>,
    is_birth: bool,
    shortest_sleep_ns: u64,
}

/// What the stretches say of a thread at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// With the share of the time around then that it waited on storage.
    Awake(f64),
    Asleep(Sleep, Length),
    /// Its stretch has not ended.
    Open,
}

/// Of a sleep, beside Python's switch interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    /// It timed out after about that long.
    SwitchInterval,
    Brief,
    Long,
}

#[derive(Default)]
pub struct Sleeps(FxHashMap<ThreadId, VecDeque<Turn>>);

impl Sleeps {
    /// A TCP peer that `is_in_job` is followed. Any other is the network.
    pub fn absorb(&mut self, interval: &Interval, is_in_job: impl Fn(OwnerId) -> bool) {
        for stretch in &interval.stretches {
            let Stretch { end_ns, storage_ns, sleep_ns, ending, peer, .. } = *stretch;
            let waker = stretch.waker.filter(|by| ending != SleepEnd::Tcp || is_in_job(by.owner));
            let sleep = match (ending, waker) {
                (SleepEnd::Awake, _) => None,
                (SleepEnd::Pause, _) => Some(Sleep::Pause),
                (_, Some(waker)) => Some(Sleep::For(waker, ending == SleepEnd::Helped)),
                _ if peer.is_some() => Some(Sleep::Network),
                (SleepEnd::Interrupt, _) => Some(Sleep::Timeout),
                _ => Some(Sleep::Unknown),
            };
            self.0.entry(stretch.thread).or_default().push_back(Turn {
                end_ns,
                working_ns: stretch.running_ns.saturating_add(stretch.queued_ns),
                storage_ns,
                sleep_ns,
                sleep,
                is_birth: ending == SleepEnd::Start,
                shortest_sleep_ns: interval.shortest_sleep_ns,
            });
        }
    }

    pub fn forget(&mut self, until_ns: u64) {
        self.0.retain(|_, turns| {
            turns.drain(..turns.partition_point(|turn| turn.end_ns <= until_ns));
            !turns.is_empty()
        });
    }

    pub fn count(&self) -> usize {
        self.0.values().map(VecDeque::len).sum()
    }

    /// From `trainer` to the thread that waits for no other at that time.
    pub fn path(&self, trainer: ThreadId, at_ns: u64) -> Vec<(ThreadId, Moment)> {
        let mut path = vec![(trainer, self.moment(trainer, at_ns))];
        while let Some(&(_, Moment::Asleep(Sleep::For(next, _), _))) = path.last()
            && path.len() < LONGEST_PATH
            && path.iter().all(|(earlier, _)| *earlier != next)
        {
            path.push((next, self.moment(next, at_ns)));
        }
        path
    }

    fn moment(&self, thread: ThreadId, at_ns: u64) -> Moment {
        let Some(turns) = self.0.get(&thread) else { return Moment::Open };
        let mut later = turns.range(turns.partition_point(|turn| turn.end_ns <= at_ns)..);
        let Some(turn) = later.next() else { return Moment::Open };
        let is_asleep = turn.is_birth || turn.end_ns.saturating_sub(turn.sleep_ns) <= at_ns;
        let Some(sleep) = turn.sleep.filter(|_| is_asleep) else {
            let awake_ns = turn.storage_ns.saturating_add(turn.working_ns).max(1);
            return Moment::Awake(turn.storage_ns as f64 / awake_ns as f64);
        };
        // Sleeps that were too short for a stretch of their own are part of this one.
        let is_brief =
            turn.sleep_ns.saturating_sub(turn.shortest_sleep_ns) < 2 * SWITCH_INTERVAL_NS;
        let length = match sleep {
            _ if !is_brief || turn.is_birth => Length::Long,
            Sleep::Timeout if turn.sleep_ns >= SWITCH_INTERVAL_NS => Length::SwitchInterval,
            _ => Length::Brief,
        };
        if sleep != Sleep::Timeout {
            return Moment::Asleep(sleep, length);
        }
        // Timeouts are part of the wait that follows them.
        let mut same_wait = later
            .take(MOST_TIMEOUTS)
            .take_while(|next| next.storage_ns == 0 && next.working_ns <= CHECKING_NS)
            .filter_map(|next| next.sleep);
        let last =
            same_wait.find(|next| *next != Sleep::Timeout).filter(|next| *next != Sleep::Pause);
        Moment::Asleep(last.unwrap_or(sleep), length)
    }
}
