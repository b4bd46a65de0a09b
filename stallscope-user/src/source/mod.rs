//! Makes intervals from the running system. No other folder touches BPF, NVML, /proc or /sys.

mod aggregator;
mod block;
mod bpf;
mod clock;
mod cuda;
mod describer;
mod doctor;
mod error;
mod feed;
mod gpu;
mod helper_main;
mod helpers;
mod node;
mod nvme;
mod orders;
mod pollers;
mod probes;
mod process;
mod python;
mod reader;
mod sched;
mod sources;
#[cfg(feature = "internals")]
mod speed;
mod start;
mod sysfs;
mod tally;
pub mod user;

pub use self::{
    doctor::examine,
    feed::Feed,
    helper_main::help_if_asked,
    helpers::{FILE_HELPER, own_program, take_role},
    reader::Reader,
    start::{Settings, start_trace},
    sysfs::{chosen_host, host_and_kernel, own_usage},
};

#[cfg(feature = "internals")]
pub use speed::records_per_second;
