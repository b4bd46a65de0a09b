//! The scheduler: how long each watched thread runs, queues and sleeps, and who wakes it.
//!
//! The path of a plain read's sleep is inlined. With the mitigations of speculative execution, each
//! return from a function or a helper costs about as much as a cache miss.

use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use stallscope_common::{
    Access, Call, Counter, State, Thread, ThreadCells, WaitRecord,
    wait_flags::{EARLIER, UNDECIDED},
};

use super::{
    context::{argument, pointer},
    process::check_credentials,
};
use crate::{
    bystanders,
    credentials::{has_caller, has_callers_uid},
    kernel::{Pointer, Registers, Task, Typed, Untyped, now_ns},
    memory::{Update, announce, passed_ref, publish},
    output::{count, send_wait},
    sleeps::{classify_own_sleep, classify_sleep},
    threads::{self, is_watched},
    wakeups::{control_for, note_start, note_storage_wait, note_wakeup},
};

/// For this long after it has read, whatever a thread hands on is taken for new data.
const SOURCE_FOR_NS: u64 = 5_000_000_000;

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) {
    let [previous, next] = [1, 2].map(|index| Task::<Typed>(pointer(&context, index)));
    let is_preempted = argument(&context, 0) as u8 != 0 || previous.is_runnable();
    if has_caller() && (has_callers_uid(previous) || is_watched(previous)) && !previous.has_exited()
    {
        check_credentials(previous.0.address());
    }
    let leaving =
        entry(previous).filter(|thread| !bystanders::skips_switch(thread, previous, is_preempted));
    let entering = entry(next).filter(|thread| !bystanders::is_skipped(thread));
    if leaving.is_none() && entering.is_none() {
        return;
    }
    let now = now_ns();
    if let Some(thread) = leaving {
        fill_if_new(thread, previous, now);
        change(thread, |thread| leave(thread, previous, is_preempted, now));
        if !is_preempted && previous.is_dead() {
            publish(&thread.key, thread.key.get() | Thread::EXITED);
        }
    }
    if let Some(thread) = entering {
        fill_if_new(thread, next, now);
        change(thread, |thread| start_running(thread, now));
    }
}

#[inline(always)]
fn leave(thread: &ThreadCells, task: Task<Typed>, is_preempted: bool, now: u64) {
    bystanders::catch_up(thread, task, now);
    stop_running(thread, now);
    note_reading(thread, task, now);
    if is_preempted {
        thread.wait.state.set(State::Queued as u8);
        thread.preemptions.increase(1);
    } else if task.is_dead() {
        return thread.wait.state.set(State::Idle as u8);
    } else {
        thread.sleeps.increase(1);
        thread.undecided_ns.set(0);
        thread.outcome.state.set(0);
        thread.was_helped.set(0);
        classify_own_sleep(thread, task);
    }
    bystanders::count_switch(thread, task, now);
}

/// Runs over all tasks whenever more are watched, since a sleeping one may never be scheduled again.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn existing_threads(context: *mut core::ffi::c_void) -> u32 {
    let task = Task::<Typed>(pointer(&BtfTracePointContext::new(context), 1));
    if !task.0.is_null() {
        enter_existing(task);
    }
    0
}

#[inline(always)]
fn enter_existing(task: Task<Typed>) {
    if !is_watched(task) || task.has_exited() || threads::find(task).is_some() {
        return;
    }
    check_credentials(task.0.address());
    let Some(thread) = entry(task) else { return };
    fill_if_new(thread, task, now_ns());
    if !task.is_runnable() {
        classify_sleep(thread, task.0.address(), Registers::of(task).0.address(), 0);
        thread.wait.flags.set_flags(EARLIER);
    }
}

/// None if the task is not watched, or finds no room.
#[inline(always)]
fn entry(task: Task<Typed>) -> Option<threads::Entry> {
    if !is_watched(task) {
        return None;
    }
    let thread = threads::find_or_claim(task);
    if thread.is_none() {
        count_lost_switch(task.pid());
    }
    thread
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn count_lost_switch(pid: u32) -> u32 {
    count(Counter::LostSwitches);
    if control_for(pid).is_none() {
        count(Counter::LostBystanderSwitches);
    }
    0
}

#[inline(always)]
fn fill_if_new(thread: &ThreadCells, task: Task<Typed>, now: u64) {
    if thread.since_ns.get() == 0 {
        thread.owner.set(task.process_id());
        let [asked, fetched] = task.bytes_read();
        thread.seen_asked_bytes.set(asked);
        thread.seen_fetched_bytes.set(fetched);
        publish(&thread.since_ns, now);
    }
}

/// Lets user space, which reads the table meanwhile, tell a torn copy.
#[inline(always)]
fn change(thread: &ThreadCells, apply: impl FnOnce(&ThreadCells)) {
    let changing = thread.version.get() | 1;
    announce(&thread.version, changing);
    apply(thread);
    publish(&thread.version, changing + 1);
}

#[inline(always)]
fn note_reading(thread: &ThreadCells, task: Task<Typed>, now: u64) {
    let [asked, fetched] = task.bytes_read();
    if asked != thread.seen_asked_bytes.get() {
        thread.read_ns.set(now);
    }
    thread.asked_bytes.increase(asked - thread.seen_asked_bytes.get());
    thread.fetched_bytes.increase(fetched - thread.seen_fetched_bytes.get());
    thread.seen_asked_bytes.set(asked);
    thread.seen_fetched_bytes.set(fetched);
}

#[inline(always)]
fn stop_running(thread: &ThreadCells, now: u64) {
    thread.spent_ns[State::Running as usize].increase(now.saturating_sub(thread.since_ns.get()));
    thread.since_ns.set(now);
    if thread.undecided_ns.get() != 0 && State::is_io(thread.outcome.state.get()) {
        end_undecided_wait(thread, now);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_undecided_wait(thread: *const ThreadCells, now: u64) -> u32 {
    if let Some(thread) = passed_ref(thread) {
        thread.wait.set(thread.outcome.get());
        end_wait(thread, thread.undecided_ns.replace(0), now);
    }
    0
}

#[inline(always)]
fn start_running(thread: &ThreadCells, now: u64) {
    let state = thread.wait.state.get();
    let mut queued_ns = thread.since_ns.get();
    if state > State::Queued as u8 {
        // A wake-up can come a moment before the switch that it undoes.
        let was_woken = thread.woken_ns.get() >= thread.since_ns.get();
        queued_ns = if was_woken { thread.woken_ns.get().min(now) } else { now };
        let slept_ns = queued_ns.saturating_sub(thread.since_ns.get());
        if thread.wait.flags.get() & UNDECIDED != 0 && state == State::Idle as u8 {
            thread.undecided_ns.set(slept_ns);
        } else {
            if was_woken && thread.was_helped.get() != 0 {
                thread.wait.state.set(State::Helped as u8);
            }
            end_wait(thread, slept_ns, queued_ns);
        }
    }
    thread.spent_ns[State::Queued as usize].increase(now.saturating_sub(queued_ns));
    thread.wait.state.set(State::Running as u8);
    thread.since_ns.set(now);
}

#[inline(always)]
fn end_wait(thread: &ThreadCells, length_ns: u64, ended_ns: u64) {
    let mut wait = thread.wait.get();
    if let Some(spent_ns) = thread.spent_ns.get(usize::from(wait.state)) {
        spent_ns.increase(length_ns);
    }
    if !State::is_io(wait.state) {
        return;
    }
    thread.read_ns.set(ended_ns);
    thread.streak.set(0);
    if State::is_storage(wait.state) {
        if wait.access == Access::Write as u8 {
            thread.writing_ns.increase(length_ns);
        }
        let filled_bytes = thread.filled_bytes.get();
        wait.filled_bytes = (filled_bytes - thread.sent_filled_bytes.replace(filled_bytes)) as u32;
        wait.flags |= thread.fill_flags.replace(0);
        note_storage_wait(thread, length_ns, ended_ns);
    }
    if wait.flags & EARLIER == 0 {
        send_wait(&WaitRecord { owner: thread.owner.get(), ended_ns, length_ns, wait });
    }
}

/// Runs in the waker, unlike `sched_wakeup`. That tells a trainer that waits for its data from one
/// that waits for its own backward pass.
#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) {
    let task = Task(pointer(&context, 0));
    let Some(woken) = threads::find(task) else { return };
    let state = woken.wait.state.get();
    // A worker of io_uring tells even a skipped thread that it has waited for storage.
    if state == State::Idle as u8
        && bystanders::is_skipped(woken)
        && !Task::current().is_io_worker()
    {
        return;
    }
    let now = now_ns();
    let was_asleep = woken.woken_ns.replace(now) < woken.since_ns.get();
    if state == State::Idle as u8 {
        woken.was_helped.set(0);
        pass_on_data(woken, now);
    }
    if state >= State::Socket as u8 && was_asleep {
        note_wakeup(task, woken, Untyped(context.as_ptr() as u64).address(), now);
    }
}

#[inline(always)]
fn pass_on_data(woken: &ThreadCells, now: u64) {
    let task = Task::current();
    let Some(waker) = threads::find(task) else { return };
    if task.is_io_worker() {
        if waker.owner.get() == woken.owner.get() && State::is_io(waker.outcome.state.get()) {
            woken.outcome.set(waker.outcome.get());
            waker.outcome.state.set(0);
        }
        return;
    }
    // Otherwise an interrupt is the waker, and the task only happened to be running.
    if !matches!(Registers::of(task).call(), Some(Call::Wake | Call::Send | Call::Write)) {
        return;
    }
    if task.bytes_read()[0] != waker.seen_asked_bytes.get()
        || now - waker.read_ns.get() < SOURCE_FOR_NS
    {
        waker.data_ns.set(now);
    }
    if waker.data_ns.get() > woken.data_ns.get() {
        woken.data_ns.set(waker.data_ns.get());
        waker.deliveries.increase(1);
    } else if waker.owner.get() == woken.owner.get() {
        woken.was_helped.set(1);
    }
}

#[btf_tracepoint(function = "sched_wakeup_new")]
pub fn sched_wakeup_new(context: BtfTracePointContext) {
    let child = Task::<Typed>(pointer(&context, 0));
    if is_watched(child) {
        note_start(child, now_ns());
    }
}
