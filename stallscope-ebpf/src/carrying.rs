//! The short way for the plainest I/O: one bio that is one request, and succeeds.
//!
//! Most of a probe's time goes to fetching table entries that another CPU wrote. So such a request
//! has no entry of its own until something happens to it; its bio's stands for both.

use stallscope_common::{
    Brief, Op, Record,
    flight_flags::{CARRIES, NESTED, NVME, REQUEST, THROTTLED},
    record_flags, status,
};

use crate::{
    disks,
    ending::finish,
    flights::{self, Entry},
    kernel::{Pointer, Request, Typed, Untyped},
    lanes::send_brief,
    output::send,
    probes::nvme,
    unseen::settle_if_stale,
};

/// Notes the issue in the bio's entry, if that can stand for the request.
#[inline(always)]
pub fn issue(request: Request<Typed>, now: u64) -> bool {
    if !matches!(request.op(), Op::Read | Op::Write)
        || !request.has_one_bio()
        || request.in_flush_sequence()
    {
        return false;
    }
    let Some(bio) = flights::find(request.bio().key()) else { return false };
    let (disk, waited_ns) = (disks::identify(request.disk()), now.wrapping_sub(bio.queued_ns));
    // A failover takes the bio away, and only the NVMe probes come before that.
    let may_fail_over_unseen = disk != bio.device.disk() && !nvme::is_probed();
    let is_plain = bio.flags & !(NESTED | THROTTLED) == 0 && bio.bytes == request.bytes();
    if !is_plain || may_fail_over_unseen || waited_ns > u32::MAX.into() {
        bio.flags &= !(CARRIES | NVME);
        return false;
    }
    (bio.detail, bio.issued_to) = (waited_ns as u32, disk);
    bio.flags |= CARRIES;
    true
}

/// The entry of the bio that stands for this request.
#[inline(always)]
pub fn carrier<P: Pointer>(request: Request<P>) -> Option<Entry> {
    flights::find(request.bio().key())
        .filter(|bio| bio.flags & CARRIES != 0 && bio.op == request.op() as u8)
}

/// Ends the request and its bio, which have succeeded.
#[inline(always)]
pub fn complete(request: Request<Typed>, bio: Entry, now: u64) {
    let (key, latency_ns) = (request.bio().key(), now.wrapping_sub(bio.started_ns));
    let nvme = if bio.flags & NVME != 0 { record_flags::NVME } else { 0 };
    let flags = record_flags::BIO | record_flags::REQUEST | record_flags::TIMED | nvme;
    let brief = || Brief {
        owner: bio.owner,
        ended_ns: now,
        sector: bio.sector,
        latency_ns: latency_ns as u32,
        device_ns: now.saturating_sub(bio.queued_ns + u64::from(bio.detail)) as u32,
        scheduler_ns: bio.detail,
        bytes: bio.bytes,
        device: bio.device,
        request_device: request.disk().id(),
        top: bio.top,
        queue: request.hardware_queue(),
        op: bio.op,
        flags,
    };
    let fits = bio.flags & (NESTED | THROTTLED) == 0 && latency_ns <= u32::MAX.into();
    if fits && send_brief(brief).is_some() {
        flights::release(key, bio);
    } else {
        complete_in_full(key, now, request.hardware_queue().into(), flags.into());
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn complete_in_full(key: u64, now: u64, queue: u32, flags: u32) -> u32 {
    let Some(bio) = flights::find(key) else { return 0 };
    let mut record = Record {
        ended_ns: now,
        device_ns: now.saturating_sub(bio.queued_ns + u64::from(bio.detail)),
        scheduler_ns: bio.detail.into(),
        request_bytes: bio.bytes,
        request_device: bio.issued_to,
        queue: queue as u16,
        flags: flags as u8,
        ..Record::default()
    };
    finish(key, bio, &mut record);
    send(&mut record)
}

/// Gives a request that its bio stands for an entry of its own.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn set_down(request: u64) -> u32 {
    let Some(bio) = carrier(Request(Untyped(request))) else { return 0 };
    let nvme = bio.flags & NVME;
    bio.flags &= !(CARRIES | NVME);
    let Some(flight) = flights::find_or_claim(request) else { return 0 };
    settle_if_stale(flight);
    (flight.owner, flight.top, flight.device) = (bio.owner, bio.top, bio.issued_to);
    (flight.sector, flight.bytes, flight.op) = (bio.sector, bio.bytes, bio.op);
    (flight.status, flight.nvme_status, flight.retries) = (status::OK, 0, 0);
    flight.flags = REQUEST | nvme;
    flight.queued_ns = bio.queued_ns + u64::from(bio.detail);
    flight.started_ns = flight.queued_ns;
    0
}
