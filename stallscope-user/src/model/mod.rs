//! Observations, as plain serializable data. Nothing here is a conclusion, and nothing is a float.
//!
//! Times are nanoseconds since the trace began, unless a name says otherwise.

mod counts;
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
mod shrink;
mod text;
mod thread;
mod wait;
mod workload;

pub use self::{
    counts::{Counts, Losses},
    device::{Device, DeviceKind, QueueSettings},
    gpu::{Gpu, GpuContext, GpuSample, GpuSignal},
    header::{Header, Selection, Selectors, Source},
    health::{LinkSignal, Sample, Signal},
    histogram::Histogram,
    interval::Interval,
    io::{Cell, InFlight, IoStats, Layers, PendingIo, SampledIo, ServedBy, SlowIo, Stage},
    maps::{merge_maps, rekey},
    node::{Check, CheckStatus, Examination, Usage},
    nvme::{
        Event, EventKind, Failure, NvmeFacts, TargetCell, TargetController, TargetStats,
        controller_named,
    },
    owner::{Owner, ProcessFacts},
    shrink::{OTHER_NEIGHBOURS, OTHER_SELECTED, merge_owners},
    text::{SECOND_NS, some_of, timestamp},
    thread::{Activity, CpuPool, ThreadId},
    wait::{
        Blocked, FileCost, FileKey, FilePath, Files, FilesystemId, Mount, RpcStats, WaitCell,
        WaitStats, WaitTarget, trim_files,
    },
    workload::Workload,
};

pub use stallscope_common::{Access, DeviceId, KernelWork, Op, OwnerId};
