//! Finds the I/O that a stacked driver made a bio for, without knowing the driver.
//!
//! A clone shares its original's list of pages, whichever thread submits it and however late.
//! A bio with other pages or none (an encrypted write, a discard, a flush) is matched by the
//! device and sector that `block_bio_remap` says it came from.

use core::cell::Cell;

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap},
};
use stallscope_common::{Op, entry_flags};

use crate::{
    hash::hash,
    in_flight::{self, Entry},
    kernel::{Bio, Pointer, Typed, Untyped},
    memory::{cells, replace_atomically},
};

#[repr(C)]
#[derive(Clone, Copy)]
struct CloneKey {
    pages: u64,
    sector: u64,
    device_number: u64,
}

impl CloneKey {
    #[inline(always)]
    fn pages<P: Pointer>(bio: Bio<P>) -> Self {
        Self { pages: bio.pages(), sector: 0, device_number: 0 }
    }

    #[inline(always)]
    fn sector<P: Pointer>(bio: Bio<P>, device_number: u32, sector: u64) -> Self {
        // Two processes may well read one sector at once; their pages tell them apart.
        let pages = if bio.op() == Op::Read { bio.pages() } else { 0 };
        Self { pages, sector, device_number: device_number.into() }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Origin {
    key: u64,
    /// Tells the I/O from a later one at the same address, so that entries need no deleting.
    started_ns: u64,
}

impl Origin {
    /// The I/O at the top of the stack that the bio `key` belongs to.
    #[inline(always)]
    pub fn of(key: u64, entry: Entry) -> Option<Self> {
        if entry.flags.get() & entry_flags::NESTED == 0 {
            return Some(Self { key, started_ns: entry.started_ns.get() });
        }
        let top = in_flight::find(entry.parent.get())?;
        Some(Self { key: entry.parent.get(), started_ns: top.started_ns.get() })
    }
}

#[map]
static ORIGINS: LruHashMap<CloneKey, Origin> = LruHashMap::with_max_entries(1 << 16, 0);

/// The plain reads in flight, by their list of pages. Unlike `ORIGINS` it takes no lock. A slot has
/// a bio's address, and in the low bits a count of its changes.
#[map]
static PLAIN_READS: Array<u64> = Array::with_max_entries(1 << PLAIN_READ_BITS, 0);
const PLAIN_READ_BITS: u32 = 14;
const CHANGES: u64 = 7;

#[inline(always)]
fn plain_read_slot(pages: u64) -> Option<&'static Cell<u64>> {
    cells(PLAIN_READS.get_ptr_mut((hash(pages) >> (64 - PLAIN_READ_BITS)) as u32))
}

/// For a bio that no driver made. Returns false if it is no plain read, or another I/O has its slot.
#[inline(always)]
pub fn remember_plain_read(bio: Bio<Typed>) -> bool {
    let is_plain = bio.op() == Op::Read && !bio.borrows_pages();
    let Some(slot) = plain_read_slot(bio.pages()).filter(|_| is_plain) else { return false };
    let (key, old) = (bio.key(), slot.get());
    (old & !CHANGES == key || in_flight::find(old & !CHANGES).is_none())
        && replace_atomically(slot, old, key | old.wrapping_add(1) & CHANGES)
}

/// Slots are never cleared, so the bio itself has to confirm that the pages are its own.
#[inline(always)]
fn plain_read(pages: u64) -> Option<(u64, Entry)> {
    let key = plain_read_slot(pages)?.get() & !CHANGES;
    let (top, bio) = (in_flight::find(key)?, Bio(Untyped(key)));
    let is_own_io = top.flags.get() & (entry_flags::NESTED | entry_flags::REQUEST) == 0;
    (is_own_io && bio.pages() == pages && !bio.borrows_pages()).then_some((key, top))
}

/// Lets the clones of any other bio that has just reached a stacked device be traced back.
#[inline(always)]
pub fn remember<P: Pointer>(bio: Bio<P>, origin: Origin, nested: bool) {
    let (is_read, borrows_pages) = (bio.op() == Op::Read, bio.borrows_pages());
    if bio.pages() != 0 && !(nested && borrows_pages) {
        _ = ORIGINS.insert(CloneKey::pages(bio), origin, 0);
    }
    // Reads into one registered buffer share a list of pages, so that alone will not do.
    if !is_read || borrows_pages {
        remember_sector(bio, bio.sector(), origin);
    }
}

#[inline(always)]
pub fn remember_sector<P: Pointer>(bio: Bio<P>, sector: u64, origin: Origin) {
    _ = ORIGINS.insert(CloneKey::sector(bio, bio.disk().device_number(), sector), origin, 0);
}

/// The commonest case of all, which needs no look into `ORIGINS`.
#[inline(always)]
pub fn of_plain_read(clone: Bio<Typed>) -> Option<(u64, Entry)> {
    if clone.op() == Op::Read && clone.borrows_pages() { plain_read(clone.pages()) } else { None }
}

#[inline(always)]
pub fn by_pages<P: Pointer>(bio: Bio<P>) -> Option<(u64, Entry)> {
    let shared = bio.borrows_pages().then(|| CloneKey::pages(bio))?;
    plain_read(shared.pages).or_else(|| in_flight(shared))
}

#[inline(always)]
pub fn by_sector<P: Pointer>(bio: Bio<P>, device_number: u32, sector: u64) -> Option<(u64, Entry)> {
    in_flight(CloneKey::sector(bio, device_number, sector))
}

#[inline(always)]
fn in_flight(shared: CloneKey) -> Option<(u64, Entry)> {
    // SAFETY: the value is copied at once, and checked against the entry below.
    let origin = *unsafe { ORIGINS.get(shared) }?;
    let top = in_flight::find(origin.key)?;
    (top.started_ns.get() == origin.started_ns).then_some((origin.key, top))
}
