//! The part of an interval that adds up.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stallscope_common::DeviceId;

use super::{
    cuda::{CudaCell, CudaStats},
    histogram::Histogram,
    io::{Cell, IoStats},
    maps::{counters, merge_maps},
    nvme::{Failure, TargetCell, TargetStats},
    requests::{RequestRun, Server},
    wait::{RpcStats, Transfers, WaitCell, WaitStats},
};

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
    #[serde(skip)]
    pub transfers: BTreeMap<WaitCell, Transfers>,
    #[serde(with = "pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub request_runs: BTreeMap<Server, Vec<RequestRun>>,
    /// By the id of a `MemoryLimit` that was reached: the file pages that were read in again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refaulted_bytes: BTreeMap<u64, u64>,
    /// By the device number of the filesystem, and the NFS operation.
    #[serde(with = "pairs")]
    pub rpc: BTreeMap<(u32, String), RpcStats>,
    /// NVML's bits for each reason that held a GPU's clocks down at some time.
    pub gpu_throttles: BTreeMap<u32, u64>,
    #[serde(skip)]
    pub cuda: BTreeMap<CudaCell, CudaStats>,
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
        merge_maps(&mut self.transfers, &other.transfers, Transfers::merge);
        merge_maps(&mut self.request_runs, &other.request_runs, |all, more| {
            more.iter().for_each(|run| RequestRun::append(all, run))
        });
        merge_maps(&mut self.refaulted_bytes, &other.refaulted_bytes, add);
        merge_maps(&mut self.rpc, &other.rpc, RpcStats::merge);
        merge_maps(&mut self.gpu_throttles, &other.gpu_throttles, |all, more| *all |= more);
        merge_maps(&mut self.cuda, &other.cuda, CudaStats::merge);
        self.losses.merge(&other.losses);
    }
}

counters! {
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    Losses {
        requests,
        bios,
        /// The kernel skips a probe that would interrupt itself.
        skipped_probe_runs,
        waits,
        /// Of threads that found no room in their table.
        switches,
        /// Those of them that were in processes whose wake-ups were not followed.
        bystander_switches,
        wakeups,
        /// Starts, exits and new names of processes that found no room in their table.
        processes,
    }
}

/// JSON's keys are strings, so a map with a compound key goes as a list of pairs.
mod pairs {
    use super::*;

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<
        'de,
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    >(
        deserializer: D,
    ) -> Result<BTreeMap<K, V>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}
