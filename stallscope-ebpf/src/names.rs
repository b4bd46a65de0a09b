//! Tells user space the name of each file and peer that a thread waits on, once, and of the cgroup
//! that a process moves to.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::generated::bpf_probe_read_kernel_str,
    macros::map,
    maps::{Array, RingBuf},
};
use stallscope_common::{Name, NameKind, OwnerId};

use crate::{
    hash::mix,
    kernel::{Dentry, Socket, Untyped, file_type},
    memory::{cells, passed},
};

const DEEPEST_PATH: usize = 32;

#[map]
static NAMES: RingBuf = RingBuf::with_byte_size(2 << 20, 0);

#[map]
static SENT_NAMES: Array<u64> = Array::with_max_entries(Name::REMEMBERED, 0);

/// With the ring full, it is tried again at the next wait.
#[inline(always)]
fn send_once(key: u64, fill: impl FnOnce(&mut Name)) -> u64 {
    // Racing writers at worst send a name twice.
    let sent = cells(SENT_NAMES.get_ptr_mut(Name::slot(key)));
    if let Some(sent) = sent.filter(|sent| sent.get() != key)
        && let Some(mut entry) = NAMES.reserve::<Name>(0)
    {
        // SAFETY: any bytes are a valid `Name`, and the reader uses only those that are filled.
        let name = unsafe { &mut *entry.as_mut_ptr() };
        name.key = key;
        fill(name);
        entry.submit(BPF_RB_NO_WAKEUP.into());
        sent.set(key);
    }
    key
}

/// The address alone would outlast a rename, and be used again for another file.
#[inline(always)]
fn file_key(file: Dentry) -> u64 {
    mix(mix(mix(0, file.0.0), file.name_hash()), file.parent().0.0)
}

/// Whether `key` is that of the file's name, and user space still knows it.
#[inline(always)]
pub fn is_named(file: Dentry, key: u64) -> bool {
    file_key(file) == key && SENT_NAMES.get(Name::slot(key)) == Some(&key)
}

/// Returns the key of its name.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn name_file(dentry: u64) -> u64 {
    if dentry == 0 {
        return 0;
    }
    let file = Dentry(Untyped(dentry));
    send_once(file_key(file), |name| {
        let is_directory = file.inode().file_type() == file_type::DIRECTORY;
        name.kind = if is_directory { NameKind::Directory } else { NameKind::File } as u8;
        name.filesystem = file.inode().filesystem().device_number();
        name.file_bytes = file.inode().size();
        (name.length, name.is_whole) = (0, 0);
        let mut next = dentry;
        for _ in 0..DEEPEST_PATH {
            next = add_component(name, next);
            if next == 0 {
                break;
            }
        }
    })
}

/// Returns the parent, or 0 at the root or with the name full.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn add_component(name: *mut Name, dentry: u64) -> u64 {
    let Some(name) = passed(name) else { return 0 };
    let (entry, length) = (Dentry(Untyped(dentry)), usize::from(name.length));
    let parent = entry.parent().0.0;
    if parent == dentry {
        name.is_whole = 1;
        return 0;
    }
    if length >= Name::LONGEST_PATH {
        return 0;
    }
    // Older verifiers lose the bound on the way to the call, unless it is a mask.
    let length = core::hint::black_box(length) % Name::LONGEST_PATH;
    // SAFETY: the text has room for a component at any length, and the helper checks the source.
    let added = unsafe {
        let end = name.text.as_mut_ptr().add(length).cast();
        bpf_probe_read_kernel_str(end, Name::LONGEST_COMPONENT as u32, entry.name().0 as *const _)
    };
    if added <= 0 {
        return 0;
    }
    name.length += added as u16;
    parent
}

/// Returns the key of its peer's name.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn name_peer(socket: u64) -> u64 {
    let socket = Socket(Untyped(socket));
    let (address, port) = (socket.peer_address(), socket.peer_port());
    send_once(mix(mix(mix(1, address[0]), address[1]), port.into()), |name| {
        (name.kind, name.filesystem, name.length, name.is_whole) = (NameKind::Peer as u8, 0, 18, 1);
        // SAFETY: the text is longer than this, and aligned to 8.
        unsafe {
            name.text.as_mut_ptr().cast::<[u64; 3]>().write([address[0], address[1], port.into()])
        };
    })
}

/// The cgroup of a short job is gone before user space could look.
#[inline(always)]
pub fn name_cgroup(process: OwnerId, hierarchy: u32, path: u64) {
    let Some(mut entry) = NAMES.reserve::<Name>(0) else { return };
    // SAFETY: as in `send_once`, and the helper checks the source.
    unsafe {
        let name = &mut *entry.as_mut_ptr();
        (name.key, name.kind, name.filesystem) = (process.0, NameKind::Cgroup as u8, hierarchy);
        let (text, room) = (name.text.as_mut_ptr().cast(), name.text.len() as u32);
        name.length = bpf_probe_read_kernel_str(text, room, path as *const _).max(0) as u16;
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
}
