//! Observations, as plain serializable data. Nothing here is a conclusion, and nothing is a float.
//!
//! Times are nanoseconds since the trace began, unless a name says otherwise.

mod counts;
mod cuda;
mod device;
mod gpu;
mod header;
mod health;
mod histogram;
mod interval;
mod io;
mod maps;
mod node;
mod nvme;
mod owner;
mod python;
mod recent;
mod requests;
mod shrink;
mod stretch;
mod text;
mod thread;
mod wait;
mod workload;

pub use self::{
    counts::*, cuda::*, device::*, gpu::*, header::*, health::*, histogram::*, interval::*, io::*,
    maps::*, node::*, nvme::*, owner::*, python::*, recent::*, requests::*, shrink::*, stretch::*,
    text::*, thread::*, wait::*, workload::*,
};

pub use stallscope_common::{Access, CudaCall, DeviceId, KernelWork, Op, OwnerId};
