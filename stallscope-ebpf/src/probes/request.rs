//! Requests: what a disk's driver is given, and how long it takes.

use core::ops::Range;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use stallscope_common::{
    BlockRecord, DeviceId, FailoverRecord, Op, OwnerId,
    entry_flags::{self, COPY, EARLY, PARTLY_DONE, REQUEST, REQUEUED, RETRIED},
    record_flags::{self, BIO, TIMED},
    status,
};

use super::context::{argument, pointer};
use crate::{
    completion::{end_bio, note_service},
    disks,
    in_flight::{self, Entry},
    kernel::{Bio, Pointer, Request, Task, Typed, Untyped, now_ns},
    memory::{SetIfChanged, Update, passed},
    output::{send_block, send_failover},
    owner,
    settings::load,
    single_bio,
    unseen::report_if_stale,
};

/// As many batches make 1,024 bios: 4 MiB, the kernel's largest default request, in single pages.
/// Two short loops cost the verifier far less than one long one.
static BIOS_PER_BATCH: u32 = 32;

/// Hidden from the compiler, which would unroll both loops. Linux 7.3 refuses so many chains of calls.
#[inline(always)]
fn batch() -> Range<u64> {
    0..load(&BIOS_PER_BATCH).into()
}

#[btf_tracepoint(function = "block_rq_issue")]
pub fn block_rq_issue(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let now = now_ns();
    if single_bio::issue(request, now) {
        return;
    }
    let Some(entry) = in_flight::find_or_claim(request.key()) else { return };
    let noted = if entry.started_ns.get() == 0 { 0 } else { entry.flags.get() };
    if noted & REQUEUED != 0 {
        entry.queued_ns.set(now);
        entry.flags.clear_flags(REQUEUED);
        return;
    }
    let op = request.op();
    if noted & EARLY == 0 {
        report_if_stale(entry);
        entry.flags.set(REQUEST);
        entry.device.set(disks::identify(request.disk()));
    }
    entry.flags.clear_flags(EARLY);
    entry.sector.set(request.sector());
    entry.bytes.set(request.bytes());
    entry.op.set(op as u8);
    entry.status.set(status::OK);
    entry.nvme_status.set_if_changed(0);
    entry.retries.set_if_changed(0);
    let (owner, top) = match op {
        // These have no bio that passed `block_bio_queue`, and are mostly issued by their caller.
        Op::Passthrough => (owner::current(Task::current(), Bio(Untyped(0))), entry.device.get()),
        Op::Flush => origin(request.flushed_bio(), entry.device.get()),
        _ => origin(request.bio().key(), entry.device.get()),
    };
    entry.owner.set(owner);
    entry.top.set(top);
    entry.queued_ns.set(now);
    entry.started_ns.set(now);
}

/// The owner of a bio on `disk`, and the device that its I/O was submitted to.
#[inline(always)]
fn origin(bio: u64, disk: DeviceId) -> (OwnerId, DeviceId) {
    in_flight::find(bio)
        .map_or((OwnerId::UNKNOWN, disk), |entry| (entry.owner.get(), entry.top.get()))
}

#[btf_tracepoint(function = "block_rq_requeue")]
pub fn block_rq_requeue(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let key = request.key();
    single_bio::separate_request(key);
    if let Some(bio) = in_flight::find(request.bio().key()) {
        bio.flags.set_flags(RETRIED);
    }
    if let Some(entry) = in_flight::find(key)
        && entry.flags.get() & EARLY == 0
    {
        entry.flags.set_flags(REQUEUED);
        entry.retries.set(entry.retries.get().saturating_add(1));
    }
}

/// A requeued request can be merged into another, and then never completes.
#[btf_tracepoint(function = "block_rq_merge")]
pub fn block_rq_merge(context: BtfTracePointContext) {
    let key = Request::<Typed>(pointer(&context, 0)).key();
    if let Some(entry) = in_flight::find(key) {
        in_flight::release(key, entry);
    }
}

/// dm-multipath gives a copy of each request to one of its paths.
#[btf_tracepoint(function = "block_rq_remap")]
pub fn block_rq_remap(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    if let Some(entry) = in_flight::find_or_claim(request.key()) {
        report_if_stale(entry);
        entry.flags.set(REQUEST | EARLY | COPY);
        entry.device.set(disks::identify(request.disk()));
        entry.started_ns.set(now_ns());
    }
}

/// Fires for each part of a request that is done, and twice for a write in a flush sequence.
#[btf_tracepoint(function = "block_rq_complete")]
pub fn block_rq_complete(context: BtfTracePointContext) {
    let request = Request::<Typed>(pointer(&context, 0));
    let done_bytes = argument(&context, 2) as u32;
    let (error, is_last) = (argument(&context, 1) as i32, done_bytes >= request.bytes());
    let bio = request.bio();
    in_flight::prefetch(bio.key());
    let now = now_ns();
    if let Some(shared_entry) = single_bio::shared_entry(request) {
        if is_last && error == 0 && bio.status() == status::OK {
            return single_bio::complete(request, shared_entry, now);
        }
        single_bio::separate_request(request.key());
    }
    complete(request, done_bytes, error, now);
}

/// A frame of its own, since all those of a call chain share 512 bytes of stack.
#[inline(never)]
fn complete(request: Request<Typed>, done_bytes: u32, error: i32, now: u64) {
    let (op, bio, is_last) = (request.op(), request.bio(), done_bytes >= request.bytes());
    let record = BlockRecord {
        ended_ns: now,
        queue: request.hardware_queue(),
        op: op as u8,
        status: status::from_tracepoint(error),
        ..BlockRecord::default()
    };
    let mut completion = Completion { record, ..Completion::default() };
    let record = &mut completion.record;
    let status = record.status;

    match in_flight::find(request.key()) {
        Some(entry) if entry.flags.get() & EARLY == 0 => {
            describe(entry, record, is_last);
            if is_last {
                in_flight::release(request.key(), entry);
            }
        }
        never_issued => {
            if let Some(entry) = never_issued {
                in_flight::release(request.key(), entry);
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
        mark_partly_done(bio.key());
        return;
    }
    let timed = record.flags & TIMED;
    record.status = if status == status::OK { bio.status() } else { status };
    end_bio(bio.key(), record, 0);
    if !bio.next().0.is_null() {
        completion.next_bio = bio.next().key();
        completion.done_bytes = done_bytes - first_bytes;
        (completion.flags, completion.status) = (timed, status);
        if batch().all(|_| end_bio_batch(&mut completion) != 0) {
            debug!((), "a request has too many bios to follow; the rest go untimed");
        }
    }
}

#[inline(always)]
fn describe(entry: Entry, record: &mut BlockRecord, is_last: bool) {
    if record.status != status::OK {
        entry.status.set(record.status);
    }
    record.owner = entry.owner.get();
    record.device_ns = record.ended_ns.saturating_sub(entry.started_ns.get());
    record.sector = entry.sector.get();
    record.request_bytes = entry.bytes.get();
    record.request_device = entry.device.get();
    record.top = entry.top.get();
    if record.op == Op::Passthrough as u8 {
        record.opcode = entry.opcode.get();
    }
    record.retries = entry.retries.get();
    record.nvme_status = entry.nvme_status.get();
    record.status = entry.status.get();
    record.flags = TIMED;
    if is_last {
        record.flags |= record_flags::REQUEST;
    }
    if entry.flags.get() & entry_flags::NVME != 0 {
        record.flags |= record_flags::NVME;
    }
    if entry.flags.get() & COPY != 0 {
        record.flags |= record_flags::COPY;
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn mark_partly_done(bio: u64) -> u32 {
    if let Some(entry) = in_flight::find(bio) {
        entry.flags.set_flags(PARTLY_DONE);
    }
    0
}

/// Sends a request with which no bio ends.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_request_alone(bio: u64, record: *mut BlockRecord) -> u32 {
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
        send_failover(&FailoverRecord {
            ended_ns: record.ended_ns,
            path: record.request_device,
            nvme_status: record.nvme_status,
            has_nvme_status: (record.flags & record_flags::NVME != 0).into(),
            status: record.status,
        });
        return 0;
    } else if let Some(entry) = in_flight::find(bio) {
        record.scheduler_ns =
            (record.ended_ns - record.device_ns).saturating_sub(entry.queued_ns.get());
        record.device = entry.device.get();
        entry.flags.set_flags(PARTLY_DONE);
        note_service(entry, record);
    }
    send_block(record)
}

/// How far a completion has got along a request's bios. They take turns with one record, because
/// all the frames of a call chain share 512 bytes of stack.
#[repr(C)]
#[derive(Default)]
pub struct Completion {
    record: BlockRecord,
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
    batch().all(|_| end_next_bio(completion) != 0).into()
}

/// Returns 1 if another bio follows.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn end_next_bio(completion: *mut Completion) -> u32 {
    let Some(completion) = passed(completion) else { return 0 };
    let (bio, record) = (Bio(Untyped(completion.next_bio)), &mut completion.record);
    let Some(done_bytes) = completion.done_bytes.checked_sub(bio.bytes()) else {
        return if completion.done_bytes == 0 { 0 } else { mark_partly_done(completion.next_bio) };
    };
    record.flags = completion.flags;
    record.status = if completion.status == status::OK { bio.status() } else { completion.status };
    record.throttle_ns = 0;
    end_bio(completion.next_bio, record, 0);
    completion.done_bytes = done_bytes;
    completion.next_bio = bio.next().key();
    (completion.next_bio != 0).into()
}
