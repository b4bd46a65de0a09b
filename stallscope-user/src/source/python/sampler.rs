//! The thread that samples the processes in turn, in random order and at random times.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, Weak},
    thread,
    time::{Duration, Instant},
};

use rustix::time::ClockId;

use super::{
    child::StackReader,
    frames::FrameIds,
    pace::{Budget, Pace},
    protocol::{Failure, Stacks, ThreadStack},
    setbacks::Setbacks,
};
use crate::model::{Interval, OwnerId, STRETCH_RESOLUTION_NS, StackSample, ThreadId};
use crate::source::clock::{Clock, read_ns};

const IDLE_PAUSE: Duration = Duration::from_millis(125);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
const OLD_PYTHON: &str =
    "before Python 3.11 a thread's id is not known, so only the code of main threads is shown";

#[derive(Default)]
pub struct Shared {
    pub processes: BTreeSet<OwnerId>,
    /// A part of the next interval.
    pub found: Interval,
}

pub fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("no holder of the lock panics")
}

#[derive(Default)]
pub struct Sampler {
    clock: Clock,
    reader: StackReader,
    frames: FrameIds,
    pace: Pace,
    budget: Budget,
    setbacks: Setbacks,
    noted: BTreeSet<String>,
    /// Those that have yet to take their turn, and how many the round began with.
    round: (Vec<OwnerId>, usize),
    cpu_ns: u64,
}

impl Sampler {
    /// Until nothing else holds `shared`.
    pub fn run(shared: &Weak<Mutex<Shared>>, clock: Clock) {
        let mut sampler = Self { clock, ..Self::default() };
        while let Some(pause) = shared.upgrade().map(|shared| sampler.take_turn(&shared)) {
            thread::sleep(pause);
        }
    }

    /// Returns the pause before the next.
    fn take_turn(&mut self, shared: &Mutex<Shared>) -> Duration {
        let (waiting, count) = &mut self.round;
        if waiting.is_empty() {
            *waiting = self.setbacks.ready(&lock(shared).processes, Instant::now());
            fastrand::shuffle(waiting);
            *count = waiting.len();
        }
        let (Some(id), count) = (waiting.pop(), *count) else { return IDLE_PAUSE };
        if !lock(shared).processes.contains(&id) {
            return Duration::ZERO;
        }
        let read = match self.reader.read(id.pid().unwrap_or_default()) {
            Ok(read) => read,
            Err(error) => {
                self.note(format!("no reader of Python stacks can be started: {error}"), shared);
                return PAUSE_AFTER_ERROR;
            }
        };
        let cpu_ns = self.reader.cpu_ns + read_ns(ClockId::ThreadCPUTime);
        let cost = Duration::from_nanos(cpu_ns - std::mem::replace(&mut self.cpu_ns, cpu_ns));
        self.pace.charge(cost);
        let gap = self.pace.gap(count, self.budget.share());
        let failure = read.as_ref().err().copied();
        if let Some(note) = self.setbacks.add(id, failure, cost, Instant::now()) {
            self.note(note, shared);
        }
        match read {
            Ok(stacks) => self.add(id, stacks, (gap + cost) * count as u32, shared),
            Err(Failure::Gone) => _ = lock(shared).processes.remove(&id),
            Err(_) => {}
        }
        // Even pauses could keep in step with the job.
        gap.mul_f64(0.5 + fastrand::f64())
    }

    fn add(&mut self, owner: OwnerId, stacks: Stacks, weight: Duration, shared: &Mutex<Shared>) {
        if stacks.lacks_ids {
            self.note(OLD_PYTHON.into(), shared);
        }
        let [at_ns, weight_ns] =
            [self.clock.since_start(stacks.monotonic_ns), weight.as_nanos() as u64]
                .map(|ns| ns - ns % STRETCH_RESOLUTION_NS);
        let found = &mut lock(shared).found;
        for ThreadStack { tid, state, holds_gil, frames } in stacks.threads {
            let Some(frame) = self.frames.of(frames, &mut found.frames) else { continue };
            let thread = ThreadId { owner, tid };
            found.stacks.push(StackSample { thread, at_ns, weight_ns, frame, state, holds_gil });
        }
        found.shrink_stacks();
    }

    fn note(&mut self, note: String, shared: &Mutex<Shared>) {
        if self.noted.insert(note.clone()) {
            lock(shared).found.notes.push(note);
        }
    }
}
