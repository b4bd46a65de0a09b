//! Sends the wake-ups of the followed threads, each with the sums of both threads.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, RingBuf},
};
use stallscope_common::{
    Call, Counter, Progress, SHORTEST_SLEEP_NS, State, ThreadCells, WakeupControl,
    WakeupControlCells, WakeupRecord,
    wait_flags::{FOR_PEER, UNDECIDED},
    wakeup_kind::{PEER, PROGRESS, SLEEP, START},
};

use crate::{
    hash::hash,
    kernel::{Pointer, Registers, Task, Typed, Untyped, file_type},
    memory::{Update, cells, passed_ref},
    output::count,
    threads::{self, is_marked},
};

/// A thread that only reads and computes sends its sums after so many shortest sleeps on storage.
const PROGRESS_EVERY: u64 = 64;

/// One for all CPUs, which keeps the order. User space holds the rate down.
#[map]
static WAKEUPS: RingBuf = RingBuf::with_byte_size(WakeupRecord::RING_BYTES, 0);

#[map]
static WAKEUP_CONTROL: Array<WakeupControl> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// None unless the process is followed.
#[inline(always)]
pub fn control_for(pid: u32) -> Option<&'static WakeupControlCells> {
    cells(WAKEUP_CONTROL.get_ptr_mut(0))
        .filter(|control| control.follows_all.get() != 0 || is_marked(pid))
}

#[inline(always)]
fn send(kind: u8, at_ns: u64, fill: impl FnOnce(&mut WakeupRecord)) {
    let Some(mut entry) = WAKEUPS.reserve::<WakeupRecord>(0) else {
        return count(Counter::LostWakeups);
    };
    fill(entry.write(WakeupRecord { kind, at_ns, ..WakeupRecord::default() }));
    entry.submit(BPF_RB_NO_WAKEUP.into());
}

#[inline(always)]
fn take_sums(thread: &ThreadCells, progress: &mut Progress) {
    let spent = |state: State| thread.spent_ns[state as usize].get();
    (progress.owner, progress.tid) = (thread.owner.get(), thread.key.get() as u32);
    (progress.running_ns, progress.queued_ns) = (spent(State::Running), spent(State::Queued));
    progress.storage_ns = spent(State::Device) + spent(State::Filesystem);
    (progress.filesystem, progress.instance) =
        (thread.drawn_filesystem.get(), thread.drawn_instance.get());
    (progress.state, progress.access) = (thread.drawn_state.get(), thread.drawn_access.get());
    progress.has_sums = 1;
    thread.unsent_storage_ns.set(0);
}

#[inline(always)]
fn describe_current(now: u64, progress: &mut Progress) {
    let task = Task::current();
    (progress.owner, progress.tid) = (task.process_id(), task.tid());
    if let Some(thread) = threads::find(task).filter(|thread| thread.is_skipped.get() == 0) {
        take_sums(thread, progress);
        progress.running_ns += now.saturating_sub(thread.since_ns.get());
    }
}

/// Call as a sleep that was not on storage ends. `context` is the address of the probe's arguments.
#[inline(always)]
pub fn note_wakeup(task: Task<Typed>, woken: &ThreadCells, context: u64, now: u64) {
    let Some(control) = control_for(task.pid()) else { return };
    woken.unsent_sleep_ns.increase(now.saturating_sub(woken.since_ns.get()));
    let is_due = woken.unsent_sleep_ns.get() >= control.shortest_sleep_ns.get();
    // However brief, the sleep after a timeout tells whom the thread was waiting for.
    if is_due || woken.has_timed_out.get() != 0 {
        send_wakeup(woken, context, now, is_due.into());
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn send_wakeup(woken: *const ThreadCells, context: u64, now: u64, is_due: u32) -> u32 {
    let Some(woken) = passed_ref(woken) else { return 0 };
    let task = Task::current();
    let registers = Registers::of(task);
    let is_in_call = !task.is_kernel_thread()
        && registers.call().is_some()
        && woken.wait.state.get() != State::Paused as u8;
    // Loopback TCP delivers in a softirq of the sender.
    let is_by_tcp = is_in_call && is_on_local_tcp(task.0.address(), registers.0.address()) != 0;
    // An interrupt has a stack of its own. The task's lies below its saved registers.
    let is_by_task =
        is_by_tcp || is_in_call && (task.stack()..registers.0.address()).contains(&context);
    woken.has_timed_out.set((!is_by_task && is_due != 0).into());
    if !is_by_task && is_due == 0 {
        return 0;
    }
    let flags = woken.wait.flags.get();
    woken.awaits_peer.set((flags & UNDECIDED != 0 && (is_by_tcp || !is_by_task)).into());
    send(SLEEP, now, |record| {
        record.slept_ns = woken.unsent_sleep_ns.replace(0);
        (record.state, record.access) = (woken.wait.state.get(), woken.wait.access.get());
        record.peer = if flags & FOR_PEER != 0 { woken.wait.name.get() } else { 0 };
        (record.is_by_tcp, record.was_helped) = (is_by_tcp.into(), woken.was_helped.get());
        take_sums(woken, &mut record.woken);
        if is_by_task {
            describe_current(now, &mut record.waker);
        }
    });
    0
}

/// Returns 1 if the task sends or receives on a TCP connection within this node.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn is_on_local_tcp(task: u64, registers: u64) -> u32 {
    let registers = Registers(Untyped(registers));
    let (Some(Call::Read | Call::ReadSome | Call::Write | Call::Send | Call::SendFile), task) =
        (registers.call(), Task(Untyped(task)))
    else {
        return 0;
    };
    let file = task.file(registers.first() as i32);
    let is_socket = file.inode().file_type() == file_type::SOCKET;
    (is_socket && file.socket().is_tcp() && file.socket().is_local()).into()
}

/// Call in the thread that has just made `child`.
#[inline(always)]
pub fn note_start(child: Task<Typed>, now: u64) {
    if control_for(child.pid()).is_some() {
        send(START, now, |record| {
            (record.woken.owner, record.woken.tid) = (child.process_id(), child.tid());
            describe_current(now, &mut record.waker);
        });
    }
}

#[inline(always)]
pub fn note_peer(thread: &ThreadCells, peer: u64, access: u8, now: u64) {
    send(PEER, now, |record| {
        (record.woken.owner, record.woken.tid) = (thread.owner.get(), thread.key.get() as u32);
        (record.peer, record.access) = (peer, access);
    });
}

/// Call once the thread's sums have the wait that has just ended.
#[inline(always)]
pub fn note_storage_wait(thread: &ThreadCells, length_ns: u64, now: u64) {
    thread.unsent_storage_ns.increase(length_ns);
    let unsent_ns = thread.unsent_storage_ns.get();
    // Reservoir sampling by length. The clock's low bits serve as the random number.
    if (hash(now) >> 52).wrapping_mul(unsent_ns) >> 12 <= length_ns {
        thread.drawn_filesystem.set(thread.wait.filesystem.get());
        thread.drawn_instance.set(thread.wait.instance.get());
        thread.drawn_state.set(thread.wait.state.get());
        thread.drawn_access.set(thread.wait.access.get());
    }
    // The control is a cache miss, and never asks for less than this.
    if unsent_ns >= PROGRESS_EVERY * SHORTEST_SLEEP_NS {
        send_progress_if_due(thread, now);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn send_progress_if_due(thread: *const ThreadCells, now: u64) -> u32 {
    let Some(thread) = passed_ref(thread) else { return 0 };
    let control = thread.owner.get().pid().and_then(control_for);
    let unsent_ns = thread.unsent_storage_ns.get();
    if control.is_some_and(|control| unsent_ns / PROGRESS_EVERY >= control.shortest_sleep_ns.get())
    {
        send(PROGRESS, now, |record| take_sums(thread, &mut record.woken));
    }
    0
}
