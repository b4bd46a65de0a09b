//! Accounts for bios and requests whose end no probe saw.
//!
//! The kernel skips a program that would interrupt itself, and some kernels skip others too. The
//! entry then stays in the table. Its count and bytes are still known; only its times are not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use stallscope_common::{
    BlockRecord, InFlightCells,
    entry_flags::{
        COPY, EARLY, HOLDS_REQUEST, NESTED, PART, PARTLY_DONE, REQUEST, REQUEUED, TARGET,
    },
    record_flags,
};

use crate::{
    in_flight,
    kernel::{Bio, Request, Untyped},
    memory::passed_ref,
    output::send_block,
};

/// For an entry that has just been claimed: if it was in use, its memory's last user has ended.
#[inline(always)]
pub fn report_if_stale(entry: &InFlightCells) {
    if entry.started_ns.get() != 0 {
        report_unseen(entry);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn report_unseen(entry: *const InFlightCells) -> u32 {
    let Some(entry) =
        passed_ref(entry).filter(|entry| entry.flags.get() & (EARLY | PART | TARGET) == 0)
    else {
        return 0;
    };
    let copied = |from: u16, to: u8| if entry.flags.get() & from != 0 { to } else { 0 };
    let kind =
        if entry.flags.get() & REQUEST != 0 { record_flags::REQUEST } else { record_flags::BIO };
    send_block(&BlockRecord {
        owner: entry.owner.get(),
        sector: entry.sector.get(),
        bytes: entry.bytes.get(),
        request_bytes: entry.bytes.get(),
        device: entry.device.get(),
        request_device: if entry.flags.get() & HOLDS_REQUEST != 0 {
            entry.request_disk()
        } else {
            entry.device.get()
        },
        top: entry.top.get(),
        op: entry.op.get(),
        flags: kind
            | record_flags::UNSEEN
            | copied(NESTED, record_flags::NESTED)
            | copied(HOLDS_REQUEST, record_flags::REQUEST)
            | copied(COPY, record_flags::COPY),
        ..BlockRecord::default()
    })
}

/// User space runs this on each entry that has grown old, to tell one that hangs from one that
/// has ended. It passes the key, `started_ns`, and the time before which is old. Returns 1 if it has ended.
#[raw_tracepoint]
pub fn report_if_ended(context: RawTracePointContext) -> u32 {
    let [key, started_ns, issued_before_ns] = [0, 1, 2].map(|index| context.arg::<u64>(index));
    // The kernel's state first: it changes only after the probe that would remove the entry.
    let (bio, request) = (Bio(Untyped(key)), Request(Untyped(key)));
    let (bio_is_pending, request_is_idle) =
        (bio.was_queued() || bio.waits_for_parts(), request.is_idle());
    let Some(entry) = in_flight::find(key).filter(|entry| entry.started_ns.get() == started_ns)
    else {
        return 1;
    };
    let has_ended = match entry.flags.get() {
        flags if flags & (EARLY | REQUEUED | TARGET | PARTLY_DONE) != 0 => false,
        // A driver's hold on a request begins a moment after its issue.
        flags if flags & REQUEST != 0 => {
            request_is_idle && entry.queued_ns.get() < issued_before_ns
        }
        _ => !bio_is_pending,
    };
    if has_ended {
        report_unseen(entry);
        in_flight::release(key, entry);
    }
    has_ended.into()
}
