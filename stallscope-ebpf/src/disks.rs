//! The name of each disk, noted at its first I/O.

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap},
};
use aya_log_ebpf::debug;
use stallscope_common::{DeviceId, Disk};

use crate::{
    kernel::{Gendisk, Pointer, Untyped},
    memory::cells,
    settings::layout,
};

const RECENT_DISKS: u32 = 1024;

#[map]
static DISKS: LruHashMap<DeviceId, Disk> = LruHashMap::with_max_entries(4096, 0);

/// Spares each I/O a lookup in `DISKS`.
#[map]
static NOTED_DISKS: Array<DeviceId> = Array::with_max_entries(RECENT_DISKS, 0);

/// The id of a disk that user space can name.
#[inline(always)]
pub fn identify<P: Pointer>(disk: Gendisk<P>) -> DeviceId {
    if disk.0.is_null() {
        return DeviceId::NONE;
    }
    let sequence = disk.sequence();
    let id = DeviceId::new(sequence, 0);
    // Racing writers at worst note a disk twice.
    if let Some(noted) = cells(NOTED_DISKS.get_ptr_mut(sequence as u32 % RECENT_DISKS))
        && noted.get() != id
    {
        note_disk(disk.0.address(), id.0);
        noted.set(id);
    }
    id
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn note_disk(disk: u64, id: u32) -> u32 {
    debug!((), "first I/O on the disk with sequence number {}", id >> 8);
    let disk = Disk { name: Untyped(disk).read(layout!(disk_name)) };
    DISKS.insert(DeviceId(id), disk, 0).is_ok().into()
}
