//! The overflow map: a sparse histogram that takes the records for which a ring buffer has no room.

use crate::{
    cells::with_cells,
    identity::{DeviceId, OwnerId},
    record::{AsyncEventRecord, BlockRecord, FailoverRecord, Kind, TargetCommand, TargetRecord},
    thread::Wait,
};

/// The map's size. As it fills, it first stops taking new times, and then new owners.
pub const OVERFLOW_ENTRIES: u32 = 48 << 10;
pub const ROOM_FOR_TIMES: u64 = 32 << 10;
pub const ROOM_FOR_OWNERS: u64 = 44 << 10;

/// What an entry is a bucket of.
pub mod measure {
    /// Every record adds to one of these. For block I/O the bucket is that of the request's size.
    pub const TOTALS: u8 = 0;
    /// A bio's latency, a wait's length, or a target's service time.
    pub const LATENCY: u8 = 1;
    pub const QUEUE: u8 = 2;
    pub const DEVICE: u8 = 3;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct OverflowKey {
    pub owner: OwnerId,
    pub group: Group,
    pub bucket: u16,
    /// The `Kind::KIND` of its records, which says which field of `group` is in use.
    pub kind: u8,
    pub measure: u8,
    /// User space flips it, and takes out the entries that nothing adds to any more.
    pub epoch: u8,
    pub padding: [u8; 3],
}

const _: () = assert!(size_of::<OverflowKey>() == 40);

/// The fields that the records of one entry have in common. Its times and sizes are 0, and so are
/// the bytes past the field that is in use.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Group {
    pub block: BlockGroup,
    pub failover: FailoverRecord,
    pub async_event: AsyncEventRecord,
    pub target: TargetCommand,
    pub wait: Wait,
}

/// A `Group`, as user space reads it.
pub enum Grouped {
    Block(BlockRecord),
    Failover(FailoverRecord),
    AsyncEvent(AsyncEventRecord),
    Target(TargetCommand),
    Wait(Wait),
}

impl OverflowKey {
    pub fn grouped(&self) -> Grouped {
        // SAFETY: every field of the union holds only integers, so any bits are valid.
        unsafe {
            match self.kind {
                BlockRecord::KIND => {
                    let BlockGroup {
                        device,
                        request_device,
                        top,
                        nvme_status,
                        op,
                        flags,
                        status,
                        opcode,
                        ..
                    } = self.group.block;
                    Grouped::Block(BlockRecord {
                        owner: self.owner,
                        device,
                        request_device,
                        top,
                        nvme_status,
                        op,
                        flags,
                        status,
                        opcode,
                        ..BlockRecord::default()
                    })
                }
                FailoverRecord::KIND => Grouped::Failover(self.group.failover),
                AsyncEventRecord::KIND => Grouped::AsyncEvent(self.group.async_event),
                TargetRecord::KIND => Grouped::Target(self.group.target),
                _ => Grouped::Wait(self.group.wait),
            }
        }
    }
}

/// These are described in `BlockRecord`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BlockGroup {
    pub device: DeviceId,
    pub request_device: DeviceId,
    pub top: DeviceId,
    pub nvme_status: u16,
    pub op: u8,
    pub flags: u8,
    pub status: u8,
    pub opcode: u8,
    pub padding: u16,
}

with_cells! {
    /// The sums of one entry's records.
    pub struct Aggregate, AggregateCells {
        pub count: u64,
        /// Of the measured value.
        pub sum: u64,
        pub max: u64,

        // With `measure::TOTALS`.
        pub bytes: u64,
        pub retries: u64,
        /// The number of waits whose call had a size.
        pub sized: u64,

        // With `measure::QUEUE`.
        /// Of `BlockRecord::layers_ns`.
        pub layers_ns: [u64; 3],
    }
}

with_cells! {
    /// How full the overflow map is, and which epoch new records go to.
    pub struct OverflowControl, OverflowControlCells {
        pub epoch: u64,
        /// By epoch.
        pub entries: [u64; 2],
    }
}
