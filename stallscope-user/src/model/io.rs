//! Counts and times of block I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stallscope_common::{DeviceId, Op, OwnerId};

use super::histogram::Histogram;

/// One owner's operations of one kind on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub owner: OwnerId,
    /// The device that the owner submitted to. `DeviceId::NONE` for dm-multipath's copies of
    /// requests, which have no owner and are counted on the device above.
    pub top: DeviceId,
    pub device: DeviceId,
    pub op: Op,
    /// Its bios are parts of I/Os that are counted on a device above.
    pub nested: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IoStats {
    // Of bios.
    /// Moved by the bios that succeeded.
    pub bytes: u64,
    pub errors: u64,
    /// Bios whose end was not seen. They count as successes, and are in no histogram.
    pub untimed: u64,
    /// Bios that found a ring buffer full. They are in no figure that needs their sector.
    pub aggregated: u64,
    /// Bios that begin where another of this cell ended.
    pub sequential: u64,
    /// Bios that begin or end within a block of 4 KiB.
    pub unaligned: u64,
    pub latency_ns: Histogram,
    pub queue_ns: Histogram,
    pub layers: Layers,
    /// Slowest first. An interval has them only if they set a record for the cell, or are among
    /// its slowest on the device.
    pub slowest: Vec<SlowIo>,

    // Of requests.
    pub retries: u64,
    /// They are in no device's busy time, and in no NVMe queue.
    pub aggregated_requests: u64,
    pub request_bytes: Histogram,
    pub device_ns: Histogram,
}

impl IoStats {
    pub const SLOWEST_KEPT: usize = 5;

    pub fn ios(&self) -> u64 {
        self.latency_ns.count() + self.untimed
    }

    /// Those whose sector is known.
    pub fn ios_with_sector(&self) -> u64 {
        self.ios().saturating_sub(self.aggregated)
    }

    pub fn requests(&self) -> u64 {
        self.request_bytes.count()
    }

    pub fn merge(&mut self, other: &Self) {
        self.merge_bios(other);
        self.merge_requests(other);
    }

    pub fn merge_bios(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.errors += other.errors;
        self.untimed += other.untimed;
        self.aggregated += other.aggregated;
        self.sequential += other.sequential;
        self.unaligned += other.unaligned;
        self.latency_ns.merge(&other.latency_ns);
        self.queue_ns.merge(&other.queue_ns);
        self.layers.add(other.layers);
        for io in &other.slowest {
            self.offer_slow(*io);
        }
    }

    pub fn merge_requests(&mut self, other: &Self) {
        self.retries += other.retries;
        self.aggregated_requests += other.aggregated_requests;
        self.request_bytes.merge(&other.request_bytes);
        self.device_ns.merge(&other.device_ns);
    }

    pub fn offer_slow(&mut self, io: SlowIo) {
        let last = self.slowest.get(Self::SLOWEST_KEPT - 1);
        if last.is_none_or(|last| io.latency_ns > last.latency_ns) {
            self.slowest.truncate(Self::SLOWEST_KEPT - 1);
            let place = self.slowest.partition_point(|kept| kept.latency_ns >= io.latency_ns);
            self.slowest.insert(place, io);
        }
    }
}

/// Where bios spent their time, summed over those that a timed request served. A bio with
/// several requests is followed through the last one to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layers {
    pub throttle_ns: u64,
    /// In device-mapper or md, or waiting for a path.
    pub stacked_ns: u64,
    /// In the disk's queue: the plug, the scheduler, the wait for a tag.
    pub scheduler_ns: u64,
    pub device_ns: u64,
}

impl Layers {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.throttle_ns += other.throttle_ns;
        self.stacked_ns += other.stacked_ns;
        self.scheduler_ns += other.scheduler_ns;
        self.device_ns += other.device_ns;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowIo {
    pub ended_ns: u64,
    pub latency_ns: u64,
    pub device_ns: Option<u64>,
    pub device: DeviceId,
    pub sector: u64,
    pub bytes: u32,
    /// A `blk_status_t`.
    pub status: u8,
    /// The request that ended it, unless a stacked driver came between.
    pub request: Option<ServedBy>,
}

impl SlowIo {
    pub fn started_ns(&self) -> u64 {
        self.ended_ns.saturating_sub(self.latency_ns)
    }

    /// The disk or path that served it, if that is known, or else the device that it was submitted to.
    pub fn served_on(&self) -> DeviceId {
        self.request.map_or(self.device, |request| request.device)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampledIo {
    pub cell: Cell,
    pub io: SlowIo,
    /// The number of I/Os that it stands for.
    pub weight: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedBy {
    pub device: DeviceId,
    /// The block layer's number, which is one less than NVMe's.
    pub queue: u16,
    pub retries: u8,
    pub nvme_status: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingIo {
    pub owner: OwnerId,
    pub device: DeviceId,
    pub op: Op,
    pub sector: u64,
    pub bytes: u32,
    pub age_ns: u64,
    pub stage: Stage,
}

/// How far an I/O in flight has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Throttled,
    /// In a stacked driver or the disk's queue.
    Queued,
    /// With the driver of this disk.
    Issued(DeviceId),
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
