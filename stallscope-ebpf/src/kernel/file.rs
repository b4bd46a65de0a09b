//! Open files, their inodes and names, and sockets.

use super::pointer::{Pointer, Untyped};
use crate::{hash::hash, settings::layout};

const TYPE_MASK: u16 = 0o170_000;

pub mod file_type {
    pub const PIPE: u16 = 0o010_000;
    pub const DIRECTORY: u16 = 0o040_000;
    pub const BLOCK_DEVICE: u16 = 0o060_000;
    pub const REGULAR: u16 = 0o100_000;
    pub const LINK: u16 = 0o120_000;
    pub const SOCKET: u16 = 0o140_000;
}

#[derive(Clone, Copy)]
pub struct File(pub Untyped);

impl File {
    #[inline(always)]
    pub fn inode(self) -> Inode {
        Inode(self.0.follow(layout!(file_inode)))
    }

    #[inline(always)]
    pub fn dentry(self) -> Dentry {
        Dentry(self.0.follow(layout!(file_dentry)))
    }

    /// For a file that is a socket.
    #[inline(always)]
    pub fn socket(self) -> Socket {
        Socket(self.0.follow(layout!(file_private)).follow(layout!(socket_sk)))
    }

    #[inline(always)]
    pub fn pipe(self) -> Option<Pipe> {
        (self.inode().file_type() == file_type::PIPE)
            .then(|| Pipe(self.0.follow(layout!(file_private))))
    }
}

#[derive(Clone, Copy)]
pub struct Pipe(pub Untyped);

impl Pipe {
    #[inline(always)]
    fn buffers(self) -> u32 {
        self.0.read::<u32>(layout!(pipe_head)).wrapping_sub(self.0.read(layout!(pipe_tail)))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.buffers() == 0
    }

    /// Before Linux 6.5, a direct read fills the pipe with empty buffers first, and keeps it locked.
    #[inline(always)]
    pub fn is_waiting_for_room(self, task: u64) -> bool {
        // A mutex begins with its owner, whose low bits are flags.
        let owner = self.0.read::<u64>(layout!(pipe_mutex)) & !7;
        owner != task && self.buffers() >= self.0.read(layout!(pipe_capacity))
    }
}

#[derive(Clone, Copy)]
pub struct Inode(pub Untyped);

impl Inode {
    /// The owner of an `address_space`.
    #[inline(always)]
    pub fn of_mapping(mapping: Untyped) -> Self {
        Self(mapping.follow(layout!(mapping_host)))
    }

    #[inline(always)]
    pub fn file_type(self) -> u16 {
        self.0.read::<u16>(layout!(inode_mode)) & TYPE_MASK
    }

    #[inline(always)]
    pub fn filesystem(self) -> Filesystem {
        Filesystem(self.0.follow(layout!(inode_sb)))
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        self.0.read(layout!(inode_size))
    }

    /// One of its names; null if it has none.
    #[inline(always)]
    pub fn dentry(self) -> Dentry {
        match self.0.follow(layout!(inode_aliases)).0 {
            0 => Dentry(Untyped(0)),
            alias => Dentry(Untyped(alias - u64::from(layout!(dentry_alias)))),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Dentry(pub Untyped);

impl Dentry {
    #[inline(always)]
    pub fn inode(self) -> Inode {
        Inode(self.0.follow(layout!(dentry_inode)))
    }

    /// The root is its own parent.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(layout!(dentry_parent)))
    }

    #[inline(always)]
    pub fn name(self) -> Untyped {
        self.0.follow(layout!(dentry_name))
    }

    #[inline(always)]
    pub fn name_hash(self) -> u64 {
        self.0.read(layout!(dentry_hash))
    }
}

#[derive(Clone, Copy)]
pub struct Filesystem(Untyped);

impl Filesystem {
    #[inline(always)]
    pub fn device_number(self) -> u32 {
        self.0.read(layout!(sb_dev))
    }

    /// A network or FUSE filesystem gets the next serial number, and one on a disk has a UUID.
    #[inline(always)]
    pub fn instance(self) -> u8 {
        let serial = self.0.follow(layout!(sb_bdi)).read::<u64>(layout!(bdi_id));
        let uuid = self.0.read::<u64>(layout!(sb_uuid));
        serial.wrapping_add(hash(uuid) >> 56) as u8
    }

    #[inline(always)]
    pub fn has_block_device(self) -> bool {
        !self.0.follow(layout!(sb_bdev)).is_null()
    }

    /// Whether its files are the kernel's memory. The numbers are those of statfs(2).
    #[inline(always)]
    pub fn is_virtual(self) -> bool {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        const HUGETLBFS: u32 = 0x9584_58f6;
        const PROC: u32 = 0x9fa0;
        const SYSFS: u32 = 0x6265_6572;
        const CGROUP: u32 = 0x0027_e0eb;
        const CGROUP2: u32 = 0x6367_7270;
        const DEBUGFS: u32 = 0x6462_6720;
        const TRACEFS: u32 = 0x7472_6163;
        const ANONYMOUS: u32 = 0x0904_1934;
        const MQUEUE: u32 = 0x1980_0202;
        const PIDFS: u32 = 0x5049_4446;
        let magic = self.0.read::<u64>(layout!(sb_magic)) as u32;
        matches!(magic, TMPFS | RAMFS | HUGETLBFS | ANONYMOUS | MQUEUE | PIDFS)
            || matches!(magic, PROC | SYSFS | CGROUP | CGROUP2 | DEBUGFS | TRACEFS)
    }
}

#[derive(Clone, Copy)]
pub struct Socket(pub Untyped);

impl Socket {
    const INET: u16 = 2;
    const INET6: u16 = 10;

    #[inline(always)]
    fn family(self) -> u16 {
        self.0.read(layout!(sock_family))
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        const TCP: u16 = 6;
        matches!(self.family(), Self::INET | Self::INET6)
            && self.0.read::<u16>(layout!(sock_protocol)) == TCP
    }

    #[inline(always)]
    pub fn received_bytes(self) -> u64 {
        self.0.read(layout!(tcp_received))
    }

    #[inline(always)]
    pub fn sent_bytes(self) -> u64 {
        self.0.read(layout!(tcp_acknowledged))
    }

    /// When the last data that the peer has acknowledged was sent.
    #[inline(always)]
    pub fn sent_at_us(self) -> u64 {
        self.0.read(layout!(tcp_sent_at))
    }

    /// When its last packet came or went.
    #[inline(always)]
    pub fn active_at_us(self) -> u64 {
        self.0.read(layout!(tcp_active_at))
    }

    /// Whether it mostly receives. Heartbeats and collectives send as much as they get.
    #[inline(always)]
    pub fn is_download(self) -> bool {
        let received = self.received_bytes();
        received >= 1024 && received / 2 >= self.sent_bytes()
    }

    /// Whether it mostly sends, and more than requests would add up to.
    #[inline(always)]
    pub fn is_upload(self) -> bool {
        let sent = self.sent_bytes();
        sent >= 1 << 16 && sent / 4 >= self.received_bytes()
    }

    /// Whether this end opened the connection. An accepted socket inherits its listener's backlog.
    #[inline(always)]
    pub fn is_client(self) -> bool {
        self.0.read::<u32>(layout!(sock_backlog)) == 0
    }

    /// Whether its peer is on this node. All IPv6 sockets have one and the same IPv4 address.
    #[inline(always)]
    pub fn is_local(self) -> bool {
        let peer: [u8; 4] = self.0.read(layout!(sock_peer));
        peer[0] == 127 || u32::from_ne_bytes(peer) == self.0.read(layout!(sock_address))
    }

    /// An IPv4 address comes mapped into IPv6.
    #[inline(always)]
    pub fn peer_address(self) -> [u64; 2] {
        if self.family() == Self::INET6 {
            return self.0.read(layout!(sock_peer_v6));
        }
        [0, u64::from(self.0.read::<u32>(layout!(sock_peer))) << 32 | 0xffff_0000]
    }

    /// The peer's port, and the own one that follows it.
    #[inline(always)]
    pub fn ports(self) -> u32 {
        self.0.read(layout!(sock_peer_port))
    }

    #[inline(always)]
    pub fn peer_port(self) -> u16 {
        self.0.read(layout!(sock_peer_port))
    }
}
