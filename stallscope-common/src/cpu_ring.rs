//! A ring of the commonest records for each CPU. Unlike the kernel's ring buffer it takes no lock,
//! and its writer does not wait for the cache line that it fills.

use crate::record::{CompactRecord, WaitRecord};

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
pub union CpuRingRecord {
    pub block: CompactRecord,
    pub wait: WaitRecord,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CpuRingSlot {
    pub record: CpuRingRecord,
    /// Its position in the count, plus one, and `IS_WAIT` for a wait. It is written last.
    pub number: u64,
}

impl CpuRingSlot {
    pub const IS_WAIT: u64 = 1 << 63;
}

const _: () = assert!(size_of::<CpuRingSlot>() == 64);
