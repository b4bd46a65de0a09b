//! Observations, as plain serializable data. Nothing here is a conclusion, and nothing is a float.
//!
//! Times are nanoseconds since the trace began, unless a name says otherwise.

mod device;
mod gpu;
mod health;
mod histogram;
mod io;
mod node;
mod nvme;
mod owner;
mod selectors;
mod shrink;
mod thread;
mod wait;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

pub use device::{Device, DeviceKind, QueueSettings};
pub use gpu::{Gpu, GpuContext, GpuSample, GpuSignal};
pub use health::{LinkSignal, Sample, Signal};
pub use histogram::Histogram;
pub use io::{Cell, IoStats, Layers, PendingIo, SampledIo, ServedBy, SlowIo, Stage};
pub use node::{Check, CheckStatus, Examination, Usage};
pub use nvme::{
    Event, EventKind, Failure, NvmeFacts, TargetCell, TargetController, TargetStats,
    controller_named,
};
pub use owner::{Owner, ProcessFacts};
pub use selectors::Selectors;
use serde::{Deserialize, Serialize};
pub use shrink::{OTHER_NEIGHBOURS, OTHER_SELECTED, fold_owners, rekey};
pub use stallscope_common::{Access, DeviceId, KernelWork, Op, OwnerId};
pub use thread::{Activity, CpuPool, ThreadId};
pub use wait::{
    Blocked, FileCost, FileKey, FilePath, Files, FilesystemId, Mount, Place, RpcStats, WaitCell,
    WaitStats, trim_files,
};
pub use workload::Workload;

pub const SECOND_NS: u64 = 1_000_000_000;

/// What holds for a whole trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    /// stallscope's version.
    pub release: String,
    pub host: String,
    pub kernel: String,
    pub started_unix_ns: u64,
    /// The most by which the wall clock may have been off. None if nothing synchronised it.
    pub clock_error_ns: Option<u64>,
    pub interval_ns: u64,
    pub selection: Selection,
    /// The kernel throttles, but refused the probe for that.
    pub misses_throttling: bool,
    /// The kernel programs that were loaded at the start.
    pub probes: Vec<String>,
    /// The process that writes the recording. It is never among the selected.
    pub recorder_pid: Option<u32>,
}

/// The selectors that depend on conclusions. The others are in `ProcessFacts::selected`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// No process selector was given.
    pub every_process: bool,
    pub gpus: BTreeSet<u32>,
    /// Each as NAMESPACE/NAME.
    pub pods: Vec<String>,
    /// Slurm jobs that only their ranks' environment tells.
    pub jobs: Vec<String>,
    /// Empty for all devices.
    pub devices: BTreeSet<DeviceId>,
    /// The selectors as a user would say them.
    pub description: String,
}

/// One slice of time. A recording has the fields that serde skips as tables of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
    /// How far the wall clock has been set forward since the trace began.
    pub clock_step_ms: i64,
    pub counts: Counts,
    /// The watched threads that were not idle throughout.
    #[serde(skip)]
    pub threads: BTreeMap<ThreadId, Activity>,
    /// The costliest.
    #[serde(skip)]
    pub files: Files,
    /// A uniform sample of the timed I/Os.
    #[serde(skip)]
    pub sampled: Vec<SampledIo>,
    #[serde(skip)]
    pub gpu_samples: Vec<GpuSample>,
    pub samples: Vec<Sample>,
    pub events: Vec<Event>,
    /// The table of I/O in flight, if it was looked at.
    pub in_flight: Option<InFlight>,
    /// The threads that are stuck on storage, if they were looked for.
    pub blocked: Option<Vec<Blocked>>,

    // Each of these is listed when it first matters, and again when it changes.
    #[serde(skip)]
    pub owners: BTreeMap<OwnerId, Owner>,
    pub devices: BTreeMap<DeviceId, Device>,
    pub gpus: BTreeMap<u32, Gpu>,
    pub gpu_contexts: Vec<GpuContext>,
    pub target_controllers: BTreeMap<u32, TargetController>,
    pub mounts: BTreeMap<FilesystemId, Mount>,
    /// The ranks of a GPU holder's job, on all nodes.
    pub world_sizes: BTreeMap<OwnerId, u32>,
    /// A GPU holder's own number among those.
    pub ranks: BTreeMap<OwnerId, u32>,
    /// Where a GPU holder meets its job's other ranks.
    pub rendezvous: BTreeMap<OwnerId, String>,
    /// NAMESPACE/NAME by a pod's UID, the name by a container's id, and a job's number by its SLUID.
    pub workload_names: BTreeMap<String, String>,

    /// Selected processes that are counted under `OTHER_SELECTED`, by the device that each used
    /// most. Those that only waited are under `DeviceId::NONE`.
    pub folded_processes: BTreeMap<DeviceId, u64>,
    /// What could not be measured, and why.
    pub notes: Vec<String>,
}

impl Interval {
    /// Extends this interval over the one that follows it.
    pub fn merge(&mut self, next: Self) {
        (self.end_ns, self.clock_step_ms) = (next.end_ns, next.clock_step_ms);
        self.counts.merge(&next.counts);
        merge_maps(&mut self.threads, &next.threads, Activity::merge);
        merge_maps(&mut self.files, &next.files, FileCost::merge);
        self.blocked = next.blocked.or(self.blocked.take());
        self.mounts.extend(next.mounts);
        self.world_sizes.extend(next.world_sizes);
        self.ranks.extend(next.ranks);
        self.rendezvous.extend(next.rendezvous);
        self.workload_names.extend(next.workload_names);
        self.sampled.extend(next.sampled);
        self.gpu_samples.extend(next.gpu_samples);
        self.in_flight = next.in_flight.or(self.in_flight.take());
        for (id, mut owner) in next.owners {
            self.owners.get(&id).into_iter().for_each(|earlier| owner.keep_known(earlier));
            self.owners.insert(id, owner);
        }
        self.devices.extend(next.devices);
        self.gpus.extend(next.gpus);
        self.gpu_contexts.extend(next.gpu_contexts);
        self.target_controllers.extend(next.target_controllers);
        self.samples.extend(next.samples);
        self.events.extend(next.events);
        self.notes.extend(next.notes);
        merge_maps(&mut self.folded_processes, &next.folded_processes, |sum, more| *sum += more);
    }

    /// Moves it onto another time axis. What lies before that begins comes to lie at 0.
    pub fn shift(&mut self, by_ns: i64) {
        let mut times = vec![&mut self.start_ns, &mut self.end_ns];
        let slowest = self.counts.io.values_mut().flat_map(|stats| &mut stats.slowest);
        let sampled = self.sampled.iter_mut().map(|sampled| &mut sampled.io);
        times.extend(slowest.chain(sampled).map(|io| &mut io.ended_ns));
        times.extend(
            self.gpu_samples.iter_mut().flat_map(|one| [&mut one.start_ns, &mut one.end_ns]),
        );
        times.extend(self.samples.iter_mut().flat_map(|one| [&mut one.start_ns, &mut one.end_ns]));
        times.extend(self.events.iter_mut().map(|event| &mut event.at_ns));
        times.extend(self.gpu_contexts.iter_mut().map(|context| &mut context.seen_ns));
        times.extend(self.in_flight.iter_mut().map(|seen| &mut seen.seen_at_ns));
        times.extend(self.owners.values_mut().filter_map(|owner| match owner {
            Owner::Process(facts) => facts.exited_ns.as_mut(),
            Owner::Kernel { .. } => None,
        }));
        times.into_iter().for_each(|at_ns| *at_ns = at_ns.saturating_add_signed(by_ns));
    }
}

/// The part of an interval that adds up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    #[serde(skip)]
    pub io: BTreeMap<Cell, IoStats>,
    /// The time for which each disk had a request, credited as requests end.
    pub busy_ns: BTreeMap<DeviceId, u64>,
    /// By NVMe queue.
    #[serde(skip)]
    pub queue_device_ns: BTreeMap<(DeviceId, u16), Histogram>,
    #[serde(with = "pairs")]
    pub failures: BTreeMap<Failure, u64>,
    /// NVMe passthrough and admin commands, by opcode.
    #[serde(with = "pairs")]
    pub commands: BTreeMap<(DeviceId, u8), u64>,
    #[serde(with = "pairs")]
    pub target: BTreeMap<TargetCell, TargetStats>,
    #[serde(skip)]
    pub waits: BTreeMap<WaitCell, WaitStats>,
    /// By NFS operation.
    #[serde(with = "pairs")]
    pub rpc: BTreeMap<(FilesystemId, String), RpcStats>,
    /// NVML's bits for each reason that held a GPU's clocks down at some time.
    pub gpu_throttles: BTreeMap<u32, u64>,
    pub losses: Losses,
}

impl Counts {
    pub fn merge(&mut self, other: &Self) {
        let add = |sum: &mut u64, count: &u64| *sum += count;
        merge_maps(&mut self.io, &other.io, IoStats::merge);
        merge_maps(&mut self.busy_ns, &other.busy_ns, add);
        merge_maps(&mut self.queue_device_ns, &other.queue_device_ns, Histogram::merge);
        merge_maps(&mut self.failures, &other.failures, add);
        merge_maps(&mut self.commands, &other.commands, add);
        merge_maps(&mut self.target, &other.target, TargetStats::merge);
        merge_maps(&mut self.waits, &other.waits, WaitStats::merge);
        merge_maps(&mut self.rpc, &other.rpc, |sum, more| {
            *sum = sum.zip(*more, u64::saturating_add)
        });
        merge_maps(&mut self.gpu_throttles, &other.gpu_throttles, |all, more| *all |= more);
        self.losses = self.losses.zip(other.losses, u64::saturating_add);
    }
}

pub fn merge_maps<K: Ord + Clone, V: Default>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    more.iter().for_each(|(key, value)| add(sums.entry(key.clone()).or_default(), value));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    pub requests: u64,
    pub bios: u64,
    /// The kernel skips a probe that would interrupt itself.
    pub skipped_probe_runs: u64,
    pub waits: u64,
    /// Of threads that found no room in their table.
    pub switches: u64,
}

impl Losses {
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            bios: combine(self.bios, other.bios),
            skipped_probe_runs: combine(self.skipped_probe_runs, other.skipped_probe_runs),
            waits: combine(self.waits, other.waits),
            switches: combine(self.switches, other.switches),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InFlight {
    pub seen_at_ns: u64,
    /// The I/Os in flight on each device.
    pub ios: BTreeMap<DeviceId, u64>,
    /// The oldest of those that have taken over a second so far.
    pub hung: Vec<PendingIo>,
}

/// JSON's keys are strings, so a map with a compound key goes as a list of pairs.
mod pairs {
    use super::*;

    pub fn serialize<K: Serialize, V: Serialize, S: serde::Serializer>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, K, V, D>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: serde::Deserializer<'de>,
    {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
