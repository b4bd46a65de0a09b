//! The bytes that the selected processes read and wrote, on disks, mounts and peers together.

use super::figures::per_second;
use crate::model::{Op, WaitTarget};
use crate::store::{Reads, Scope, Subject, Totals};

/// None where nothing tells. Waits miss whatever read-ahead served, so on a mount the bytes are
/// those that the threads fetched, if that is more.
pub fn bytes_read(scope: &Scope, reads: &Reads) -> Option<u64> {
    let mut bytes = reads.disk_bytes + reads.sized_bytes;
    if !scope.is_narrowed() && scope.targets.values().any(|is_on_disk| !is_on_disk) {
        bytes = bytes.max(reads.fetched_bytes);
        // Some filesystems count nothing that bypasses the page cache, and preadv has no size.
        // The few reads of a disk, as of libraries, must not pass for those bytes.
        if reads.waits > reads.disk_ios && bytes - reads.disk_bytes < 512 * reads.waits {
            let has_peers =
                scope.targets.keys().any(|target| matches!(target, WaitTarget::Peer(_)));
            bytes = if has_peers { 0 } else { reads.asked_bytes.max(reads.disk_bytes) };
        }
    }
    (bytes != 0 || reads.disk_ios + reads.waits == 0).then_some(bytes)
}

pub fn read_bytes_per_s(scope: &Scope, reads: &Reads) -> Option<f64> {
    Some(per_second(bytes_read(scope, reads)?, reads.length_ns)).filter(|_| reads.length_ns != 0)
}

pub fn written_bytes_per_s(scope: &Scope, totals: &Totals) -> Option<f64> {
    let writes = scope.stats_with_waits(&totals.counts, Subject::Selected, Op::Write);
    (writes.bytes != 0 || writes.ios() == 0).then(|| per_second(writes.bytes, totals.duration_ns()))
}
