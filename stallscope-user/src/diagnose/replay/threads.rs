//! Takes the stretches in order of time, and carries each thread's gains along the wake-ups.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    chain::Chain,
    credit::{Credit, Origins, Replayed},
    gains::*,
    thread::{Thread, Timeouts},
};
use crate::diagnose::sums::seconds;
use crate::model::{Access, Interval, OwnerId, SECOND_NS, SleepEnd, Stretch, ThreadId, WaitTarget};

pub use super::thread::Role;

/// A thread is held within these seconds of its trainer, so that one phase's gains do not spill
/// into the next. No queue of batches lasts much longer than the lead.
const MOST_LAG: f64 = 0.1;
const MOST_LEAD: f64 = 2.0;
/// Twice the time after which Python hands its lock on. A longer wait is for work, not for that.
pub const WAIT_FOR_WORK: f64 = 0.01;
/// The clients of object stores back off for tenths of a second or more.
const SHORTEST_BACK_OFF: f64 = 0.05;
const FORGOTTEN_NS: u64 = 120 * SECOND_NS;

/// What the replay needs to know of the jobs.
pub trait Jobs {
    fn role(&self, process: OwnerId) -> Role;
    /// Whether a peer of that process is another rank of its job, on any node.
    fn is_rank(&self, process: OwnerId, peer: WaitTarget) -> bool;
    fn are_siblings(&self, processes: [OwnerId; 2]) -> bool;
}

#[derive(Default)]
pub struct Replay {
    threads: FxHashMap<ThreadId, Thread>,
    targets: Targets,
    /// The processes that began during the trace, and have yet to hand a rank anything.
    starting: FxHashSet<OwnerId>,
    /// By the threads of the processes that exit in this interval.
    last_wakeups: FxHashMap<ThreadId, u64>,
}

/// One stretch, while it is replayed.
struct Turn<'a> {
    interval: &'a Interval,
    stretch: &'a Stretch,
    thread: Thread,
    is_trainer: bool,
    /// Of the sleeps that the stretch settles, which can begin before it.
    found: Replayed,
    since_ns: u64,
}

impl Replay {
    /// Where a thread's last stretch ended.
    pub fn reached_ns(&self, id: ThreadId) -> Option<u64> {
        self.threads.get(&id).map(|thread| thread.reached_ns)
    }

    pub fn is_linked(&self, id: ThreadId) -> bool {
        self.threads.get(&id).is_some_and(|thread| thread.is_linked || thread.trainer == Some(id))
    }

    pub fn absorb(&mut self, interval: &Interval, jobs: &impl Jobs) -> Vec<Credit> {
        let mut credits = Vec::new();
        let exits = |id: ThreadId| interval.threads.get(&id).is_some_and(|own| own.exits != 0);
        let is_exiting = |id: &ThreadId| {
            exits(*id) && id.owner.pid().is_some_and(|tid| exits(ThreadId { tid, ..*id }))
        };
        let to_others = interval.stretches.iter().filter_map(|stretch| {
            Some((stretch.waker.filter(|id| id.owner != stretch.thread.owner)?, stretch.end_ns))
        });
        self.last_wakeups = to_others.filter(|(id, _)| is_exiting(id)).collect();
        for stretch in &interval.stretches {
            self.replay(interval, stretch, jobs, &mut credits);
        }
        self.threads.retain(|id, thread| {
            let is_recent = thread.reached_ns + FORGOTTEN_NS > interval.end_ns;
            !exits(*id) && (is_recent || thread.trainer == Some(*id))
        });
        self.starting.retain(|id| {
            id.pid().is_some_and(|tid| self.threads.contains_key(&ThreadId { owner: *id, tid }))
        });
        credits
    }

    fn thread(&self, id: ThreadId, role: Role) -> Thread {
        let mut thread = self.threads.get(&id).copied().unwrap_or_default();
        thread.trainer = role.trainer.or(thread.trainer);
        thread
    }

    fn trainer_of(&self, thread: &Thread) -> Option<&Thread> {
        self.threads.get(&thread.trainer?)
    }

    fn replay(
        &mut self,
        interval: &Interval,
        stretch: &Stretch,
        jobs: &impl Jobs,
        credits: &mut Vec<Credit>,
    ) {
        let (id, role) = (stretch.thread, jobs.role(stretch.thread.owner));
        let is_trainer = role.trainer == Some(id);
        let is_credited = is_trainer || role.may_be_starting && id.is_main();
        let asleep_ns = stretch.end_ns.saturating_sub(stretch.sleep_ns);
        let (thread, found) = (self.thread(id, role), Replayed::default());
        let mut turn = Turn { interval, stretch, thread, is_trainer, found, since_ns: asleep_ns };

        if turn.thread.timeouts.are_ended_by(stretch) {
            self.end_timeouts(&mut turn.thread, is_trainer);
        }
        // A trainer's own work stays in every experiment.
        let cpu_ns = stretch.queued_ns + if is_trainer { 0 } else { stretch.running_ns };
        turn.thread.gains.remove_computing(seconds(cpu_ns));
        if !is_trainer && self.starting.contains(&id.owner) {
            // Imports mostly look files up. The reads for a first batch stay.
            let is_import = stretch.storage.is_some_and(|(_, access)| access == Access::Metadata);
            turn.thread.gains[WORKER_STARTS] +=
                seconds(cpu_ns + u64::from(is_import) * stretch.storage_ns);
        }
        if let Some(wait) = stretch.storage {
            let length = seconds(stretch.storage_ns);
            self.remove_io(&mut turn, wait, length);
            if is_credited {
                let mut origins = Origins::default();
                origins.targets.add(wait.0, length);
                origins.chains.add(Chain::new(id.owner, wait), length);
                let span =
                    asleep_ns.saturating_sub(stretch.storage_ns + stretch.running_ns)..asleep_ns;
                let (process, own_storage) = (id.owner, Some((length, wait.1)));
                credits.push(Credit { process, span, own_storage, origins, ..Credit::default() });
            }
        }
        let before = turn.thread.gains;
        self.sleep(&mut turn, jobs);
        if is_credited && stretch.sleep_ns != 0 {
            credits.push(self.credit(&turn, &before));
        }
        if !is_trainer {
            self.hold_near_trainer(&mut turn.thread, stretch.end_ns);
        }
        self.threads.insert(id, Thread { reached_ns: stretch.end_ns, ..turn.thread });
    }

    fn sleep(&mut self, turn: &mut Turn, jobs: &impl Jobs) {
        let Stretch { thread: id, ending, waker, peer, sleep_ns, .. } = *turn.stretch;
        let length = seconds(sleep_ns);
        let waker =
            waker.filter(|waker| ending != SleepEnd::Tcp || jobs.role(waker.owner).is_in_job);
        turn.thread.slept_in_collective &= ending == SleepEnd::Awake;
        if ending != SleepEnd::Pause {
            turn.found.followed = length;
        }
        match (ending, waker, peer) {
            (SleepEnd::Awake, ..) => {}
            (SleepEnd::Start, Some(parent), _) => {
                let parent = self.thread(parent, jobs.role(parent.owner));
                turn.thread.gains = parent.gains;
                turn.thread.trainer = turn.thread.trainer.or(parent.trainer);
                self.starting.extend(id.is_main().then_some(id.owner));
            }
            (_, Some(waker), _) => self.wait_for(turn, waker, jobs),
            (.., Some((peer, _))) if jobs.is_rank(id.owner, peer) => {
                // What holds that rank up is not seen from here.
                let length = length + turn.take_timeouts().waiting;
                turn.thread.gains.add([DATA_OR_UNKNOWN, ALL], length);
                turn.thread.slept_in_collective = true;
            }
            (.., Some(wait)) => self.wait_for_peer(turn, wait),
            (SleepEnd::Unknown, ..) => turn.thread.gains.add([DATA_OR_UNKNOWN, ALL], length),
            _ => turn.time_out(),
        }
    }

    fn remove_io(&mut self, turn: &mut Turn, wait: (WaitTarget, Access), length: f64) {
        let Stretch { thread: id, end_ns, .. } = *turn.stretch;
        let (experiments, new) = self.targets.experiments(wait, end_ns);
        if let Some(new) = new {
            let all = self.threads.values_mut().chain([&mut turn.thread]);
            all.for_each(|thread| thread.gains[new] = 0.0);
        }
        turn.thread.gains.add(experiments, length);
        let part = if wait.1 == Access::Write { PART_OF_WRITES } else { PART_OF_READS };
        turn.thread.gains[part] += PART * length;
        turn.thread.note_io(id.owner, wait, length, end_ns);
    }

    fn wait_for_peer(&mut self, turn: &mut Turn, wait: (WaitTarget, Access)) {
        let timeouts = turn.take_timeouts();
        let is_retry = timeouts.paused >= SHORTEST_BACK_OFF * f64::from(timeouts.count)
            && turn
                .thread
                .last_io
                .is_some_and(|((target, _), _)| matches!(target, WaitTarget::Peer(_)));
        let mut length = seconds(turn.stretch.sleep_ns) + timeouts.waiting;
        match (is_retry, turn.is_trainer) {
            (true, true) => turn.found.backing_off = timeouts.paused,
            (true, false) => {
                length += timeouts.paused;
                turn.thread.gains[BACK_OFF] += timeouts.paused;
            }
            (false, true) => {}
            (false, false) => turn.thread.gains.add([DATA_OR_UNKNOWN, ALL], timeouts.paused),
        }
        self.remove_io(turn, wait, length);
    }

    fn wait_for(&mut self, turn: &mut Turn, waker_id: ThreadId, jobs: &impl Jobs) {
        let Stretch { thread: id, end_ns, sleep_ns, ending, .. } = *turn.stretch;
        let mut waker = self.thread(waker_id, jobs.role(waker_id.owner));
        let is_by_trainer = waker.trainer == Some(waker_id);
        self.end_timeouts(&mut waker, is_by_trainer);
        if jobs.role(waker_id.owner).trainer.is_none() {
            waker.trainer = turn.thread.trainer.or(waker.trainer);
        }
        if !is_by_trainer {
            self.hold_near_trainer(&mut waker, end_ns);
        }
        waker.is_linked |= turn.thread.is_linked || turn.is_trainer || is_by_trainer;
        turn.thread.is_linked = waker.is_linked;
        self.threads.insert(waker_id, Thread { reached_ns: end_ns, ..waker });

        // A pause may be a poll that only Python's lock has interrupted, so it stays open.
        let timeouts = turn.take_timeouts();
        if timeouts.paused > 0.0 {
            turn.thread.timeouts = Timeouts { waiting: 0.0, for_lock: 0.0, ..timeouts };
        }
        let (length, before) = (seconds(sleep_ns) + timeouts.waiting, turn.thread.gains);
        let is_other_rank =
            waker.trainer.zip(turn.thread.trainer).is_some_and(|(one, other)| one != other);
        let mut offered = waker.gains;
        if let Some((theirs, own)) = self.trainer_of(&waker).zip(self.trainer_of(&turn.thread)) {
            // Ranks that spin for each other drift apart, which says nothing about this wait.
            let drift = own.gains.zip(&theirs.gains, |own, theirs| own - theirs - MOST_LEAD);
            offered = offered.zip(&drift, |gain, drift| gain + drift.max(0.0));
            if !turn.is_trainer && length >= WAIT_FOR_WORK && turn.thread.chain_gain > 0.0 {
                // It cannot begin its work before it has been given any, however early it was.
                let earliest = offered.zip(&own.gains, f64::max);
                turn.thread.gains = before.zip(&earliest, f64::min);
            }
        }
        turn.thread.gains = turn.thread.gains.after_wait(&offered, length);
        let is_rank = turn.thread.trainer.is_some_and(|trainer| trainer.owner == id.owner);
        // A new process's exec wakes its parent too, but after a brief wait.
        if is_rank && (!waker_id.is_main() || length >= WAIT_FOR_WORK) {
            self.starting.remove(&waker_id.owner);
        }
        if turn.is_trainer && self.last_wakeups.get(&waker_id) == Some(&end_ns) {
            turn.thread.gains[WORKER_STARTS] = before[WORKER_STARTS] + length;
        }

        let (gained, thread) = (turn.thread.gains[DATA] - before[DATA], &mut turn.thread);
        let recently_ns = turn.since_ns.saturating_sub(SECOND_NS);
        thread.follows_other_rank = is_other_rank || waker.follows_other_rank && !is_by_trainer;
        let is_in_rank = waker.trainer.is_some_and(|trainer| trainer.owner == waker_id.owner);
        thread.slept_in_collective =
            is_in_rank && (is_other_rank || waker.slept_in_collective && !is_by_trainer);
        thread.waited_for_reader = !(turn.is_trainer || is_by_trainer)
            && thread.has_done_io_since(recently_ns)
            && waker.has_done_io_since(turn.since_ns)
            && jobs.are_siblings([id.owner, waker_id.owner]);
        if gained > 0.0
            && (gained >= thread.chain_gain || length >= WAIT_FOR_WORK || turn.is_trainer)
        {
            let has_lock = thread.waited_for_reader && waker.waited_for_reader;
            thread.chain = waker.chain.map(|chain| {
                let mut chain = chain.reaching(id.owner);
                chain.has_lock |= has_lock;
                chain
            });
            thread.chain_gain = gained;
        }
        if turn.is_trainer && ending == SleepEnd::Helped && !thread.follows_other_rank {
            // Its helpers' work, such as a backward pass, is its own.
            let unknown = thread.gains[DATA_OR_UNKNOWN] - before[DATA_OR_UNKNOWN];
            (thread.gains[CPU], thread.gains[ALL]) = (before[CPU], before[ALL] + unknown);
            turn.found.for_helpers = length - unknown;
        } else if thread.follows_other_rank {
            turn.found.for_ranks = length - (thread.gains[ALL] - before[ALL]);
        } else if waker_id.owner != id.owner || length >= WAIT_FOR_WORK {
            let gained = |experiment| thread.gains[experiment] - before[experiment];
            turn.found.for_batches = gained(ALL) - gained(WRITES) - gained(UPLOADS);
        }
    }

    /// Settles the timeouts after which the thread has gone on without being woken.
    fn end_timeouts(&self, thread: &mut Thread, is_trainer: bool) {
        let timeouts = std::mem::take(&mut thread.timeouts);
        // Only the GPU's idle time tells a trainer's polling from its wait for the GPU.
        if timeouts.count == 0 || is_trainer {
            return;
        }
        // Several in a row are polling, for whichever thread of the rank has just read.
        let is_awaited = |other: &&Thread| {
            timeouts.count > 1
                && other.trainer == thread.trainer
                && other.has_done_io_since(timeouts.since_ns)
        };
        let readers = self.threads.values().filter(is_awaited);
        let reader = readers.max_by(|one, other| one.gains[DATA].total_cmp(&other.gains[DATA]));
        let before = thread.gains;
        if let Some(reader) = reader {
            thread.gains = before.after_wait(&reader.gains, timeouts.length());
            (thread.chain, thread.chain_gain) = (reader.chain, thread.gains[DATA] - before[DATA]);
            thread.gains[ALL] = before[ALL] + timeouts.length();
        } else {
            thread.gains.remove_computing(timeouts.for_lock);
            thread.gains.add([DATA_OR_UNKNOWN, ALL], timeouts.length() - timeouts.for_lock);
        }
    }

    fn hold_near_trainer(&self, thread: &mut Thread, now_ns: u64) {
        let Some(trainer) = self.trainer_of(thread) else { return };
        // The trainer gains only as its wait ends.
        let most_lead = MOST_LEAD + seconds(now_ns.saturating_sub(trainer.reached_ns));
        let hold = |own: f64, trainers: f64| own.clamp(trainers - MOST_LAG, trainers + most_lead);
        thread.gains = thread.gains.zip(&trainer.gains, hold);
    }

    fn credit(&self, turn: &Turn, before: &Gains) -> Credit {
        let gained = turn.thread.gains.zip(before, |after, before| (after - before).max(0.0));
        let mut origins = Origins::default();
        if gained[DATA] > 0.0 {
            let targets = self.targets.iter().filter(|(experiment, _)| gained[*experiment] > 0.0);
            targets
                .for_each(|(experiment, target)| origins.targets.add(target, gained[experiment]));
            turn.thread.chain.into_iter().for_each(|chain| origins.chains.add(chain, gained[DATA]));
        }
        let replayed = Replayed {
            data: gained[DATA],
            storage: gained[STORAGE],
            network: gained[NETWORK],
            writes: gained[WRITES],
            uploads: gained[UPLOADS],
            cpu: gained[CPU],
            data_or_unknown: gained[DATA_OR_UNKNOWN],
            all: gained[ALL],
            back_off: gained[BACK_OFF],
            worker_starts: gained[WORKER_STARTS],
            reading: gained[PART_OF_READS] / PART,
            writing: gained[PART_OF_WRITES] / PART,
            computing: gained[PART_OF_CPU] / PART,
            ..turn.found
        };
        let Stretch { thread, end_ns, .. } = *turn.stretch;
        Credit {
            process: thread.owner,
            span: turn.since_ns..end_ns,
            replayed,
            own_storage: None,
            origins,
            is_collective: turn.thread.slept_in_collective,
        }
    }
}

impl Turn<'_> {
    fn time_out(&mut self) {
        let length = seconds(self.stretch.sleep_ns);
        // A holder that lets go at once leaves the thread no further sleep, and so no wake-up.
        if self.stretch.is_switch_timeout() {
            self.thread.timeouts.for_lock += length * self.others_computing();
        }
        let timeouts = &mut self.thread.timeouts;
        if timeouts.count == 0 {
            timeouts.since_ns = self.since_ns;
        }
        timeouts.count += 1;
        if self.stretch.ending == SleepEnd::Pause {
            timeouts.paused += length;
        } else {
            timeouts.waiting += length;
            self.found.timed_out = length;
        }
    }

    /// The share of the interval in which the other threads of its process had work for a CPU.
    fn others_computing(&self) -> f64 {
        let (id, Interval { threads, start_ns, end_ns, .. }) = (self.stretch.thread, self.interval);
        let process = threads.range(ThreadId { tid: 0, ..id }..=ThreadId { tid: u32::MAX, ..id });
        let others = process.filter(|(other, _)| **other != id);
        let cpu_ns: u64 = others.map(|(_, own)| own.running_ns + own.queued_ns).sum();
        (cpu_ns as f64 / (end_ns - start_ns).max(1) as f64).min(1.0)
    }

    /// The timeouts just before were part of this wait.
    fn take_timeouts(&mut self) -> Timeouts {
        let timeouts = std::mem::take(&mut self.thread.timeouts);
        self.since_ns = self.since_ns.saturating_sub((1e9 * timeouts.waiting) as u64);
        self.found.timed_out = -timeouts.waiting;
        timeouts
    }
}
