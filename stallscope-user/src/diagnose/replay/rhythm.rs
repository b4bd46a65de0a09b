//! Finds a trainer's steps, from its requests for batches or else from the marks of its work.

use std::ops::Range;

use super::{
    marks::{Mark, Series, Woken, likeliest},
    requests::{Kind, Requests, Wakeup},
    steps::Steps,
    threads::WAIT_FOR_WORK,
};
use crate::diagnose::sums::seconds;
use crate::model::{SHORTEST_SLEEP_NS, SleepEnd, Stretch, ThreadId};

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

#[derive(Default)]
pub struct Rhythm {
    work_ns: u64,
    /// The time in which it waited for a CPU for longer than it ran.
    crowded_ns: u64,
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
            SleepEnd::Pause | SleepEnd::Interrupt
                if stretch.peer.is_none() && !stretch.is_switch_timeout() =>
            {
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
            self.crowded_ns += stretch.queued_ns - queued_ns;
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
        // Requests are held against the GPU's time, which goes on while the trainer queues.
        let work_ns = self.work_ns + self.crowded_ns;
        let wakeup = Wakeup { at_ns, work_ns, tid: other.tid, kind };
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
        let has_peers = rhythms.clone().count() > 1;
        let requested =
            rhythms.clone().filter_map(|rhythm| rhythm.requested(span, busy, has_peers));
        let requested = requested.max_by_key(|steps| steps.lengths_ns.count());
        let by_work = likeliest(rhythms.flat_map(|rhythm| &rhythm.series), span, busy);
        let are_logs = |steps: &Steps| {
            by_work.as_ref().is_some_and(|other| other.per_s() > LOGS_APART * steps.per_s())
        };
        requested.filter(|steps| !are_logs(steps)).or(by_work)
    }

    fn requested(&self, span: &Range<u64>, busy: f64, has_peers: bool) -> Option<Steps> {
        if !self.has_workers {
            return None;
        }
        let steps = self.to_relays.steps(span, busy, has_peers)?;
        // A busy worker is not woken, so this count can only be too low.
        let at_least =
            self.to_workers.steps(span, busy, has_peers).map_or(0.0, |steps| steps.per_s());
        (steps.per_s() >= ALL_FEEDERS * at_least).then_some(steps)
    }
}
