//! The table of bios and requests in flight, by address.
//!
//! An address hashes to a few slots of an array, which costs a fraction of a hash map's lookup
//! and takes no lock. What finds them all taken goes to a hash map, so a collision loses nothing.
//! The first slot tells whether the others are worth a look, since each is a cache miss.

use core::ptr;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};
use stallscope_common::{InFlightCells, InFlightEntry};

use crate::{
    hash::hash,
    memory::{add_atomically, cells, claim_key, publish},
    settings::setting,
};

const SLOTS_TRIED: u32 = 3;

/// The loader sets the size.
#[map]
static IN_FLIGHT: Array<InFlightEntry> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The loader sets the size. Like every map that a raw tracepoint uses it is preallocated, since
/// kernels before 6.1 warn otherwise.
#[map]
static IN_FLIGHT_SPILL: HashMap<u64, InFlightEntry> = HashMap::with_max_entries(1, 0);

static mut SPILLED_COUNT: u64 = 0;

// SAFETY: the struct holds only integers.
static EMPTY: InFlightEntry = unsafe { core::mem::zeroed() };

/// The block layer hands a bio from one CPU to the next, so its entry has one writer at a time.
/// The exception is a parent's, which its parts and clones write to as they end.
pub type Entry = &'static InFlightCells;

#[inline(always)]
fn slot(key: u64, attempt: u32) -> Option<Entry> {
    let first = (hash(key) >> 40) as u32;
    cells(IN_FLIGHT.get_ptr_mut((first + attempt) & setting!(in_flight_mask)))
}

/// Starts to fetch the likeliest slot, so that the wait overlaps the reading of the clock. BPF has
/// no instruction for that, but a store does not wait for its cache line.
#[inline(always)]
pub fn prefetch(key: u64) {
    if key != 0
        && let Some(slot) = slot(key, 0)
    {
        fetch_for_writing(slot);
    }
}

#[inline(always)]
fn fetch_for_writing(slot: Entry) {
    // SAFETY: the pointer comes from a cell, and nothing reads this byte.
    unsafe { slot.scratch.as_ptr().write_volatile(0) };
}

#[inline(always)]
fn spilled(key: u64) -> Option<Entry> {
    // Each new bio is looked for in vain, so that has to be cheap.
    // SAFETY: the pointer comes from a static.
    if unsafe { (&raw const SPILLED_COUNT).read_volatile() } == 0 {
        return None;
    }
    cells(IN_FLIGHT_SPILL.get_ptr_mut(key))
}

#[inline(always)]
pub fn find(key: u64) -> Option<Entry> {
    if key == 0 {
        // Would match a free slot.
        return None;
    }
    let first = slot(key, 0)?;
    if first.key.get() == key { Some(first) } else { displaced(key, first) }
}

/// The entry for `key`, if it found its `first` slot taken.
#[inline(always)]
fn displaced(key: u64, first: Entry) -> Option<Entry> {
    for attempt in 1..SLOTS_TRIED {
        if first.displaced[attempt as usize - 1].get() != 0
            && let Some(slot) = slot(key, attempt).filter(|slot| slot.key.get() == key)
        {
            return Some(slot);
        }
    }
    spilled(key)
}

/// An entry for `key`, for the caller to fill. It hides any other that lies further on.
#[inline(always)]
pub fn claim(key: u64) -> Option<Entry> {
    let first = slot(key, 0)?;
    if claim_key(&first.key, key) {
        return Some(first);
    }
    for attempt in 1..SLOTS_TRIED {
        let slot = slot(key, attempt)?;
        if claim_key(&slot.key, key) {
            first.displaced[attempt as usize - 1].set(1);
            return Some(slot);
        }
    }
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
    if IN_FLIGHT_SPILL.insert(key, &EMPTY, BPF_NOEXIST.into()).is_ok() {
        add_atomically(&raw mut SPILLED_COUNT, 1);
    }
    // A spilled entry's own `key` stays 0, which is how `release` knows it.
    spilled(key)
}

#[inline(always)]
pub fn find_or_claim(key: u64) -> Option<Entry> {
    let first = slot(key, 0)?;
    // Another CPU wrote it last, and to read it first would fetch its cache line twice.
    fetch_for_writing(first);
    displaced(key, first).or_else(|| claim(key))
}

#[inline(always)]
pub fn release(key: u64, entry: Entry) {
    if entry.key.get() == 0 {
        if IN_FLIGHT_SPILL.remove(key).is_ok() {
            add_atomically(&raw mut SPILLED_COUNT, -1);
        }
        return;
    }
    if let Some(first) = slot(key, 0).filter(|first| !ptr::eq(*first, entry)) {
        let is_second = slot(key, 1).is_some_and(|second| ptr::eq(second, entry));
        first.displaced[usize::from(!is_second)].set(0);
    }
    entry.started_ns.set(0);
    publish(&entry.key, 0);
}
