//! The state of a bio or request between its first probe and its last.

use crate::{
    cells::with_cells,
    identity::{DeviceId, OwnerId},
};

with_cells! {
    /// A slot of the in-flight table. It fills two cache lines of its own, and a plain I/O uses only
    /// the first.
    pub struct InFlightEntry, InFlightCells {
        /// The address of the bio or request; 0 while the slot is free.
        pub key: u64,
        pub owner: OwnerId,
        /// A bio's submission, or a request's first issue; 0 while the slot is free.
        pub started_ns: u64,
        /// When a bio reached its latest queue, or a request was last issued.
        pub queued_ns: u64,
        pub sector: u64,
        pub bytes: u32,
        pub device: DeviceId,
        /// The device at the top of the stack.
        pub top: DeviceId,
        /// With `HOLDS_REQUEST`, the time from `queued_ns` to the request's issue.
        pub issue_delay_ns: u32,
        pub flags: u16,
        /// 1 once a request has ended for this bio. Its parts and clones write this on other CPUs,
        /// so it is no flag.
        pub is_served: u8,
        pub op: u8,
        pub status: u8,
        pub scratch: u8,
        /// These belong to the slot, and not to its entry. Each is 1 while one of the next slots has an
        /// entry that found this one taken. Only that entry's holder writes it.
        pub displaced: [u8; 2],

        // Valid only with `entry_flags::PART` or `NESTED`.
        /// The bio that this one was split from, or the I/O that it was cloned for.
        pub parent: u64,
        // Valid only with `entry_flags::SPLIT`.
        /// The parts of a split bio that have not ended, itself included.
        pub parts: u64,
        // Valid only with `entry_flags::THROTTLED`.
        pub throttle_ns: u64,
        // Valid only with `is_served`: the times of the last request to end for this bio.
        pub device_ns: u64,
        pub scheduler_ns: u64,
        pub throttle_below_ns: u64,
        // Valid only with `entry_flags::ISSUED_ELSEWHERE`.
        /// The disk that its request was issued to.
        pub issued_to: DeviceId,
        // Valid only with `entry_flags::TARGET`.
        pub nsid: u32,
        // Valid only with `entry_flags::THROTTLED`.
        /// The thread that took it to the cgroup's limit.
        pub submitter: u32,
        // Valid only with `entry_flags::REQUEST`.
        pub nvme_status: u16,
        pub retries: u8,
        // Valid only for an NVMe passthrough request.
        pub opcode: u8,
    }
}

const _: () = assert!(size_of::<InFlightEntry>() == 128);

impl InFlightEntry {
    /// The disk of the request that a bio holds.
    pub const fn request_disk(&self) -> DeviceId {
        request_disk(self.flags, self.device, self.issued_to)
    }
}

impl InFlightCells {
    #[inline(always)]
    pub fn request_disk(&self) -> DeviceId {
        request_disk(self.flags.get(), self.device.get(), self.issued_to.get())
    }
}

#[inline(always)]
const fn request_disk(flags: u16, device: DeviceId, issued_to: DeviceId) -> DeviceId {
    if flags & entry_flags::ISSUED_ELSEWHERE != 0 { issued_to } else { device.disk() }
}

/// docs/architecture.md draws how an entry moves through these.
pub mod entry_flags {
    /// A request; otherwise a bio.
    pub const REQUEST: u16 = 1;
    /// A bio made by a driver for an I/O on a device above.
    pub const NESTED: u16 = 1 << 1;
    /// The front part of a split bio.
    pub const PART: u16 = 1 << 2;
    /// Parts have been split off this bio.
    pub const SPLIT: u16 = 1 << 3;
    /// Seen ahead of `block_bio_queue` or `block_rq_issue`, which is to keep what was noted.
    pub const EARLY: u16 = 1 << 4;
    /// A cgroup's limit held it back or, with `EARLY`, may yet do so.
    pub const THROTTLED: u16 = 1 << 5;
    /// A request that will be issued again.
    pub const REQUEUED: u16 = 1 << 6;
    /// `nvme_status` was read.
    pub const NVME: u16 = 1 << 7;
    /// A request that is a copy of one on a device above.
    pub const COPY: u16 = 1 << 8;
    /// A command in the NVMe target; neither a bio nor a request.
    pub const TARGET: u16 = 1 << 9;
    /// A bio that a completion has touched but not ended. The kernel's flags no longer tell.
    pub const PARTLY_DONE: u16 = 1 << 10;
    /// A bio that shares this entry with its request, which is with the driver and has no other bio.
    pub const HOLDS_REQUEST: u16 = 1 << 11;
    /// The first bio of a request that was requeued, and so has an entry of its own.
    pub const RETRIED: u16 = 1 << 12;
    /// With `HOLDS_REQUEST`: the request went to another disk than the bio's own, as to an NVMe path.
    pub const ISSUED_ELSEWHERE: u16 = 1 << 13;
}
