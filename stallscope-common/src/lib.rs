//! The records, settings and bucket arithmetic that stallscope's kernel and user sides share.
//!
//! This crate is an implementation detail of the `stallscope` binary, which pins its exact
//! version. Nothing in it is a public interface.
#![no_std]
#![doc(hidden)]

pub mod bucket;
mod flight;
mod fold;
mod identity;
mod lane;
mod nvme;
mod record;
mod settings;
mod thread;

pub use flight::{Flight, flight_flags};
pub use fold::{
    FOLDED_ENTRIES, FoldKey, Folded, Folding, Measure, ROOM_FOR_OWNERS, ROOM_FOR_TIMES,
};
pub use identity::{DeviceId, Disk, KernelWork, OwnerId, Process, process_flags};
pub use lane::{LaneEnds, LaneSlot};
pub use nvme::{NvmeHostLayout, NvmeTargetLayout, TargetController};
pub use record::{Brief, Op, Record, RecordKind, record_flags, status};
pub use settings::{CgroupKey, Counter, Layout, MAX_RINGS, Settings};
pub use thread::{Access, Call, Name, NameKind, State, Thread, WATCHED_WORDS, Wait, wait_flags};

#[cfg(feature = "user")]
mod pod {
    use super::*;

    macro_rules! plain_old_data {
        ($($name:ty),*) => {$(
            // SAFETY: each is `repr(C)`, has no padding, and holds only integers.
            unsafe impl aya::Pod for $name {}
        )*};
    }

    plain_old_data!(CgroupKey, DeviceId, Disk, Flight, Layout, OwnerId, Process, Record, Settings);
    plain_old_data!(NvmeHostLayout, NvmeTargetLayout, TargetController);
    plain_old_data!(FoldKey, Folded, Folding, LaneEnds, LaneSlot, Name, Thread);
}
