//! One slice of time, with all that was observed in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stallscope_common::{DeviceId, OwnerId};

use super::{
    counts::Counts,
    cuda::Arrival,
    device::Device,
    gpu::{Gpu, GpuContext, GpuSample, Peers},
    health::Sample,
    io::{InFlight, SampledIo},
    maps::merge_maps,
    nvme::{Event, TargetController},
    owner::Owner,
    python::{Frame, FrameId, StackSample},
    stretch::Stretch,
    thread::{Activity, ThreadId},
    wait::{Blocked, FileCost, Files, FilesystemId, Mount},
};

/// A recording has the fields that serde skips as tables of their own.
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
    /// Of the followed threads, in order of time.
    #[serde(skip)]
    pub stretches: Vec<Stretch>,
    /// Shorter sleeps may share a stretch.
    pub shortest_sleep_ns: u64,
    /// Each rank's are in order of time.
    #[serde(skip)]
    pub arrivals: Vec<Arrival>,
    /// Of the jobs' Python threads, in order of time.
    #[serde(skip)]
    pub stacks: Vec<StackSample>,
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
    #[serde(skip)]
    pub frames: BTreeMap<FrameId, Frame>,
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
    /// The other ranks that a GPU holder is connected to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub peers: BTreeMap<OwnerId, Peers>,
    /// NAMESPACE/NAME by a pod's UID, the name by a container's id, and a job's number by its SLUID.
    pub workload_names: BTreeMap<String, String>,

    /// Selected processes that are counted under `OTHER_SELECTED`, by the device that each used
    /// most. Those that only waited are under `DeviceId::NONE`.
    #[serde(rename = "folded_processes")]
    pub merged_processes: BTreeMap<DeviceId, u64>,
    /// Those that turned out to be off only now, as a driver that was loaded late can.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sources_off: BTreeSet<String>,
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
        self.stretches.extend(next.stretches);
        self.arrivals.extend(next.arrivals);
        self.stacks.extend(next.stacks);
        self.frames.extend(next.frames);
        self.shortest_sleep_ns = self.shortest_sleep_ns.max(next.shortest_sleep_ns);
        self.blocked = next.blocked.or(self.blocked.take());
        self.mounts.extend(next.mounts);
        self.world_sizes.extend(next.world_sizes);
        self.ranks.extend(next.ranks);
        self.rendezvous.extend(next.rendezvous);
        self.peers.extend(next.peers);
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
        self.sources_off.extend(next.sources_off);
        self.notes.extend(next.notes);
        merge_maps(&mut self.merged_processes, &next.merged_processes, |sum, more| *sum += more);
    }

    /// Adds what another thread has found, which has no times of its own.
    pub fn add_findings(&mut self, found: Self) {
        self.merge(Self { end_ns: self.end_ns, clock_step_ms: self.clock_step_ms, ..found });
    }

    /// Moves it onto another time axis. What lies before that begins comes to lie at 0.
    pub fn shift(&mut self, by_ns: i64) {
        let mut times = vec![&mut self.start_ns, &mut self.end_ns];
        let slowest = self.counts.io.values_mut().flat_map(|stats| &mut stats.slowest);
        let sampled = self.sampled.iter_mut().map(|sampled| &mut sampled.io);
        times.extend(slowest.chain(sampled).map(|io| &mut io.ended_ns));
        times.extend(self.stretches.iter_mut().map(|stretch| &mut stretch.end_ns));
        times.extend(self.stacks.iter_mut().map(|sample| &mut sample.at_ns));
        let arrivals = self.arrivals.iter_mut();
        times.extend(arrivals.flat_map(|one| [&mut one.arrived_ns, &mut one.released_ns]));
        let of_gpus = self.gpu_samples.iter_mut();
        times.extend(of_gpus.flat_map(|one| [&mut one.start_ns, &mut one.end_ns]));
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
