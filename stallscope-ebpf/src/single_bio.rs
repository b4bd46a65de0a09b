//! The fast path for the commonest I/O: one bio that is one request, and succeeds.
//!
//! Most of a probe's time goes to fetching table entries that another CPU wrote. So such a request
//! shares its bio's entry, until a requeue, an error or a partial completion needs two.

use stallscope_common::{
    BlockRecord, CompactRecord, Op,
    entry_flags::{HOLDS_REQUEST, ISSUED_ELSEWHERE, NESTED, NVME, REQUEST, THROTTLED},
    record_flags, status,
};

use crate::{
    completion::finish,
    cpu_ring::send_compact,
    disks,
    in_flight::{self, Entry},
    kernel::{Pointer, Request, Typed, Untyped},
    memory::Update,
    output::send_block,
    settings::is_nvme_probed,
    unseen::report_if_stale,
};

/// The flags that a bio's entry has only for its request.
const OF_REQUEST: u16 = HOLDS_REQUEST | ISSUED_ELSEWHERE | NVME;

/// Notes the issue in the bio's entry, if the request can share it.
#[inline(always)]
pub fn issue(request: Request<Typed>, now: u64) -> bool {
    if !matches!(request.op(), Op::Read | Op::Write)
        || !request.has_one_bio()
        || request.in_flush_sequence()
    {
        return false;
    }
    let Some(bio) = in_flight::find(request.bio().key()) else { return false };
    let (disk, waited_ns) =
        (disks::identify(request.disk()), now.wrapping_sub(bio.queued_ns.get()));
    let is_elsewhere = disk != bio.device.get().disk();
    // A failover takes the bio away, and only the NVMe probes come before that.
    let may_fail_over_unseen = is_elsewhere && !is_nvme_probed();
    let is_plain = bio.flags.get() & !(NESTED | THROTTLED) == 0
        && bio.is_served.get() == 0
        && bio.bytes.get() == request.bytes();
    if !is_plain || may_fail_over_unseen || waited_ns > u32::MAX.into() {
        bio.flags.clear_flags(OF_REQUEST);
        return false;
    }
    bio.issue_delay_ns.set(waited_ns as u32);
    if is_elsewhere {
        bio.issued_to.set(disk);
        bio.flags.set_flags(ISSUED_ELSEWHERE);
    }
    bio.flags.set_flags(HOLDS_REQUEST);
    true
}

/// The bio's entry, if this request shares it.
#[inline(always)]
pub fn shared_entry<P: Pointer>(request: Request<P>) -> Option<Entry> {
    in_flight::find(request.bio().key())
        .filter(|bio| bio.flags.get() & HOLDS_REQUEST != 0 && bio.op.get() == request.op() as u8)
}

/// Ends the request and its bio, which have succeeded.
#[inline(always)]
pub fn complete(request: Request<Typed>, bio: Entry, now: u64) {
    let (key, latency_ns) = (request.bio().key(), now.wrapping_sub(bio.started_ns.get()));
    let nvme = if bio.flags.get() & NVME != 0 { record_flags::NVME } else { 0 };
    let flags = record_flags::BIO | record_flags::REQUEST | record_flags::TIMED | nvme;
    let compact = || CompactRecord {
        owner: bio.owner.get(),
        ended_ns: now,
        sector: bio.sector.get(),
        latency_ns: latency_ns as u32,
        device_ns: now.saturating_sub(bio.queued_ns.get() + u64::from(bio.issue_delay_ns.get()))
            as u32,
        scheduler_ns: bio.issue_delay_ns.get(),
        bytes: bio.bytes.get(),
        device: bio.device.get(),
        request_device: request.disk().id(),
        top: bio.top.get(),
        queue: request.hardware_queue(),
        op: bio.op.get(),
        flags,
    };
    let fits = bio.flags.get() & (NESTED | THROTTLED) == 0 && latency_ns <= u32::MAX.into();
    if fits && send_compact(compact).is_some() {
        in_flight::release(key, bio);
    } else {
        complete_in_full(key, now, request.hardware_queue().into(), flags.into());
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn complete_in_full(key: u64, now: u64, queue: u32, flags: u32) -> u32 {
    let Some(bio) = in_flight::find(key) else { return 0 };
    let mut record = BlockRecord {
        ended_ns: now,
        device_ns: now.saturating_sub(bio.queued_ns.get() + u64::from(bio.issue_delay_ns.get())),
        scheduler_ns: bio.issue_delay_ns.get().into(),
        request_bytes: bio.bytes.get(),
        request_device: bio.request_disk(),
        queue: queue as u16,
        flags: flags as u8,
        ..BlockRecord::default()
    };
    finish(key, bio, &mut record);
    send_block(&record)
}

/// Gives a request that shares its bio's entry an entry of its own.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn separate_request(request: u64) -> u32 {
    let Some(bio) = shared_entry(Request(Untyped(request))) else { return 0 };
    let (nvme, disk) = (bio.flags.get() & NVME, bio.request_disk());
    bio.flags.clear_flags(OF_REQUEST);
    let Some(entry) = in_flight::find_or_claim(request) else { return 0 };
    report_if_stale(entry);
    entry.owner.set(bio.owner.get());
    entry.top.set(bio.top.get());
    entry.device.set(disk);
    entry.sector.set(bio.sector.get());
    entry.bytes.set(bio.bytes.get());
    entry.op.set(bio.op.get());
    entry.status.set(status::OK);
    entry.nvme_status.set(0);
    entry.retries.set(0);
    entry.flags.set(REQUEST | nvme);
    entry.queued_ns.set(bio.queued_ns.get() + u64::from(bio.issue_delay_ns.get()));
    entry.started_ns.set(entry.queued_ns.get());
    0
}
