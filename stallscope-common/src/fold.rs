//! The sparse histogram that takes the records for which a ring buffer has no room.

use crate::{DeviceId, OwnerId, Record};

/// The map's size. As it fills, it first stops taking new times, and then new owners.
pub const FOLDED_ENTRIES: u32 = 48 << 10;
pub const ROOM_FOR_TIMES: u64 = 32 << 10;
pub const ROOM_FOR_OWNERS: u64 = 44 << 10;

/// What an entry is a bucket of.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// Every record has one of these, so they hold the totals.
    RequestBytes,
    Latency,
    Queue,
    Device,
}

/// The fields of a `Record` that say where it counts, and a bucket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FoldKey {
    pub owner: OwnerId,
    pub device: DeviceId,
    pub request_device: DeviceId,
    pub top: DeviceId,
    pub detail: u32,
    pub nvme_status: u16,
    pub bucket: u16,
    pub op: u8,
    pub flags: u8,
    pub status: u8,
    pub kind: u8,
    /// A `Measure`.
    pub measure: u8,
    /// User space flips it, and takes out the entries that nothing adds to any more.
    pub epoch: u8,
    pub padding: [u8; 6],
}

impl FoldKey {
    /// A record that counts where those of this entry do. It has no sizes and no times.
    pub fn record(&self) -> Record {
        let Self {
            owner,
            device,
            request_device,
            top,
            detail,
            nvme_status,
            op,
            flags,
            status,
            kind,
            ..
        } = *self;
        Record {
            owner,
            device,
            request_device,
            top,
            detail,
            nvme_status,
            op,
            flags,
            status,
            kind,
            ..Record::default()
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Folded {
    pub count: u64,
    pub sum: u64,
    pub max: u64,
    /// With `RequestBytes`, the sums of the bios' bytes, the retries, and the records that have
    /// bytes. With `Queue`, those of `Record::layers_ns`.
    pub extras: [u64; 3],
}

/// The one value of the map that steers the folding.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Folding {
    pub epoch: u64,
    /// By epoch.
    pub entries: [u64; 2],
}
