//! What happens when a bio ends: its record, and what it tells the bio above it.

use stallscope_common::{BlockRecord, entry_flags, record_flags, status};

use crate::{
    in_flight::{self, Entry},
    memory::{add_atomically, passed},
    output::send_block,
};

/// Ends the bio `key` and sends `record`, which describes the request that served it, if any.
/// `whole` is 1 if the kernel has said that all the parts split off it have ended too.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_bio(key: u64, record: *mut BlockRecord, whole: u32) -> u32 {
    let Some(record) = passed(record) else { return 0 };
    if let Some(entry) = in_flight::find(key) {
        if record.flags & record_flags::REQUEST != 0 && record.owner != entry.owner.get() {
            // The request's first bio, whose owner it counts for, ended earlier.
            send_block(record);
            record.flags &= !record_flags::REQUEST;
        }
        if record.flags & record_flags::TIMED != 0 {
            let issued_ns = record.ended_ns - record.device_ns;
            record.scheduler_ns = issued_ns.saturating_sub(entry.queued_ns.get());
        }
        if entry.flags.get() & (entry_flags::PART | entry_flags::SPLIT) == 0 {
            finish(key, entry, record);
        } else {
            end_part(key, record, whole);
        }
    }
    if record.flags & (record_flags::BIO | record_flags::REQUEST) != 0 {
        send_block(record);
    }
    0
}

/// A split bio ends with the last of its parts, in whatever order they come.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_part(mut key: u64, record: *mut BlockRecord, mut whole: u32) -> u32 {
    let (Some(record), Some(part)) = (passed(record), in_flight::find(key)) else { return 0 };
    if part.flags.get() & entry_flags::PART != 0 {
        let parent = part.parent.get();
        if part.is_served.get() != 0 && record.flags & record_flags::TIMED == 0 {
            recall_service(part, record);
        }
        in_flight::release(key, part);
        (key, whole) = (parent, 0);
    }
    let Some(entry) = in_flight::find(key) else { return 0 };
    record.device = entry.device.get();
    note_service(entry, record);
    if record.status != status::OK {
        entry.status.set(record.status);
    }
    if whole != 0 || add_atomically(entry.parts.as_ptr(), -1) == 0 {
        finish(key, entry, record);
    }
    0
}

/// Keeps the times of a request for a bio that ends later. The last request is the one that the
/// bio waited for, so it overwrites the others.
#[inline(always)]
pub fn note_service(entry: Entry, record: &BlockRecord) {
    if record.flags & record_flags::TIMED != 0 {
        entry.device_ns.set(record.device_ns);
        entry.scheduler_ns.set(record.scheduler_ns);
        entry.throttle_below_ns.set(record.throttle_ns);
        entry.is_served.set(1);
    }
}

#[inline(always)]
fn recall_service(entry: Entry, record: &mut BlockRecord) {
    record.device_ns = entry.device_ns.get();
    record.scheduler_ns = entry.scheduler_ns.get();
    record.throttle_ns = entry.throttle_below_ns.get();
    record.flags |= record_flags::TIMED;
}

#[inline(always)]
pub fn finish(key: u64, entry: Entry, record: &mut BlockRecord) {
    if entry.is_served.get() != 0 && record.flags & record_flags::TIMED == 0 {
        recall_service(entry, record);
    }
    if entry.flags.get() & entry_flags::THROTTLED != 0 {
        record.throttle_ns += entry.throttle_ns.get();
    }
    if entry.status.get() != status::OK {
        record.status = entry.status.get();
    }
    record.owner = entry.owner.get();
    record.latency_ns = record.ended_ns.saturating_sub(entry.started_ns.get());
    record.sector = entry.sector.get();
    record.bytes = entry.bytes.get();
    record.device = entry.device.get();
    record.top = entry.top.get();
    record.op = entry.op.get();
    // A bio that would have blocked is submitted anew, and counts then.
    if record.status != status::AGAIN {
        record.flags |= record_flags::BIO;
    }
    if entry.flags.get() & entry_flags::NESTED != 0 {
        record.flags |= record_flags::NESTED;
        serve_origin(entry.parent.get(), record);
    }
    in_flight::release(key, entry);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn serve_origin(key: u64, record: *mut BlockRecord) -> u32 {
    if let (Some(record), Some(top)) = (passed(record), in_flight::find(key))
        && top.owner.get() == record.owner
    {
        note_service(top, record);
    }
    0
}
