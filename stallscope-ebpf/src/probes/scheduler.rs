//! The scheduler: how long each watched thread runs, queues and sleeps, and who wakes it.

use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use stallscope_common::{
    Access, Call, Counter, Record, RecordKind, State, Thread, Wait,
    wait_flags::{EARLIER, UNDECIDED},
};

use super::{argument, pointer};
use crate::{
    kernel::{Pointer, Registers, Task, Typed, now_ns},
    output::{count, send},
    passed,
    sleeps::classify_sleep,
    threads::{self, is_watched},
};

/// For this long after it has read, whatever a thread hands on is taken for new data.
const SOURCE_FOR_NS: u64 = 5_000_000_000;

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) {
    let [previous, next] = [1, 2].map(|index| Task::<Typed>(pointer(&context, index)));
    let (leaves, enters) = (is_watched(previous), is_watched(next));
    if !(leaves || enters) {
        return;
    }
    let now = now_ns();
    if leaves && let Some(thread) = entry(previous, now) {
        let is_preempted = argument(&context, 0) as u8 != 0 || previous.is_runnable();
        change(thread, |thread| {
            stop_running(thread, now);
            note_reading(thread, previous, now);
            if is_preempted {
                thread.wait.state = State::Queued as u8;
                thread.preemptions += 1;
            } else if previous.is_dead() {
                thread.wait.state = State::Idle as u8;
            } else {
                thread.sleeps += 1;
                (thread.undecided_ns, thread.outcome.state) = (0, 0);
                classify_sleep(thread, previous.0.address(), Registers::of(previous).0.0, 1);
            }
        });
        if !is_preempted && previous.is_dead() {
            thread.key |= Thread::EXITED;
        }
    }
    if enters && let Some(thread) = entry(next, now) {
        change(thread, |thread| _ = start_running(thread, now));
    }
}

/// Enters a thread that was there before the probes, and may never be scheduled again.
#[inline(always)]
pub fn meet(task: Task<Typed>) {
    if !is_watched(task) || task.has_exited() || threads::find(task).is_some() {
        return;
    }
    if let Some(thread) = entry(task, now_ns()).filter(|_| !task.is_runnable()) {
        classify_sleep(thread, task.0.address(), Registers::of(task).0.0, 0);
        thread.wait.flags |= EARLIER;
    }
}

#[inline(always)]
fn entry(task: Task<Typed>, now: u64) -> Option<threads::Entry> {
    let Some(thread) = threads::find_or_claim(task.tid()) else {
        count(Counter::LostSwitches);
        return None;
    };
    if thread.since_ns == 0 {
        thread.owner = task.process_id();
        [thread.seen_asked_bytes, thread.seen_fetched_bytes] = task.bytes_read();
        compiler_fence(SeqCst);
        thread.since_ns = now;
    }
    Some(thread)
}

/// Lets user space, which reads the table meanwhile, tell a torn copy.
#[inline(always)]
fn change(thread: &mut Thread, apply: impl FnOnce(&mut Thread)) {
    let version = &raw mut thread.version;
    // SAFETY: the pointer comes from a reference.
    unsafe { version.write_volatile(version.read_volatile() | 1) };
    compiler_fence(SeqCst);
    apply(thread);
    compiler_fence(SeqCst);
    // SAFETY: as above.
    unsafe { (&raw mut thread.version).write_volatile(thread.version + 1) };
}

#[inline(always)]
fn note_reading(thread: &mut Thread, task: Task<Typed>, now: u64) {
    let [asked, fetched] = task.bytes_read();
    if asked != thread.seen_asked_bytes {
        thread.read_ns = now;
    }
    thread.asked_bytes += asked - thread.seen_asked_bytes;
    thread.fetched_bytes += fetched - thread.seen_fetched_bytes;
    (thread.seen_asked_bytes, thread.seen_fetched_bytes) = (asked, fetched);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn stop_running(thread: *mut Thread, now: u64) -> u32 {
    let Some(thread) = passed(thread) else { return 0 };
    thread.spent_ns[State::Running as usize] += now.saturating_sub(thread.since_ns);
    thread.since_ns = now;
    if thread.undecided_ns != 0 && State::is_io(thread.outcome.state) {
        thread.wait = thread.outcome;
        end_wait(thread, thread.undecided_ns, now);
        thread.undecided_ns = 0;
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn start_running(thread: *mut Thread, now: u64) -> u32 {
    let Some(thread) = passed(thread) else { return 0 };
    let state = thread.wait.state;
    let mut queued_ns = thread.since_ns;
    if state > State::Queued as u8 {
        // A wake-up can come a moment before the switch that it undoes.
        let was_woken = thread.woken_ns >= thread.since_ns;
        queued_ns = if was_woken { thread.woken_ns.min(now) } else { now };
        let slept_ns = queued_ns.saturating_sub(thread.since_ns);
        if thread.wait.flags & UNDECIDED != 0 && state == State::Idle as u8 {
            thread.undecided_ns = slept_ns;
        } else {
            if was_woken && thread.was_helped != 0 {
                thread.wait.state = State::Helped as u8;
            }
            end_wait(thread, slept_ns, queued_ns);
        }
    }
    thread.spent_ns[State::Queued as usize] += now.saturating_sub(queued_ns);
    (thread.wait.state, thread.since_ns) = (State::Running as u8, now);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_wait(thread: *mut Thread, length_ns: u64, ended_ns: u64) -> u32 {
    let Some(thread) = passed(thread) else { return 0 };
    let Wait { name, filesystem, bytes, state, access, flags, .. } = thread.wait;
    if let Some(spent_ns) = thread.spent_ns.get_mut(usize::from(state)) {
        *spent_ns += length_ns;
    }
    if !State::is_io(state) {
        return 0;
    }
    thread.read_ns = ended_ns;
    if access == Access::Write as u8 {
        thread.writing_ns += length_ns;
    }
    if flags & EARLIER != 0 {
        return 0;
    }
    let mut record = Record {
        kind: RecordKind::Wait as u8,
        owner: thread.owner,
        ended_ns,
        latency_ns: length_ns,
        sector: name,
        bytes,
        detail: filesystem,
        op: access,
        status: state,
        ..Record::default()
    };
    if send(&mut record) == 0 {
        count(Counter::LostWaits);
    }
    0
}

/// Runs in the waker, unlike `sched_wakeup`. That tells a trainer that waits for its data from one
/// that waits for its own backward pass.
#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) {
    let Some(woken) = threads::find(Task(pointer(&context, 0))) else { return };
    let now = now_ns();
    (woken.woken_ns, woken.was_helped) = (now, 0);
    if woken.wait.state != State::Idle as u8 {
        return;
    }
    let task = Task::current();
    let Some(waker) = threads::find(task) else { return };
    if task.is_io_worker() {
        if waker.owner == woken.owner && State::is_io(waker.outcome.state) {
            woken.outcome = waker.outcome;
            waker.outcome.state = 0;
        }
        return;
    }
    // Otherwise an interrupt is the waker, and the task only happened to be running.
    if !matches!(Registers::of(task).call(), Some(Call::Wake | Call::Write)) {
        return;
    }
    if task.bytes_read()[0] != waker.seen_asked_bytes || now - waker.read_ns < SOURCE_FOR_NS {
        waker.news_ns = now;
    }
    if waker.news_ns > woken.news_ns {
        woken.news_ns = waker.news_ns;
        waker.deliveries += 1;
    } else if waker.owner == woken.owner {
        woken.was_helped = 1;
    }
}
