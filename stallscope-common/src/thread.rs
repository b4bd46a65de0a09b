//! Where a watched thread's time goes.

use crate::{cells::with_cells, identity::OwnerId};

/// What a thread is doing. Every state but `Idle` has its time summed.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// Ready to run, and waiting for a CPU or for its cgroup's quota.
    Queued,
    /// Blocked on a block device, or on a filesystem that has one.
    Device,
    /// Blocked on any other filesystem.
    Filesystem,
    /// Blocked on a TCP connection that it downloads from or uploads to.
    Socket,
    /// In an uninterruptible sleep that no file explains.
    Unknown,
    /// In a sleep of a set length.
    Paused,
    /// Waiting for a thread of its own process that brought no new data.
    Helped,
    /// Waiting for data, for work, or for nothing.
    Idle,
}

impl State {
    pub const SUMMED: usize = Self::Idle as usize;

    #[inline(always)]
    pub const fn is_io(code: u8) -> bool {
        code >= Self::Device as u8 && code <= Self::Socket as u8
    }

    #[inline(always)]
    pub const fn is_storage(code: u8) -> bool {
        code == Self::Device as u8 || code == Self::Filesystem as u8
    }
}

/// What a wait was for.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "user",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Access {
    /// A system call that reads or receives.
    Read,
    Write,
    /// Looking up, opening, listing, closing.
    Metadata,
    /// A page fault on a mapped file.
    Fault,
    /// The completion of a read by libaio or io_uring.
    AsyncRead,
}

impl Access {
    pub const ALL: [Self; 5] =
        [Self::Read, Self::Write, Self::Metadata, Self::Fault, Self::AsyncRead];

    pub fn from_code(code: u8) -> Self {
        Self::ALL.get(usize::from(code)).copied().unwrap_or(Self::Read)
    }
}

with_cells! {
    /// What a sleeping thread waits on.
    pub struct Wait, WaitCells {
        /// The key of the file's or the peer's `Name`; 0 if it is not known.
        pub name: u64,
        /// The device number of the filesystem; 0 for a raw device, a socket, or an unknown one.
        pub filesystem: u32,
        /// The size of the call, where it has one.
        pub bytes: u32,
        /// A `State`.
        pub state: u8,
        /// An `Access`.
        pub access: u8,
        pub flags: u8,
        /// Tells the filesystem from an earlier one that had its device number.
        pub instance: u8,
        /// What the thread has asked into the page cache since its last wait on storage.
        pub filled_bytes: u32,
    }
}

pub mod wait_flags {
    /// It waits for events, and only what follows the sleep tells of which kind.
    pub const UNDECIDED: u8 = 1;
    /// It began before the thread was watched, so its length is not known.
    pub const EARLIER: u8 = 2;
    /// It is for a TCP peer, whose key is in `name`.
    pub const FOR_PEER: u8 = 4;
    /// Its `filled_bytes` do not all follow on from those before.
    pub const SCATTERED: u8 = 8;
    /// It is no sleep, but `bytes` that went over a connection. Its length is 0, or the time from
    /// a request to the start of the answer.
    pub const TRANSFER: u8 = 16;
}

with_cells! {
    /// A slot of the table of threads. The scheduler's lock leaves it one writer at a time, apart
    /// from the fields that its waker sets.
    pub struct Thread, ThreadCells {
        /// The thread's id, with `Thread::EXITED` at its end. User space then frees the slot with 0.
        pub key: u64,
        /// Odd while the sums and the state change.
        pub version: u64,
        pub owner: OwnerId,
        /// When it entered `wait.state`; 0 until the slot is filled.
        pub since_ns: u64,
        pub wait: Wait,
        /// Set by the waker.
        pub woken_ns: u64,

        pub spent_ns: [u64; State::SUMMED],

        /// The part of its time blocked on storage that was for writes.
        pub writing_ns: u64,
        /// By read calls of any kind.
        pub asked_bytes: u64,
        /// From storage, as the kernel's own accounting has it.
        pub fetched_bytes: u64,
        /// Into the page cache, which also covers filesystems without that accounting.
        pub filled_bytes: u64,
        pub sleeps: u64,
        pub preemptions: u64,
        /// The times that it woke a thread with new data.
        pub deliveries: u64,

        // The rest is state that only the probes use. What each sleep on storage needs comes first,
        // to take few cache lines.
        pub seen_asked_bytes: u64,
        pub seen_fetched_bytes: u64,
        /// When it last read anything.
        pub read_ns: u64,
        /// The length of its last sleep, if that was undecided.
        pub undecided_ns: u64,
        /// Its last wait on a file, for the next one on that file, and for the calls that no longer
        /// have theirs when they sleep.
        pub last_wait: Wait,
        pub last_from: u64,
        /// The last open file on storage that it slept on.
        pub last_file: u64,
        /// `filled_bytes` at its last wait on storage.
        pub sent_filled_bytes: u64,
        /// Its time on storage since its last `WakeupRecord`, and one of those waits.
        pub unsent_storage_ns: u64,
        pub drawn_filesystem: u32,
        pub drawn_instance: u8,
        pub drawn_state: u8,
        pub drawn_access: u8,
        /// `wait_flags::SCATTERED` if it has skipped pages since its last wait on storage.
        pub fill_flags: u8,
        /// Stands for the system call and the first argument of its last idle sleep.
        pub idle_call: u32,
        /// 1 while the probes pass over its context switches. Its state is then `Idle`.
        pub is_skipped: u8,
        /// Its context switches since `streak_since_ns`, none of which was for I/O.
        pub streak: u8,
        /// Set by the waker: 1 if it was `State::Helped`.
        pub was_helped: u8,
        /// 1 if the kernel is about to hold it back for dirtying pages too fast.
        pub is_dirtying: u8,
        /// What followed its undecided sleep.
        pub outcome: Wait,
        /// Stands for the open file of `last_wait`, and for when its name was last checked.
        pub last_checked: u64,

        pub streak_since_ns: u64,
        /// The scheduler's own sums of its running and queued time, when the skipping began.
        pub skipped_from_ns: [u64; 2],
        /// The time of the latest data that has reached it, through any chain of wake-ups.
        pub data_ns: u64,
        /// Its sleeps since its last `WakeupRecord`, but for those on storage.
        pub unsent_sleep_ns: u64,
        /// Where its libaio ring's completions ended at its last sleep there.
        pub aio_tail: u64,
        pub aio_slept_ns: u64,
        /// The inode that it last faulted on or read ahead in, and from which instruction.
        pub paged_inode: u64,
        pub paged_from: u64,
        /// The last page that it added to the page cache.
        pub paged_folio: u64,
        /// Stands for the page that follows that one.
        pub paged_next: u64,
        /// The inode in which it last dirtied a page.
        pub dirtied_inode: u64,
        /// 1 once it has read from a connection that mostly receives.
        pub downloads: u8,
        /// 1 if no thread ended the sleep of its last `WakeupRecord`.
        pub has_timed_out: u8,
        /// 1 if the next TCP read tells what that sleep was for.
        pub awaits_peer: u8,
        pub padding: [u8; 5],
        pub more_padding: [u8; 24],
    }
}

const _: () = assert!(size_of::<Thread>() == 448);

impl Thread {
    pub const EXITED: u64 = 1 << 32;
}

/// The path of a file within its filesystem, the address of a peer, or the path of a cgroup.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Name {
    pub key: u64,
    pub file_bytes: u64,
    pub filesystem: u32,
    /// Of `text`.
    pub length: u16,
    /// A `NameKind`.
    pub kind: u8,
    /// 1 if the path reaches the filesystem's root.
    pub is_whole: u8,
    /// A path's components from the last to the first, each ended by a zero. For a peer, an
    /// IPv6 address and a port, in the network's byte order.
    pub text: [u8; Name::LONGEST_PATH + Name::LONGEST_COMPONENT],
}

impl Name {
    pub const LONGEST_PATH: usize = 512;
    pub const LONGEST_COMPONENT: usize = 256;
    /// Both sides remember this many, by `slot`, so each is sent once while it is in use.
    pub const REMEMBERED: u32 = 1 << 14;

    #[inline(always)]
    pub const fn slot(key: u64) -> u32 {
        (key >> 40) as u32 % Self::REMEMBERED
    }
}

#[repr(u8)]
pub enum NameKind {
    File,
    Directory,
    Peer,
    /// The process `key` has moved there, in the hierarchy `filesystem`. `text` is the plain path.
    Cgroup,
}

/// The system calls in which a sleep means something. The loader maps their numbers to these.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Other,
    /// A descriptor, a buffer and a size.
    Read,
    /// Any other read that starts with its descriptor.
    ReadSome,
    /// Starts with its descriptor. On a pipe it wakes the reader.
    Write,
    /// Starts with a descriptor, or with `AT_FDCWD` and a path.
    Inspect,
    /// Has only a path, and can sleep after walking it.
    InspectPath,
    Close,
    /// An array of descriptors and its length.
    Poll,
    /// Starts with the highest descriptor.
    Select,
    /// epoll and io_uring.
    Events,
    Aio,
    Sleep,
    /// futex.
    Wake,
    /// Starts with a socket.
    Send,
    /// sendfile: to its first descriptor, from its second.
    SendFile,
    /// splice and copy_file_range: from the first argument to the third.
    Copy,
    /// Writes back, and has no descriptor.
    Sync,
    /// ioctl, by which GPUDirect Storage reads and writes.
    Control,
}

impl Call {
    pub const NUMBERS: usize = 512;
}

/// `PID_MAX_LIMIT`, in words of the bitmap of watched processes.
pub const WATCHED_WORDS: u32 = (1 << 22) / 64;
