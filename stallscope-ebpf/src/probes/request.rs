//! Requests: what a disk's driver is given, and how long it takes.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use stallscope_common::{
    DeviceId, Flight, Op, OwnerId, Record, RecordKind,
    flight_flags::{self, COPY, EARLY, LINGERS, REQUEST, REQUEUED, RETRIED},
    record_flags::{self, BIO, TIMED},
    status,
};

use super::{argument, pointer};
use crate::{
    carrying, disks,
    ending::{end_bio, note_service},
    flights,
    kernel::{Bio, Pointer, Request, Task, Typed, Untyped, now_ns},
    output::send,
    owner, passed,
    unseen::settle_if_stale,
};

/// As many batches make 1,024 bios: 4 MiB, the kernel's largest default request, in single pages.
/// Two short loops cost the verifier far less than one long one.
const BIOS_PER_BATCH: u32 = 32;

#[btf_tracepoint(function = "block_rq_issue")]
pub fn block_rq_issue(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let now = now_ns();
    if carrying::issue(request, now) {
        return;
    }
    let Some(flight) = flights::find_or_claim(request.key()) else { return };
    let noted = if flight.started_ns == 0 { 0 } else { flight.flags };
    if noted & REQUEUED != 0 {
        flight.queued_ns = now;
        flight.flags &= !REQUEUED;
        return;
    }
    let op = request.op();
    if noted & EARLY == 0 {
        settle_if_stale(flight);
        flight.flags = REQUEST;
        flight.device = disks::identify(request.disk());
    }
    flight.flags &= !EARLY;
    flight.sector = request.sector();
    flight.bytes = request.bytes();
    flight.op = op as u8;
    flight.status = status::OK;
    flight.nvme_status = 0;
    flight.retries = 0;
    (flight.owner, flight.top) = match op {
        // These have no bio that passed `block_bio_queue`, and are mostly issued by their caller.
        Op::Passthrough => (owner::current(Task::current(), Bio(Untyped(0))), flight.device),
        Op::Flush => origin(request.flushed_bio(), flight.device),
        _ => origin(request.bio().key(), flight.device),
    };
    (flight.queued_ns, flight.started_ns) = (now, now);
}

/// The owner of a bio on `disk`, and the device that its I/O was submitted to.
#[inline(always)]
fn origin(bio: u64, disk: DeviceId) -> (OwnerId, DeviceId) {
    flights::find(bio).map_or((OwnerId::UNKNOWN, disk), |flight| (flight.owner, flight.top))
}

#[btf_tracepoint(function = "block_rq_requeue")]
pub fn block_rq_requeue(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let key = request.key();
    carrying::set_down(key);
    if let Some(bio) = flights::find(request.bio().key()) {
        bio.flags |= RETRIED;
    }
    if let Some(flight) = flights::find(key)
        && flight.flags & EARLY == 0
    {
        flight.flags |= REQUEUED;
        flight.retries = flight.retries.saturating_add(1);
    }
}

/// A requeued request can be merged into another, and then never completes.
#[btf_tracepoint(function = "block_rq_merge")]
pub fn block_rq_merge(context: BtfTracePointContext) {
    let key = Request::<Typed>(pointer(&context, 0)).key();
    if let Some(flight) = flights::find(key) {
        flights::release(key, flight);
    }
}

/// dm-multipath gives a copy of each request to one of its paths.
#[btf_tracepoint(function = "block_rq_remap")]
pub fn block_rq_remap(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    if let Some(flight) = flights::find_or_claim(request.key()) {
        settle_if_stale(flight);
        flight.flags = REQUEST | EARLY | COPY;
        flight.device = disks::identify(request.disk());
        flight.started_ns = now_ns();
    }
}

/// Fires for each part of a request that is done, and twice for a write in a flush sequence.
#[btf_tracepoint(function = "block_rq_complete")]
pub fn block_rq_complete(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let done_bytes = argument(&context, 2) as u32;
    let (error, is_last) = (argument(&context, 1) as i32, done_bytes >= request.bytes());
    let bio = request.bio();
    flights::prefetch(bio.key());
    let now = now_ns();
    if let Some(carrier) = carrying::carrier(request) {
        if is_last && error == 0 && bio.status() == status::OK {
            return carrying::complete(request, carrier, now);
        }
        carrying::set_down(request.key());
    }
    complete(request, done_bytes, error, now);
}

/// A frame of its own, since all those of a call chain share 512 bytes of stack.
#[inline(never)]
fn complete(request: Request<Typed>, done_bytes: u32, error: i32, now: u64) {
    let (op, bio, is_last) = (request.op(), request.bio(), done_bytes >= request.bytes());
    let record = Record {
        ended_ns: now,
        queue: request.hardware_queue(),
        op: op as u8,
        status: status::from_tracepoint(error),
        ..Record::default()
    };
    let mut completion = Completion { record, ..Completion::default() };
    let record = &mut completion.record;
    let status = record.status;

    match flights::find(request.key()) {
        Some(flight) if flight.flags & EARLY == 0 => {
            describe(flight, record, is_last);
            if is_last {
                flights::release(request.key(), flight);
            }
        }
        never_issued => {
            if let Some(flight) = never_issued {
                flights::release(request.key(), flight);
            }
            // Issued before the attach, or failed unissued. Without bytes it is the end of a
            // flush sequence, whose requests have been counted.
            if is_last && done_bytes != 0 {
                record.flags = record_flags::REQUEST;
                record.request_device = disks::identify(request.disk());
                (record.owner, record.top) = origin(bio.key(), record.request_device);
                record.request_bytes = done_bytes;
            }
        }
    }

    if op == Op::Passthrough || bio.0.is_null() || request.in_flush_sequence() {
        end_request_alone(bio.key(), record);
        return;
    }
    let first_bytes = bio.bytes();
    if first_bytes > done_bytes {
        linger(bio.key());
        return;
    }
    let timed = record.flags & TIMED;
    record.status = if status == status::OK { bio.status() } else { status };
    end_bio(bio.key(), record, 0);
    if !bio.next().0.is_null() {
        completion.next_bio = bio.next().key();
        completion.done_bytes = done_bytes - first_bytes;
        (completion.flags, completion.status) = (timed, status);
        if (0..BIOS_PER_BATCH).all(|_| end_bio_batch(&mut completion) != 0) {
            debug!((), "a request has too many bios to follow; the rest go untimed");
        }
    }
}

#[inline(always)]
fn describe(flight: &mut Flight, record: &mut Record, is_last: bool) {
    if record.status != status::OK {
        flight.status = record.status;
    }
    record.owner = flight.owner;
    record.device_ns = record.ended_ns.saturating_sub(flight.started_ns);
    record.sector = flight.sector;
    record.request_bytes = flight.bytes;
    record.request_device = flight.device;
    record.top = flight.top;
    record.detail = flight.detail;
    record.retries = flight.retries;
    record.nvme_status = flight.nvme_status;
    record.status = flight.status;
    record.flags = TIMED;
    if is_last {
        record.flags |= record_flags::REQUEST;
    }
    if flight.flags & flight_flags::NVME != 0 {
        record.flags |= record_flags::NVME;
    }
    if flight.flags & COPY != 0 {
        record.flags |= record_flags::COPY;
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn linger(bio: u64) -> u32 {
    if let Some(flight) = flights::find(bio) {
        flight.flags |= LINGERS;
    }
    0
}

/// Sends a request with which no bio ends.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_request_alone(bio: u64, record: *mut Record) -> u32 {
    let Some(record) = passed(record).filter(|record| record.flags & record_flags::REQUEST != 0)
    else {
        return 0;
    };
    if record.op == Op::Passthrough as u8 {
        // It is its own I/O.
        if record.flags & TIMED != 0 {
            record.flags |= BIO;
        }
        record.latency_ns = record.device_ns;
        record.bytes = record.request_bytes;
        record.device = record.request_device;
    } else if bio == 0 && record.op != Op::Flush as u8 {
        // `nvme_failover_req` takes the bios away and reports a success of no bytes.
        record.flags &= !record_flags::REQUEST;
        record.kind = RecordKind::Failover as u8;
    } else if let Some(flight) = flights::find(bio) {
        record.scheduler_ns = (record.ended_ns - record.device_ns).saturating_sub(flight.queued_ns);
        record.device = flight.device;
        flight.flags |= LINGERS;
        note_service(flight, record);
    }
    send(record)
}

/// How far a completion has got along a request's bios. They take turns with one record, because
/// all the frames of a call chain share 512 bytes of stack.
#[repr(C)]
#[derive(Default)]
pub struct Completion {
    record: Record,
    next_bio: u64,
    done_bytes: u32,
    /// What the record starts with for each bio.
    flags: u8,
    status: u8,
    padding: u16,
}

/// Returns 1 if another bio follows.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_bio_batch(completion: *mut Completion) -> u32 {
    (0..BIOS_PER_BATCH).all(|_| end_next_bio(completion) != 0).into()
}

/// Returns 1 if another bio follows.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_next_bio(completion: *mut Completion) -> u32 {
    let Some(completion) = passed(completion) else { return 0 };
    let (bio, record) = (Bio(Untyped(completion.next_bio)), &mut completion.record);
    let Some(done_bytes) = completion.done_bytes.checked_sub(bio.bytes()) else {
        return if completion.done_bytes == 0 { 0 } else { linger(completion.next_bio) };
    };
    record.flags = completion.flags;
    record.status = if completion.status == status::OK { bio.status() } else { completion.status };
    record.throttle_ns = 0;
    end_bio(completion.next_bio, record, 0);
    completion.done_bytes = done_bytes;
    completion.next_bio = bio.next().key();
    (completion.next_bio != 0).into()
}
