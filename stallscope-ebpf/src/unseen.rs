//! Accounts for bios and requests whose end no probe saw.
//!
//! The kernel skips a program that would interrupt itself, and some kernels skip others too. The
//! entry then stays in the table. Its count and bytes are still known; only its times are not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use stallscope_common::{
    Flight, Record,
    flight_flags::{CARRIES, COPY, EARLY, LINGERS, NESTED, PART, REQUEST, REQUEUED, TARGET},
    record_flags,
};

use crate::{
    flights,
    kernel::{Bio, Request, Untyped},
    output::send,
    passed,
};

/// For an entry that has just been claimed: if it was in use, its memory's last user has ended.
#[inline(always)]
pub fn settle_if_stale(flight: &mut Flight) {
    if flight.started_ns != 0 {
        settle(flight);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn settle(flight: *mut Flight) -> u32 {
    let Some(flight) = passed(flight).filter(|flight| flight.flags & (EARLY | PART | TARGET) == 0)
    else {
        return 0;
    };
    let carried = |from: u16, to: u8| if flight.flags & from != 0 { to } else { 0 };
    let kind = if flight.flags & REQUEST != 0 { record_flags::REQUEST } else { record_flags::BIO };
    send(&mut Record {
        owner: flight.owner,
        sector: flight.sector,
        bytes: flight.bytes,
        request_bytes: flight.bytes,
        device: flight.device,
        request_device: if flight.flags & CARRIES != 0 { flight.issued_to } else { flight.device },
        top: flight.top,
        op: flight.op,
        flags: kind
            | record_flags::UNSEEN
            | carried(NESTED, record_flags::NESTED)
            | carried(CARRIES, record_flags::REQUEST)
            | carried(COPY, record_flags::COPY),
        ..Record::default()
    })
}

/// User space runs this on each entry that has grown old, to tell one that hangs from one that
/// has ended. It passes the key, `started_ns`, and the time before which is old. Returns 1 if it has ended.
#[raw_tracepoint]
pub fn settle_if_ended(context: RawTracePointContext) -> u32 {
    let [key, started_ns, issued_before_ns] = [0, 1, 2].map(|index| context.arg::<u64>(index));
    // The kernel's state first: it changes only after the probe that would remove the entry.
    let (bio, request) = (Bio(Untyped(key)), Request(Untyped(key)));
    let (bio_is_pending, request_is_idle) =
        (bio.was_queued() || bio.waits_for_parts(), request.is_idle());
    let Some(flight) = flights::find(key).filter(|flight| flight.started_ns == started_ns) else {
        return 1;
    };
    let has_ended = match flight.flags {
        flags if flags & (EARLY | REQUEUED | TARGET | LINGERS) != 0 => false,
        // A driver's hold on a request begins a moment after its issue.
        flags if flags & REQUEST != 0 => request_is_idle && flight.queued_ns < issued_before_ns,
        _ => !bio_is_pending,
    };
    if has_ended {
        settle(flight);
        flights::release(key, flight);
    }
    has_ended.into()
}
