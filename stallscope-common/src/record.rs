//! What the kernel side sends through the ring buffers.

use crate::{
    identity::{DeviceId, OwnerId},
    thread::Wait,
};

/// An entry of a ring buffer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tagged<T> {
    /// `T::KIND`.
    pub kind: u64,
    pub record: T,
}

pub trait Kind: Copy {
    const KIND: u8;
}

macro_rules! records {
    ($($number:literal $variant:ident($record:ident),)*) => {
        /// Any record, as user space reads it.
        pub enum Record<'a> { $($variant(&'a $record),)* }

        $(impl Kind for $record {
            const KIND: u8 = $number;
        })*

        impl<'a> Record<'a> {
            /// None unless `entry` is an aligned `Tagged` record of a known kind.
            #[inline]
            pub fn parse(entry: &'a [u8]) -> Option<Self> {
                match u64::from_ne_bytes(*entry.first_chunk()?) {
                    // SAFETY: a record holds only integers, so any bits are valid.
                    $($number => match unsafe { entry.align_to::<Tagged<$record>>() } {
                        ([], [tagged], []) => Some(Self::$variant(&tagged.record)),
                        _ => None,
                    },)*
                    _ => None,
                }
            }

            /// On `CLOCK_MONOTONIC`.
            pub fn ended_ns(&self) -> u64 {
                match self { $(Self::$variant(record) => record.ended_ns,)* }
            }
        }
    };
}

records! {
    0 Block(BlockRecord),
    1 Failover(FailoverRecord),
    2 AsyncEvent(AsyncEventRecord),
    3 Target(TargetRecord),
    4 Wait(WaitRecord),
}

/// The end of a bio, of a request, or, most often, of both at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockRecord {
    pub owner: OwnerId,
    /// On `CLOCK_MONOTONIC`.
    pub ended_ns: u64,
    /// From the bio's submission.
    pub latency_ns: u64,
    /// From the request's first issue. For a bio, that of the last request to serve it.
    pub device_ns: u64,
    /// From reaching the disk's queue to the issue.
    pub scheduler_ns: u64,
    /// Held back by a cgroup's limit.
    pub throttle_ns: u64,
    pub sector: u64,
    pub bytes: u32,
    pub request_bytes: u32,
    /// Where the bio was submitted.
    pub device: DeviceId,
    /// Where the request ran.
    pub request_device: DeviceId,
    /// Where the I/O that this is for was submitted.
    pub top: DeviceId,

    /// The request's hardware queue.
    pub queue: u16,
    /// The last NVMe status other than success, with `record_flags::NVME`.
    pub nvme_status: u16,
    pub op: u8,
    pub flags: u8,
    /// A `blk_status_t`.
    pub status: u8,
    pub retries: u8,
    /// Of an NVMe passthrough command; otherwise 0.
    pub opcode: u8,
    pub padding: [u8; 3],
}

const _: () = assert!(size_of::<BlockRecord>() == 88);

/// The common `BlockRecord`: a bio, a request or both succeeded at once, within four seconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CompactRecord {
    pub owner: OwnerId,
    pub ended_ns: u64,
    pub sector: u64,
    pub latency_ns: u32,
    pub device_ns: u32,
    pub scheduler_ns: u32,
    pub bytes: u32,
    pub device: DeviceId,
    pub request_device: DeviceId,
    pub top: DeviceId,
    pub queue: u16,
    pub op: u8,
    pub flags: u8,
}

impl From<&CompactRecord> for BlockRecord {
    #[inline(always)]
    fn from(compact: &CompactRecord) -> Self {
        Self {
            owner: compact.owner,
            ended_ns: compact.ended_ns,
            latency_ns: compact.latency_ns.into(),
            device_ns: compact.device_ns.into(),
            scheduler_ns: compact.scheduler_ns.into(),
            sector: compact.sector,
            bytes: compact.bytes,
            request_bytes: compact.bytes,
            device: compact.device,
            request_device: compact.request_device,
            top: compact.top,
            queue: compact.queue,
            op: compact.op,
            flags: compact.flags,
            ..Self::default()
        }
    }
}

impl BlockRecord {
    /// Whether `compact` loses nothing.
    #[inline(always)]
    pub fn is_compact(&self) -> bool {
        const BOTH: u8 = record_flags::BIO | record_flags::REQUEST;
        let unusual = u64::from(self.status | self.retries | self.opcode)
            | u64::from(self.nvme_status)
            | self.throttle_ns
            | (self.latency_ns | self.device_ns | self.scheduler_ns) >> 32;
        unusual == 0 && (self.flags & BOTH != BOTH || self.bytes == self.request_bytes)
    }

    #[inline(always)]
    pub fn compact(&self) -> CompactRecord {
        let has_bio = self.flags & record_flags::BIO != 0;
        CompactRecord {
            owner: self.owner,
            ended_ns: self.ended_ns,
            sector: self.sector,
            latency_ns: self.latency_ns as u32,
            device_ns: self.device_ns as u32,
            scheduler_ns: self.scheduler_ns as u32,
            bytes: if has_bio { self.bytes } else { self.request_bytes },
            device: self.device,
            request_device: self.request_device,
            top: self.top,
            queue: self.queue,
            op: self.op,
            flags: self.flags,
        }
    }

    #[inline]
    pub fn nvme_status(&self) -> Option<u16> {
        (self.flags & record_flags::NVME != 0).then_some(self.nvme_status)
    }

    /// The throttle, scheduler and device parts of a bio's latency. Requests that end at the same
    /// moment on two CPUs can mix their times, so each part is held to what is left.
    #[inline(always)]
    pub fn layers_ns(&self) -> [u64; 3] {
        let device_ns = self.device_ns.min(self.latency_ns);
        let throttle_ns = self.throttle_ns.min(self.latency_ns - device_ns);
        [throttle_ns, self.scheduler_ns.min(self.latency_ns - device_ns - throttle_ns), device_ns]
    }
}

/// An NVMe path gave a request's bios back, for another path to serve.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FailoverRecord {
    pub ended_ns: u64,
    pub path: DeviceId,
    pub nvme_status: u16,
    /// 1 if `nvme_status` was read.
    pub has_nvme_status: u8,
    /// A `blk_status_t`.
    pub status: u8,
}

/// An NVMe controller reported an asynchronous event.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct AsyncEventRecord {
    pub ended_ns: u64,
    pub controller: DeviceId,
    /// The first word of the completion.
    pub result: u32,
}

/// This node's NVMe target served a command.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TargetRecord {
    pub ended_ns: u64,
    pub service_ns: u64,
    pub bytes: u32,
    pub command: TargetCommand,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TargetCommand {
    /// The key of its `TargetController`.
    pub controller: u32,
    pub nsid: u32,
    pub nvme_status: u16,
    pub op: u8,
    pub padding: u8,
}

/// A thread's sleep on storage or on a peer ended.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct WaitRecord {
    pub owner: OwnerId,
    pub ended_ns: u64,
    pub length_ns: u64,
    pub wait: Wait,
}

pub mod record_flags {
    /// A bio ended.
    pub const BIO: u8 = 1;
    /// A request ended.
    pub const REQUEST: u8 = 2;
    /// The bio is part of an I/O on a device above.
    pub const NESTED: u8 = 4;
    /// `device_ns` and `scheduler_ns` were measured.
    pub const TIMED: u8 = 8;
    /// `nvme_status` was read.
    pub const NVME: u8 = 16;
    /// The request is a copy of one that is counted on a device above.
    pub const COPY: u8 = 32;
    /// Its end was not seen, so it has no times and no status.
    pub const UNSEEN: u8 = 64;
}

/// Values of `blk_status_t`, which are macros and so not in BTF.
pub mod status {
    pub const OK: u8 = 0;
    pub const NOT_SUPPORTED: u8 = 1;
    pub const TIMEOUT: u8 = 2;
    pub const NO_SPACE: u8 = 3;
    pub const TRANSPORT: u8 = 4;
    pub const TARGET: u8 = 5;
    pub const RESERVATION: u8 = 6;
    pub const MEDIUM: u8 = 7;
    pub const PROTECTION: u8 = 8;
    pub const RESOURCE: u8 = 9;
    pub const IO_ERROR: u8 = 10;
    pub const AGAIN: u8 = 12;

    /// `block_rq_complete` gives a negative errno before Linux 5.16, and a status since.
    #[inline(always)]
    pub const fn from_tracepoint(error: i32) -> u8 {
        match error {
            0.. => error as u8,
            -95 => NOT_SUPPORTED,
            -110 => TIMEOUT,
            -28 => NO_SPACE,
            -67 => TRANSPORT,
            -121 => TARGET,
            -52 => RESERVATION,
            -61 => MEDIUM,
            -84 => PROTECTION,
            -12 => RESOURCE,
            -11 => AGAIN,
            _ => IO_ERROR,
        }
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "user",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Op {
    Read,
    Write,
    Flush,
    Discard,
    /// A command that goes to the driver as it is, such as an NVMe admin command.
    Passthrough,
    /// Writing zeroes, and managing zones.
    Other,
}

impl Op {
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Write, Self::Flush, Self::Discard, Self::Passthrough, Self::Other];

    pub fn from_code(code: u8) -> Self {
        Self::ALL.get(usize::from(code)).copied().unwrap_or(Self::Other)
    }
}
