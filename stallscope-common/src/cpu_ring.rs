//! A ring of `CompactRecord`s for each CPU. Unlike the kernel's ring buffer it takes no lock, and its
//! writer does not wait for the cache line that it fills.

use crate::record::CompactRecord;

/// Both count slots since the start. Each side writes a cache line of its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CpuRingEnds {
    pub claimed: u64,
    pub padding: [u64; 15],
    pub read: u64,
    pub more_padding: [u64; 15],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CpuRingSlot {
    pub compact: CompactRecord,
    /// Its position in the count, plus one. It is written last.
    pub number: u64,
}

const _: () = assert!(size_of::<CpuRingSlot>() == 64);
