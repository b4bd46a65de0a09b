//! Which processes are watched, and the table of their threads.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_and, atomic_or};

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use stallscope_common::{Thread, ThreadCells, WATCHED_WORDS};

use crate::{
    hash::hash,
    kernel::{Task, Typed},
    memory::{cells, claim_key},
    settings::setting,
};

const SLOTS_TRIED: u32 = 8;

/// A bit for each PID. Every context switch on the node reads it, and only forks write it.
#[map]
static WATCHED: Array<u64> = Array::with_max_entries(WATCHED_WORDS, BPF_F_MMAPABLE);

/// The loader sets the size, and that of the next.
#[map]
static THREADS: Array<Thread> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// A bit for each slot of `THREADS` that is in use, which spares the reader the rest.
#[map]
static USED_THREADS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

pub type Entry = &'static ThreadCells;

#[inline(always)]
pub fn is_watched(task: Task<Typed>) -> bool {
    if setting!(watch_all) != 0 {
        return !task.is_kernel_thread() && task.pid() != setting!(tracer_pid);
    }
    is_marked(task.pid())
}

/// Where all are watched, the mark says whose wake-ups are followed.
#[inline(always)]
pub fn is_marked(pid: u32) -> bool {
    WATCHED.get(pid / 64).is_some_and(|word| word >> (pid % 64) & 1 != 0)
}

#[inline(always)]
pub fn set_watched(pid: u32, is_watched: bool) {
    let Some(word) = WATCHED.get_ptr_mut(pid / 64) else { return };
    let bit = 1u64 << (pid % 64);
    // SAFETY: map values outlive the program.
    unsafe {
        if is_watched {
            atomic_or::<_, _, { SeqCst }>(word, bit);
        } else if *word & bit != 0 {
            atomic_and::<_, _, { SeqCst }>(word, !bit);
        }
    }
}

#[inline(always)]
fn slot(index: u32) -> Option<Entry> {
    cells(THREADS.get_ptr_mut(index))
}

/// The entry of a watched task, if it has one.
#[inline(always)]
pub fn find(task: Task<Typed>) -> Option<Entry> {
    if is_watched(task) { look_up(task, false) } else { None }
}

/// A new entry is all zeroes but for its key.
#[inline(always)]
pub fn find_or_claim(task: Task<Typed>) -> Option<Entry> {
    look_up(task, true)
}

#[inline(always)]
fn first_index(tid: u32) -> u32 {
    (hash(tid.into()) >> 40) as u32
}

#[inline(always)]
fn look_up(task: Task<Typed>, may_claim: bool) -> Option<Entry> {
    let tid = task.tid();
    let likeliest = slot(first_index(tid) & setting!(thread_mask))?;
    if likeliest.key.get() == u64::from(tid) {
        return Some(likeliest);
    }
    slot(thread_index(tid, task.pid(), may_claim.into()))
}

/// Returns an index past the table's end if there is none.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn thread_index(tid: u32, pid: u32, may_claim: u32) -> u32 {
    let (key, mask) = (u64::from(tid), setting!(thread_mask));
    // However many other threads the node has, a job finds room in the part that is reserved.
    let tried = if is_marked(pid) { 2 * SLOTS_TRIED } else { SLOTS_TRIED };
    let index = |attempt: u32| match attempt {
        ..SLOTS_TRIED => (first_index(tid) + attempt) & mask,
        _ => mask + 1 + ((first_index(tid) + attempt) & (mask >> 1)),
    };
    for attempt in 0..tried {
        if slot(index(attempt)).is_some_and(|thread| thread.key.get() == key) {
            return index(attempt);
        }
    }
    if may_claim != 0 {
        for attempt in 0..tried {
            let Some(thread) = slot(index(attempt)) else { break };
            if [0, key].contains(&thread.key.get()) && claim_key(&thread.key, key) {
                if let Some(word) = USED_THREADS.get_ptr_mut(index(attempt) / 64) {
                    // SAFETY: map values outlive the program.
                    unsafe { atomic_or::<_, _, { SeqCst }>(word, 1u64 << (index(attempt) % 64)) };
                }
                return index(attempt);
            }
        }
    }
    u32::MAX
}
