//! What happens when a bio ends: its record, and what it tells the bio above it.

use stallscope_common::{Flight, Record, flight_flags, record_flags, status};

use crate::{
    flights::{self, Entry},
    output::send,
    passed,
};

/// Ends the bio `key` and sends `record`, which describes the request that served it, if any.
/// `whole` is 1 if the kernel has said that all the parts split off it have ended too.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_bio(key: u64, record: *mut Record, whole: u32) -> u32 {
    let Some(record) = passed(record) else { return 0 };
    if let Some(flight) = flights::find(key) {
        if record.flags & record_flags::REQUEST != 0 && record.owner != flight.owner {
            // The request's first bio, whose owner it counts for, ended earlier.
            send(record);
            record.flags &= !record_flags::REQUEST;
        }
        if record.flags & record_flags::TIMED != 0 {
            let issued_ns = record.ended_ns - record.device_ns;
            record.scheduler_ns = issued_ns.saturating_sub(flight.queued_ns);
        }
        if flight.flags & (flight_flags::PART | flight_flags::SPLIT) == 0 {
            finish(key, flight, record);
        } else {
            end_part(key, record, whole);
        }
    }
    if record.flags & (record_flags::BIO | record_flags::REQUEST) != 0 {
        send(record);
    }
    0
}

/// A split bio ends with the last of its parts, in whatever order they come.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_part(mut key: u64, record: *mut Record, mut whole: u32) -> u32 {
    let (Some(record), Some(part)) = (passed(record), flights::find(key)) else { return 0 };
    if part.flags & flight_flags::PART != 0 {
        let parent = part.parent;
        if part.flags & flight_flags::SERVED != 0 && record.flags & record_flags::TIMED == 0 {
            recall_service(part, record);
        }
        flights::release(key, part);
        (key, whole) = (parent, 0);
    }
    let Some(flight) = flights::find(key) else { return 0 };
    record.device = flight.device;
    note_service(flight, record);
    if record.status != status::OK {
        flight.status = record.status;
    }
    if whole != 0 || flights::add(&mut flight.parts, -1) == 0 {
        finish(key, flight, record);
    }
    0
}

/// Keeps the times of a request for a bio that ends later. The last request is the one that the
/// bio waited for, so it overwrites the others.
#[inline(always)]
pub fn note_service(flight: &mut Flight, record: &Record) {
    if record.flags & record_flags::TIMED != 0 {
        flight.device_ns = record.device_ns;
        flight.scheduler_ns = record.scheduler_ns;
        flight.throttle_below_ns = record.throttle_ns;
        flight.flags |= flight_flags::SERVED;
    }
}

#[inline(always)]
fn recall_service(flight: &Flight, record: &mut Record) {
    record.device_ns = flight.device_ns;
    record.scheduler_ns = flight.scheduler_ns;
    record.throttle_ns = flight.throttle_below_ns;
    record.flags |= record_flags::TIMED;
}

#[inline(always)]
pub fn finish(key: u64, flight: Entry, record: &mut Record) {
    if flight.flags & flight_flags::SERVED != 0 && record.flags & record_flags::TIMED == 0 {
        recall_service(flight, record);
    }
    if flight.flags & flight_flags::THROTTLED != 0 {
        record.throttle_ns += flight.throttle_ns;
    }
    if flight.status != status::OK {
        record.status = flight.status;
    }
    record.owner = flight.owner;
    record.latency_ns = record.ended_ns.saturating_sub(flight.started_ns);
    record.sector = flight.sector;
    record.bytes = flight.bytes;
    record.device = flight.device;
    record.top = flight.top;
    record.op = flight.op;
    // A bio that would have blocked is submitted anew, and counts then.
    if record.status != status::AGAIN {
        record.flags |= record_flags::BIO;
    }
    if flight.flags & flight_flags::NESTED != 0 {
        record.flags |= record_flags::NESTED;
        serve_origin(flight.parent, record);
    }
    flights::release(key, flight);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn serve_origin(key: u64, record: *mut Record) -> u32 {
    if let (Some(record), Some(top)) = (passed(record), flights::find(key))
        && top.owner == record.owner
    {
        note_service(top, record);
    }
    0
}
