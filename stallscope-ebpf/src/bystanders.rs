//! Passes over the context switches of a thread that switches fast, and never for I/O.
//!
//! Where every thread is watched, such a thread would pay the most and show the least. So as long
//! as it sleeps in one and the same call, only one switch in `STREAK` is looked at. The scheduler's
//! own sums then give the time in between. A followed process is never passed over.

use stallscope_common::{State, ThreadCells};

use crate::{
    hash::mix,
    kernel::{Registers, Task, Typed},
    memory::Update,
    settings::setting,
    threads::is_marked,
    wakeups::control_for,
};

const STREAK: u8 = 64;
/// A thread that takes longer for a streak loses under 0.5% to the probes anyway.
const LONGEST_STREAK_NS: u64 = STREAK as u64 * 100_000;

#[inline(always)]
fn call_of(task: Task<Typed>) -> u32 {
    let registers = Registers::of(task);
    (mix(registers.call_number() as u64, registers.first()) >> 32) as u32 | 1
}

#[inline(always)]
pub fn is_skipped(thread: &ThreadCells) -> bool {
    setting!(watch_all) != 0 && thread.is_skipped.get() != 0
}

/// Whether nothing more is to be done as the task leaves its CPU.
#[inline(always)]
pub fn skips_switch(thread: &ThreadCells, task: Task<Typed>, is_preempted: bool) -> bool {
    let skips = is_skipped(thread)
        && thread.streak.get() < STREAK - 1
        && task.scheduled_ns()[0] - thread.skipped_from_ns[0].get() < LONGEST_STREAK_NS
        && !has_read(thread)
        && !is_marked(task.pid())
        && (is_preempted
            || !task.is_uninterruptible()
                && !task.is_dead()
                && call_of(task) == thread.idle_call.get());
    if skips {
        thread.streak.increase(1);
        thread.preemptions.increase(is_preempted.into());
        thread.sleeps.increase((!is_preempted).into());
    }
    skips
}

/// Whether a probe on TCP or io_uring has seen what a sleep for events may be for.
#[inline(always)]
fn has_read(thread: &ThreadCells) -> bool {
    thread.downloads.get() != 0 || State::is_io(thread.outcome.state.get())
}

/// Call first at a switch that is looked at.
#[inline(always)]
pub fn catch_up(thread: &ThreadCells, task: Task<Typed>, now: u64) {
    if is_skipped(thread) {
        let [running_ns, queued_ns] = task.scheduled_ns();
        let [running_from_ns, queued_from_ns] = &thread.skipped_from_ns;
        thread.spent_ns[State::Running as usize].increase(running_ns - running_from_ns.get());
        thread.spent_ns[State::Queued as usize].increase(queued_ns - queued_from_ns.get());
        thread.since_ns.set(now);
        thread.undecided_ns.set(0);
        thread.is_skipped.set(0);
    }
}

/// Call last at such a switch.
#[inline(always)]
pub fn count_switch(thread: &ThreadCells, task: Task<Typed>, now: u64) {
    let state = thread.wait.state.get();
    if setting!(watch_all) == 0 {
        return;
    } else if state == State::Idle as u8 {
        let call = call_of(task);
        if thread.idle_call.replace(call) != call {
            thread.streak.set(0);
        }
    } else if state != State::Queued as u8 {
        thread.idle_call.set(0);
        return thread.streak.set(0);
    }
    if thread.streak.get() == 0 {
        thread.streak_since_ns.set(now);
    }
    thread.streak.increase(1);
    if thread.streak.get() < STREAK {
        return;
    }
    thread.streak.set(1);
    let is_fast = now - thread.streak_since_ns.replace(now) < LONGEST_STREAK_NS;
    if is_fast && !has_read(thread) && control_for(task.pid()).is_none() {
        let [running_ns, queued_ns] = task.scheduled_ns();
        thread.skipped_from_ns[0].set(running_ns);
        thread.skipped_from_ns[1].set(queued_ns);
        thread.wait.state.set(State::Idle as u8);
        thread.is_skipped.set(1);
    }
}
