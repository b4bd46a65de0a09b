//! Who submitted an I/O, and to which device.

/// A process in one of its lives, a kind of kernel work in one cgroup, or nobody known.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "user", derive(serde::Serialize, serde::Deserialize))]
pub struct OwnerId(pub u64);

const PID_BITS: u32 = 22;
const KERNEL_BIT: u64 = 1 << 63;
const CGROUP_BITS: u32 = 56;

impl OwnerId {
    /// The submission was not seen.
    pub const UNKNOWN: Self = Self(0);

    /// The start time, to the microsecond, tells two lives of one PID apart.
    #[inline(always)]
    pub const fn process(pid: u32, started_boot_ns: u64) -> Self {
        Self(((started_boot_ns >> 10) << PID_BITS | pid as u64) & !KERNEL_BIT)
    }

    #[inline(always)]
    pub const fn kernel(work: KernelWork, cgroup_id: u64) -> Self {
        Self(KERNEL_BIT | (work as u64) << CGROUP_BITS | cgroup_id & ((1 << CGROUP_BITS) - 1))
    }

    pub const fn pid(self) -> Option<u32> {
        if self.0 == 0 || self.0 & KERNEL_BIT != 0 {
            return None;
        }
        Some((self.0 & ((1 << PID_BITS) - 1)) as u32)
    }

    /// Whether it is a process that started in the `length_ns` from `boot_ns` on.
    pub const fn started_within(self, boot_ns: u64, length_ns: u64) -> bool {
        let later = self.0.wrapping_sub(Self::process(0, boot_ns).0) & !KERNEL_BIT;
        later >> PID_BITS <= (length_ns >> 10) + 1
    }

    /// The kind of work and its cgroup's id, if the kernel submitted the I/O.
    #[inline(always)]
    pub const fn kernel_work(self) -> Option<(KernelWork, u64)> {
        if self.0 & KERNEL_BIT == 0 {
            return None;
        }
        let work = match (self.0 & !KERNEL_BIT) >> CGROUP_BITS {
            1 => KernelWork::Writeback,
            2 => KernelWork::Journal,
            3 => KernelWork::Reclaim,
            4 => KernelWork::LoopBacking,
            5 => KernelWork::StackedDriver,
            6 => KernelWork::NvmeTarget,
            7 => KernelWork::Throttled,
            _ => KernelWork::Other,
        };
        Some((work, self.0 & ((1 << CGROUP_BITS) - 1)))
    }
}

/// Why a kernel thread submitted an I/O. The process behind it, if any, is no longer known.
/// Recordings hold these numbers inside each `OwnerId`, so they never change.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "user",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum KernelWork {
    Other = 0,
    Writeback = 1,
    Journal = 2,
    Reclaim = 3,
    LoopBacking = 4,
    StackedDriver = 5,
    NvmeTarget = 6,
    Throttled = 7,
}

/// A disk, one of its partitions, or an NVMe controller.
///
/// Disks go by the kernel's sequence number, which is never used again. Device numbers are
/// reused, and the hidden paths of an NVMe namespace have none.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "user", derive(serde::Serialize, serde::Deserialize))]
pub struct DeviceId(pub u32);

const CONTROLLER_BIT: u32 = 1 << 31;

impl DeviceId {
    /// A queue that has no disk.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn new(diskseq: u64, partition: u8) -> Self {
        Self(((diskseq as u32) << 8 | partition as u32) & !CONTROLLER_BIT)
    }

    /// The admin queue of `/dev/nvme{instance}`.
    #[inline(always)]
    pub const fn controller(instance: u32) -> Self {
        Self(CONTROLLER_BIT | instance << 8)
    }

    pub const fn controller_instance(self) -> Option<u32> {
        if self.0 & CONTROLLER_BIT == 0 { None } else { Some((self.0 & !CONTROLLER_BIT) >> 8) }
    }

    #[inline(always)]
    pub const fn disk(self) -> Self {
        Self(self.0 & !0xff)
    }

    pub const fn partition(self) -> u8 {
        self.0 as u8
    }
}

/// What the kernel side notes of a disk, so that it has a name after it is gone.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Disk {
    pub name: [u8; 32],
}

/// One life of a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub id: OwnerId,
    /// The process that forked it, even once that has exited.
    pub parent: OwnerId,
    pub started_boot_ns: u64,
    pub comm: [u8; 16],
    /// Its PID in its own PID namespace; 0 in the host's.
    pub namespace_pid: u32,
    pub flags: u32,
    /// In a trace for a user: how often it has ceased to be that user's, or become so. It starts
    /// as theirs. A count shows a change even to a reader that has missed the event.
    pub credential_changes: u64,
}

impl Process {
    /// Whether it is not that user's.
    #[inline(always)]
    pub const fn is_foreign(&self) -> bool {
        self.credential_changes & 1 != 0
    }
}

pub mod process_flags {
    pub const EXITED: u32 = 1;
    /// It is, or has been, in a selected cgroup.
    pub const IN_CGROUP: u32 = 2;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_lives_of_a_pid_differ() {
        let (first, second) = (OwnerId::process(7, 1_000_000), OwnerId::process(7, 1_050_000));
        assert_ne!(first, second);
        assert_eq!((first.pid(), second.pid()), (Some(7), Some(7)));
    }

    #[test]
    fn a_start_is_known_by_its_clock_tick_even_where_the_id_wraps() {
        const TICK_NS: u64 = 10_000_000;
        for tick_start_ns in [TICK_NS, (1 << 51) - TICK_NS / 2] {
            let id = OwnerId::process(7, tick_start_ns + TICK_NS - 1);
            let ticks = [tick_start_ns - TICK_NS, tick_start_ns, tick_start_ns + 2 * TICK_NS];
            assert_eq!(ticks.map(|ns| id.started_within(ns, TICK_NS)), [false, true, false]);
        }
    }

    #[test]
    fn no_start_time_makes_a_process_look_like_the_kernel() {
        let id = OwnerId::process((1 << PID_BITS) - 1, u64::MAX);
        assert_eq!((id.pid(), id.kernel_work()), (Some(4_194_303), None));
    }

    #[test]
    fn kernel_work_keeps_its_kind_and_cgroup() {
        use KernelWork::*;
        for work in
            [Other, Writeback, Journal, Reclaim, LoopBacking, StackedDriver, NvmeTarget, Throttled]
        {
            let id = OwnerId::kernel(work, 4242);
            assert_eq!((id.pid(), id.kernel_work()), (None, Some((work, 4242))));
        }
    }
}
