//! An array map in this process's memory, which spares a system call for each entry.

use std::{io, os::fd::AsFd, ptr, sync::atomic::AtomicU64};

use aya::{
    Pod,
    maps::{Array, IterableMap, MapData},
};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapped<T: Pod> {
    slots: *mut T,
    length: usize,
    /// Programs that are loaded later need its descriptor.
    _map: Array<MapData, T>,
}

impl<T: Pod> Mapped<T> {
    pub fn new(map: Array<MapData, T>) -> io::Result<Self> {
        let (length, descriptor) = (map.len() as usize, map.map().fd().as_fd());
        let (bytes, access) = (length * size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let slots =
            unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, descriptor, 0) }?;
        Ok(Self { slots: slots.cast(), length, _map: map })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// Valid while `self` is. The kernel writes meanwhile, so use it for volatile or atomic access.
    pub fn slot(&self, index: usize) -> *mut T {
        assert!(index < self.length);
        self.slots.wrapping_add(index)
    }
}

impl Mapped<u64> {
    pub fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: it is aligned, and the kernel side changes such words atomically too.
        unsafe { AtomicU64::from_ptr(self.slot(index)) }
    }
}

impl<T: Pod> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference into it exists.
        _ = unsafe { munmap(self.slots.cast(), self.length * size_of::<T>()) };
    }
}
