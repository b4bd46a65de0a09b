//! The records, settings and bucket arithmetic that stallscope's kernel and user sides share.
//!
//! This crate is an implementation detail of the `stallscope` binary, which pins its exact
//! version. Nothing in it is a public interface.
#![no_std]
#![doc(hidden)]

pub mod bucket;
mod cells;
mod cpu_ring;
mod cuda;
mod identity;
mod in_flight;
mod nvme;
mod overflow;
mod record;
mod settings;
mod thread;
mod wakeup;

pub use cells::HasCells;
pub use cpu_ring::*;
pub use cuda::*;
pub use identity::*;
pub use in_flight::*;
pub use nvme::*;
pub use overflow::*;
pub use record::*;
pub use settings::*;
pub use thread::*;
pub use wakeup::*;

#[cfg(feature = "user")]
mod pod {
    use super::*;

    macro_rules! plain_old_data {
        ($($name:ty),*) => {$(
            // SAFETY: each is `repr(C)`, has no padding, and holds only integers.
            unsafe impl aya::Pod for $name {}
        )*};
    }

    plain_old_data!(
        CgroupKey,
        DeviceId,
        Disk,
        InFlightEntry,
        Layout,
        Credentials,
        OwnerId,
        Process,
        Settings
    );
    plain_old_data!(CudaRecord, CudaSlot, WakeupControl, WakeupRecord);
    plain_old_data!(NvmeHostLayout, NvmeTargetLayout, TargetController);
    plain_old_data!(
        OverflowKey,
        Aggregate,
        OverflowControl,
        CpuRingEnds,
        CpuRingSlot,
        Name,
        Thread
    );
}
