//! A job's calls into NVIDIA's libraries.

use crate::cells::with_cells;

/// What a call does.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "user",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum CudaCall {
    Launch,
    CopyToGpu,
    CopyToHost,
    /// Within a GPU, between two, or within the host.
    OtherCopy,
    Synchronize,
    /// All the ranks of a group take part.
    Collective,
    /// A send or a receive between two ranks.
    PointToPoint,
    FileRead,
    FileWrite,
    /// A wait for a batch of cuFile's reads or writes.
    FileWait,
}

impl CudaCall {
    pub const ALL: [Self; 10] = [
        Self::Launch,
        Self::CopyToGpu,
        Self::CopyToHost,
        Self::OtherCopy,
        Self::Synchronize,
        Self::Collective,
        Self::PointToPoint,
        Self::FileRead,
        Self::FileWrite,
        Self::FileWait,
    ];
}

with_cells! {
    /// One function in one process. Its index is the cookie of the function's probes.
    pub struct CudaSlot, CudaSlotCells {
        /// The runs of its entry probe, and of the probes on its return.
        pub entries: u64,
        pub returns: u64,
        /// Of the launches that have returned, which send no record.
        pub time_ns: u64,
        /// The part of that in launches of `CudaSlot::BLOCKED_NS` or more.
        pub blocked_ns: u64,

        // User space sets the rest before it attaches.
        pub layout: CudaLayout,
    }
}

impl CudaSlot {
    pub const COUNT: u32 = 4096;
    /// A launch takes a few microseconds, unless it has to wait for room in the GPU's queue.
    pub const BLOCKED_NS: u64 = 50_000;
}

with_cells! {
    /// Where a function's probe finds what it needs.
    pub struct CudaLayout, CudaLayoutCells {
        pub pid: u32,
        /// The offsets of the first arguments among the saved registers.
        pub arguments: [u16; 4],
        /// The offset of the register that has the return address, or that points to it.
        pub return_register: u16,
        pub returns_by_stack: u8,
        /// A `CudaCall`.
        pub call: u8,
        /// One of `cuda_direction`.
        pub direction: u8,
        /// The index of the argument with the size. `CudaLayout::NONE` if there is none.
        pub size_argument: u8,
        /// Unless this is 0, that argument points to items so far apart, which hold the sizes.
        pub item_bytes: u8,
        pub size_in_item: u8,
        /// The index of the argument that counts the items. With `CudaLayout::NONE` there is one.
        pub count_argument: u8,
        pub padding: [u8; 11],
    }
}

impl CudaLayout {
    pub const NONE: u8 = u8::MAX;
}

/// What says which way a call moves its bytes.
pub mod cuda_direction {
    /// The function does.
    pub const FIXED: u8 = 0;
    /// The first two arguments, which are the destination and the source.
    pub const BY_POINTERS: u8 = 1;
    /// The first items of the lists in those arguments.
    pub const BY_LISTS: u8 = 2;
    /// The opcode in the first `CUfileIOParams_t`.
    pub const BY_OPCODE: u8 = 3;
}

/// Sent as a call begins, and again if its return is seen.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CudaRecord {
    /// On `CLOCK_MONOTONIC`.
    pub started_ns: u64,
    /// 0 as it begins.
    pub returned_ns: u64,
    /// These two are only known as it begins.
    pub bytes: u64,
    pub return_address: u64,
    pub tid: u32,
    pub slot: u16,
    /// A `CudaCall`.
    pub call: u16,
}
