//! Makes intervals from the running system. No other folder touches BPF, NVML, /proc or /sys.

mod aggregator;
mod block;
mod bpf;
mod clock;
mod cuda;
mod doctor;
mod error;
mod feed;
mod gpu;
mod node;
mod nvme;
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

pub use self::{
    doctor::examine,
    feed::Feed,
    python::serve::serve_if_asked,
    start::{Settings, start_trace},
    sysfs::{host_and_kernel, own_usage},
};

#[cfg(feature = "internals")]
pub use speed::records_per_second;
