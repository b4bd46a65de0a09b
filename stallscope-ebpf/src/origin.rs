//! Finds the I/O that a stacked driver made a bio for, without knowing the driver.
//!
//! A clone shares its original's list of pages, whichever thread submits it and however late.
//! A bio with other pages or none (an encrypted write, a discard, a flush) is matched by the
//! device and sector that `block_bio_remap` says it came from.

use aya_ebpf::{macros::map, maps::LruHashMap};
use stallscope_common::{Op, entry_flags};

use crate::{
    in_flight::{self, Entry},
    kernel::{Bio, Pointer},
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

/// Lets the clones of a bio that has just reached a stacked device be traced back.
#[inline(always)]
pub fn remember<P: Pointer>(bio: Bio<P>, origin: Origin, nested: bool) {
    let is_read = bio.op() == Op::Read;
    if bio.pages() != 0 && !(nested && bio.borrows_pages()) {
        _ = ORIGINS.insert(CloneKey::pages(bio), origin, 0);
    }
    // Reads into one registered buffer share a list of pages, so that alone will not do.
    if !is_read || bio.borrows_pages() {
        remember_sector(bio, bio.sector(), origin);
    }
}

#[inline(always)]
pub fn remember_sector<P: Pointer>(bio: Bio<P>, sector: u64, origin: Origin) {
    _ = ORIGINS.insert(CloneKey::sector(bio, bio.disk().device_number(), sector), origin, 0);
}

#[inline(always)]
pub fn by_pages<P: Pointer>(bio: Bio<P>) -> Option<(u64, Entry)> {
    if bio.borrows_pages() { in_flight(CloneKey::pages(bio)) } else { None }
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
