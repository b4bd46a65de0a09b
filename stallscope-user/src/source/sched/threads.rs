//! Reads the kernel side's table of threads, where a sleep counts before it ends.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering, fence},
};

use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use stallscope_common::{Access, State, Thread, Wait};

use crate::model::{Activity, OwnerId, SECOND_NS, ThreadId};
use crate::source::{bpf::mapped::Mapped, clock::read_ns};

const BLOCKED_AFTER_NS: u64 = SECOND_NS;

pub struct ThreadTable {
    watched: Mapped<u64>,
    slots: Mapped<Thread>,
    used: Mapped<u64>,
    /// By slot: what has been handed out so far.
    reported: FxHashMap<usize, Activity>,
}

/// A wait on storage that has gone on for long.
pub struct LongWait {
    pub thread: ThreadId,
    pub wait: Wait,
    pub age_ns: u64,
}

impl ThreadTable {
    pub fn new(watched: Mapped<u64>, slots: Mapped<Thread>, used: Mapped<u64>) -> Self {
        Self { watched, slots, used, reported: FxHashMap::default() }
    }

    /// Its children will be watched too. Returns false if it was already.
    pub fn watch(&self, pid: u32) -> bool {
        let bit = 1 << (pid % 64);
        self.watched.word(pid as usize / 64).fetch_or(bit, Ordering::Relaxed) & bit == 0
    }

    pub fn is_watched(&self, pid: u32) -> bool {
        self.watched.word(pid as usize / 64).load(Ordering::Relaxed) >> (pid % 64) & 1 != 0
    }

    /// A consistent copy of a slot that is in use. One that keeps changing waits for the next poll.
    fn copy(&self, index: usize) -> Option<Thread> {
        let slot = self.slots.slot(index);
        // SAFETY: the slot lies in the mapping, and any bits are a valid `Thread`.
        unsafe {
            if (&raw const (*slot).key).read_volatile() == 0 {
                return None;
            }
            let version = || (&raw const (*slot).version).read_volatile();
            (0..64).find_map(|_| {
                let before = version();
                fence(Ordering::Acquire);
                let thread = slot.read_volatile();
                fence(Ordering::Acquire);
                (before % 2 == 0 && version() == before && thread.since_ns != 0).then_some(thread)
            })
        }
    }

    fn free(&mut self, index: usize, key: u64) {
        let slot = self.slots.slot(index);
        self.used.word(index / 64).fetch_and(!(1 << (index % 64)), Ordering::Relaxed);
        // SAFETY: the thread has ended, so nothing else writes the slot until its key is 0.
        unsafe {
            slot.write_volatile(Thread { key, ..Thread::default() });
            AtomicU64::from_ptr(&raw mut (*slot).key).store(0, Ordering::Release);
        }
        self.reported.remove(&index);
    }

    /// Adds what each thread has done since the last call. `is_long_gone` finds the threads whose
    /// last switch no probe saw.
    pub fn read(
        &mut self,
        activities: &mut BTreeMap<ThreadId, Activity>,
        is_long_gone: impl Fn(OwnerId) -> bool,
    ) -> Vec<LongWait> {
        let (now_ns, mut long_waits) = (read_ns(ClockId::Monotonic), Vec::new());
        let words =
            (0..self.used.len()).map(|word| (word, self.used.word(word).load(Ordering::Relaxed)));
        let used = words.filter(|(_, bits)| *bits != 0).flat_map(|(word, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| 64 * word + bit)
        });
        for index in Vec::from_iter(used) {
            let Some(thread) = self.copy(index) else { continue };
            let id = ThreadId { owner: thread.owner, tid: thread.key as u32 };
            let age_ns = now_ns.saturating_sub(thread.since_ns);
            let has_exited = thread.key & Thread::EXITED != 0
                || age_ns > BLOCKED_AFTER_NS && is_long_gone(thread.owner);
            let sums = Activity { exits: has_exited.into(), ..sums(&thread, now_ns) };
            let reported = self.reported.entry(index).or_default();
            let gained = sums.zip(*reported, u64::saturating_sub);
            if gained != Activity::default() {
                reported.merge(&gained);
                activities.entry(id).or_default().merge(&gained);
            }
            if has_exited {
                self.free(index, thread.key);
            } else if State::is_storage(thread.wait.state)
                && thread.woken_ns < thread.since_ns
                && age_ns >= BLOCKED_AFTER_NS
            {
                long_waits.push(LongWait { thread: id, wait: thread.wait, age_ns });
            }
        }
        long_waits
    }
}

/// With the state that the thread is still in.
fn sums(thread: &Thread, now_ns: u64) -> Activity {
    let (mut spent_ns, mut writing_ns) = (thread.spent_ns, thread.writing_ns);
    let is_woken = thread.wait.state > State::Queued as u8
        && thread.woken_ns >= thread.since_ns
        && thread.is_skipped == 0;
    let left_ns = if is_woken { thread.woken_ns.min(now_ns) } else { now_ns };
    let open_ns = left_ns.saturating_sub(thread.since_ns);
    if let Some(spent_ns) = spent_ns.get_mut(usize::from(thread.wait.state)) {
        *spent_ns += open_ns;
    }
    spent_ns[State::Queued as usize] += now_ns - left_ns;
    if State::is_storage(thread.wait.state) && thread.wait.access == Access::Write as u8 {
        writing_ns += open_ns;
    }
    let spent = |state: State| spent_ns[state as usize];
    Activity {
        running_ns: spent(State::Running),
        queued_ns: spent(State::Queued),
        device_ns: spent(State::Device),
        filesystem_ns: spent(State::Filesystem),
        socket_ns: spent(State::Socket),
        unknown_ns: spent(State::Unknown),
        paused_ns: spent(State::Paused),
        helped_ns: spent(State::Helped),
        writing_ns,
        asked_bytes: thread.asked_bytes,
        fetched_bytes: thread.fetched_bytes.max(thread.filled_bytes),
        filled_bytes: thread.filled_bytes,
        sleeps: thread.sleeps,
        preemptions: thread.preemptions,
        deliveries: thread.deliveries,
        exits: 0,
    }
}
