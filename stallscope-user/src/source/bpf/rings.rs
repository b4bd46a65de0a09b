//! Reads the kernel's ring buffers.

use aya::{
    Pod,
    maps::{MapData, RingBuf},
};

use super::sizes::MAX_RING_BYTES;

/// Returns the bytes that it read.
pub fn drain(ring: &mut RingBuf<MapData>, mut handle: impl FnMut(&[u8])) -> usize {
    let mut bytes = 0;
    // No more than a full ring, or writers that keep pace would hold the reader here for ever.
    while bytes < MAX_RING_BYTES as usize
        && let Some(entry) = ring.next()
    {
        bytes += entry.len();
        handle(&entry);
    }
    bytes
}

pub fn as_pod<T: Pod>(entry: &[u8]) -> &T {
    assert_eq!(entry.len(), size_of::<T>(), "the eBPF object is stale");
    // SAFETY: the length was checked, entries are aligned to 8, and any bits are a valid `Pod`.
    unsafe { &*entry.as_ptr().cast() }
}
