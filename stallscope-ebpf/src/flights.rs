//! The table of bios and requests in flight, by address.
//!
//! An address hashes to a few slots of an array, which costs a fraction of a hash map's lookup
//! and takes no lock. What finds them all taken goes to a hash map, so a collision loses nothing.

use core::{
    intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd, atomic_xchg},
    sync::atomic::{Ordering, compiler_fence},
};

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};
use stallscope_common::Flight;

use crate::settings::setting;

const SLOTS_TRIED: u32 = 3;

/// The loader sets the size.
#[map]
static FLIGHTS: Array<Flight> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The loader sets the size. Like every map that a raw tracepoint uses it is preallocated, since
/// kernels before 6.1 warn otherwise.
#[map]
static SPILLED_FLIGHTS: HashMap<u64, Flight> = HashMap::with_max_entries(1, 0);

static mut SPILLED_COUNT: u64 = 0;

// SAFETY: the struct holds only integers.
static EMPTY: Flight = unsafe { core::mem::zeroed() };

/// The block layer hands a bio from one CPU to the next, so its entry has one writer at a time.
/// The exception is a parent's, which its parts and clones write to as they end.
pub type Entry = &'static mut Flight;

#[inline(always)]
fn slot(key: u64, attempt: u32) -> Option<Entry> {
    let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32;
    let slot = FLIGHTS.get_ptr_mut((hash + attempt) & setting!(flight_mask))?;
    // SAFETY: map values outlive the program; see `Entry` for aliasing.
    Some(unsafe { &mut *slot })
}

/// Starts to fetch the likeliest slot, so that the wait overlaps the reading of the clock. BPF has
/// no instruction for that, but a store does not wait for its cache line.
#[inline(always)]
pub fn prefetch(key: u64) {
    if key != 0
        && let Some(slot) = slot(key, 0)
    {
        // SAFETY: the pointer comes from a reference, and nothing reads this byte.
        unsafe { (&raw mut slot.scratch).write_volatile(0) };
    }
}

#[inline(always)]
fn spilled(key: u64) -> Option<Entry> {
    // Each new bio is looked for in vain, so that has to be cheap.
    // SAFETY: the pointer comes from a static.
    if unsafe { (&raw const SPILLED_COUNT).read_volatile() } == 0 {
        return None;
    }
    // SAFETY: map values outlive the program; see `Entry` for aliasing.
    SPILLED_FLIGHTS.get_ptr_mut(key).map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
pub fn find(key: u64) -> Option<Entry> {
    if key == 0 {
        // Would match a free slot.
        return None;
    }
    for attempt in 0..SLOTS_TRIED {
        let slot = slot(key, attempt)?;
        if slot.key == key {
            return Some(slot);
        }
    }
    spilled(key)
}

/// An entry for `key`, for the caller to fill. It hides any other that lies further on.
#[inline(always)]
pub fn claim(key: u64) -> Option<Entry> {
    for attempt in 0..SLOTS_TRIED {
        let slot = slot(key, attempt)?;
        // SAFETY: the pointer comes from a reference.
        let (held, _) =
            unsafe { atomic_cxchg::<_, { SeqCst }, { SeqCst }>(&raw mut slot.key, 0, key) };
        if held == 0 || held == key {
            return Some(slot);
        }
    }
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
    if SPILLED_FLIGHTS.insert(key, &EMPTY, BPF_NOEXIST.into()).is_ok() {
        add(&raw mut SPILLED_COUNT, 1);
    }
    // A spilled entry's own `key` stays 0, which is how `release` knows it.
    spilled(key)
}

#[inline(always)]
pub fn find_or_claim(key: u64) -> Option<Entry> {
    // The first slot is left to `claim`. Another CPU wrote it last, and to read it first would
    // fetch its cache line twice.
    for attempt in 1..SLOTS_TRIED {
        let slot = slot(key, attempt)?;
        if slot.key == key {
            return Some(slot);
        }
    }
    spilled(key).or_else(|| claim(key))
}

#[inline(always)]
pub fn release(key: u64, entry: Entry) {
    if entry.key == 0 {
        if SPILLED_FLIGHTS.remove(key).is_ok() {
            add(&raw mut SPILLED_COUNT, -1);
        }
        return;
    }
    entry.started_ns = 0;
    publish(&mut entry.key, 0);
}

/// A store that other CPUs see only after those before it.
#[inline(always)]
pub fn publish(place: &mut u64, value: u64) {
    compiler_fence(Ordering::SeqCst);
    // SAFETY: the pointer comes from a reference.
    unsafe {
        if setting!(orders_stores) != 0 {
            // Unlike an exchange, this does not wait for the cache line.
            core::ptr::write_volatile(place, value);
        } else {
            atomic_xchg::<_, { SeqCst }>(place, value);
        }
    }
}

/// Adds to a counter that several CPUs may write, and returns its new value.
#[inline(always)]
pub fn add(counter: *mut u64, amount: i64) -> u64 {
    // SAFETY: the verifier checks the pointer.
    let before = unsafe { atomic_xadd::<_, _, { SeqCst }>(counter, amount as u64) };
    before.wrapping_add_signed(amount)
}
