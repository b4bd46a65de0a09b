//! Devices, workloads and oracles for the kernel tests, the demo and the benchmark.
//!
//! Everything made here removes itself when dropped. A failure panics with its cause.

mod agent;
mod cgroup;
mod delay;
mod disk;
mod fio;
mod gpu;
pub mod guest;
mod job;
mod loader_job;
mod process;
mod process_tree;
mod prometheus;
mod python_job;
mod recordings;
mod screen;
mod setup;
mod slow_disk;
mod slow_proxy;
mod slow_server;
mod slow_store;
mod terminal;
mod tracer;
mod usage;
mod user_agent;

pub use agent::{Agent, free_port, get};
pub use cgroup::Cgroup;
pub use delay::{Delay, DelayLine};
pub use disk::{Disk, DiskStats, LoopDevice, Mount};
pub use fio::Fio;
pub use gpu::{CUDA_DOUBLES, SimulatedGpus};
pub use job::{Checkpoint, CudaStep, Epochs, Job, PyTorch, RunningJob, Source, Weights};
pub use loader_job::{LoaderFamily, LoaderJob, Pace, RunningLoader, Store};
pub use process::{Running, built, helpers, run, sh, shell, wait_until};
pub use process_tree::ProcessTree;
pub use prometheus::{Prometheus, promtool};
pub use python_job::{PythonJob, stack_readers};
pub use recordings::{Recordings, in_repository};
pub use screen::live_view;
pub use setup::{Fixtures, Setup, Storage};
pub use slow_disk::{SlowDisk, SlowFs};
pub use slow_proxy::SlowProxy;
pub use slow_server::{ServerLimits, SlowServer};
pub use slow_store::{SlowMirror, SlowS3};
pub use terminal::Terminal;
pub use tracer::{Report, Tracer, stallscope};
pub use usage::{cpu_ns, descriptor_fields, memory_mib, peak_memory_mib};
pub use user_agent::{OTHER_USER, USER, UserAgent, setpriv};

#[track_caller]
pub fn assert_close(what: &str, found: f64, expected: f64, tolerance: f64) {
    // Zero would match a figure that was never measured, and infinity any figure.
    assert!(expected.is_finite() && expected > 0.0, "{what}: cannot compare with {expected}");
    assert!(
        (found - expected).abs() <= tolerance * expected,
        "{what}: {found}, expected {expected} within {tolerance}"
    );
}

pub fn ms(milliseconds: u64) -> std::time::Duration {
    std::time::Duration::from_millis(milliseconds)
}

pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    std::time::Duration::try_from(now).unwrap().as_nanos() as u64
}
