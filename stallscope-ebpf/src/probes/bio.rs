//! Bios: where an I/O gets its owner and its time of submission.

use aya_ebpf::{
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};
use stallscope_common::{
    Counter, Flight, KernelWork, Op, OwnerId, Record,
    flight_flags::{EARLY, NESTED, PART, SPLIT, THROTTLED},
    status,
};

use super::{argument, pointer};
use crate::{
    disks,
    ending::end_bio,
    flights::{self, Entry},
    kernel::{Bio, Pointer, Task, Typed, Untyped, now_ns},
    lineage::{self, Origin},
    output::count,
    owner, passed,
    unseen::settle_if_stale,
};

#[btf_tracepoint(function = "block_bio_queue")]
pub fn block_bio_queue(context: BtfTracePointContext) {
    let bio = Bio::<Typed>(pointer(&context, 0));
    flights::prefetch(bio.key());
    let now = now_ns();
    let Some(flight) = enter(bio, now) else {
        return count(Counter::LostBios);
    };
    if flight.flags & THROTTLED != 0 {
        flight.throttle_ns = now - flight.queued_ns;
    }
    flight.flags &= !EARLY;
    flight.queued_ns = now;
    flight.sector = bio.sector();
    disks::identify(bio.disk());
    if bio.disk().may_clone() {
        expect_clones(bio.key());
    }
}

/// A throttled bio reaches `block_bio_queue` only after its delay, and in a kernel worker.
#[fentry(function = "__blk_throtl_bio")]
pub fn blk_throtl_bio(context: FEntryContext) {
    let bio = Bio::<Typed>(pointer(&context, 0));
    if bio.was_queued() {
        return;
    }
    let now = now_ns();
    // Older kernels send a bio that they release through here again.
    if let Some(flight) = enter(bio, now)
        && flight.flags & THROTTLED == 0
    {
        flight.flags |= EARLY | THROTTLED;
        flight.queued_ns = now;
        flight.throttle_ns = 0;
        disks::identify(bio.disk());
    }
}

#[btf_tracepoint(function = "block_bio_remap")]
pub fn block_bio_remap(context: BtfTracePointContext) {
    let bio = Bio::<Typed>(pointer(&context, 0));
    let (from_device, from_sector) = (argument(&context, 1) as u32, argument(&context, 2));
    if from_device == bio.device_number() {
        // From a partition to its disk: still the same bio on the same queue.
        return;
    }
    let now = now_ns();
    if bio.was_queued()
        && let Some(flight) = flights::find(bio.key())
    {
        // Passed on as it is, as from an NVMe namespace to one of its paths.
        flight.queued_ns = now;
        return;
    }
    adopt_remapped(bio.key(), from_device, from_sector, now);
}

/// The front part of a split bio never passes `block_bio_queue`.
#[btf_tracepoint(function = "block_split")]
pub fn block_split(context: BtfTracePointContext) {
    let front = Bio::<Typed>(pointer(&context, 0));
    let rest_sector = argument(&context, 1);
    // Device-mapper trims the bio itself and reports that; there is no front part.
    let trimmed = rest_sector == front.sector();
    let key = if trimmed { front.key() } else { front.chained_to() };
    let Some(split) = flights::find(key) else { return };
    let key = if split.flags & PART != 0 { split.parent } else { key };
    if !trimmed {
        add_part(front.key(), key, split.queued_ns);
    }
    if front.op() != Op::Read && front.disk().may_clone() {
        expect_clones_of_rest(front.key(), key, rest_sector);
    }
}

/// Fires for the bios that do not end through a request.
#[btf_tracepoint(function = "block_bio_complete")]
pub fn block_bio_complete(context: BtfTracePointContext) {
    let bio = Bio::<Typed>(pointer(&context, 1));
    if pointer::<Typed>(&context, 0).address() != bio.disk().queue_address() {
        // NVMe multipath announces a request's first bio under its namespace, ahead of time.
        return;
    }
    let mut record = Record { ended_ns: now_ns(), status: bio.status(), ..Record::default() };
    end_bio(bio.key(), &mut record, 1);
}

/// The entry that a remap or the throttle made for this bio, or else a new one for the running task.
#[inline(always)]
fn enter(bio: Bio<Typed>, now: u64) -> Option<Entry> {
    let flight = flights::find_or_claim(bio.key())?;
    // A remapped bio that was then refused leaves its entry behind, hence the comparisons.
    let is_early = flight.started_ns != 0 && flight.flags & EARLY != 0;
    if is_early && flight.bytes == bio.bytes() && flight.device == bio.device() {
        return Some(flight);
    }
    let task = Task::current();
    let owner = owner::current(task, bio);
    begin(flight, bio, owner, now);
    if task.is_in_block_driver() {
        nest(flight);
    }
    // Some drivers pass clones on with no `block_bio_remap`. A loop device shares pages too, but
    // with a file: that is a new I/O.
    let may_be_clone = match owner.kernel_work() {
        Some((work, _)) => work != KernelWork::LoopBacking,
        None => flight.flags & NESTED != 0,
    };
    if may_be_clone && bio.borrows_pages() {
        adopt_clone(bio.key(), flight);
    }
    Some(flight)
}

#[inline(always)]
fn begin<P: Pointer>(flight: &mut Flight, bio: Bio<P>, owner: OwnerId, now: u64) {
    settle_if_stale(flight);
    flight.owner = owner;
    flight.started_ns = now;
    flight.queued_ns = now;
    flight.sector = bio.sector();
    flight.bytes = bio.bytes();
    flight.device = bio.device();
    flight.top = flight.device;
    flight.flags = 0;
    flight.op = bio.op() as u8;
    flight.status = status::OK;
}

/// Marks a bio as a driver's own, until the I/O that it serves is found.
#[inline(always)]
fn nest(flight: &mut Flight) {
    flight.flags = NESTED;
    flight.parent = 0;
}

#[inline(always)]
fn adopt(flight: &mut Flight, origin: Option<(u64, Entry)>) {
    if let Some((key, top)) = origin {
        flight.owner = top.owner;
        flight.top = top.device;
        flight.parent = key;
        flight.flags |= NESTED;
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn adopt_clone(bio: u64, flight: *mut Flight) -> u32 {
    if let Some(flight) = passed(flight) {
        adopt(flight, lineage::by_pages(Bio(Untyped(bio))));
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn adopt_remapped(key: u64, from_device: u32, from_sector: u64, now: u64) -> u32 {
    let bio = Bio(Untyped(key));
    let Some(flight) = flights::claim(key) else { return 0 };
    begin(flight, bio, owner::current(Task::current(), bio), now);
    nest(flight);
    if bio.was_queued() {
        disks::identify(bio.disk());
    } else {
        flight.flags |= EARLY;
    }
    match lineage::by_place(bio, from_device, from_sector) {
        None => _ = adopt_clone(key, flight),
        origin => adopt(flight, origin),
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn expect_clones(key: u64) -> u32 {
    if let Some(flight) = flights::find(key)
        && let Some(origin) = Origin::of(key, flight)
    {
        lineage::remember(Bio(Untyped(key)), origin, flight.flags & NESTED != 0);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn expect_clones_of_rest(front: u64, whole: u64, sector: u64) -> u32 {
    if let Some(origin) = flights::find(whole).and_then(|flight| Origin::of(whole, flight)) {
        lineage::remember_place(Bio(Untyped(front)), sector, origin);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn add_part(front: u64, whole_key: u64, queued_ns: u64) -> u32 {
    let Some(whole) = flights::find(whole_key) else { return 0 };
    let Some(part) = flights::claim(front) else { return 0 };
    begin(part, Bio(Untyped(front)), whole.owner, queued_ns);
    part.flags = PART;
    part.top = whole.top;
    part.parent = whole_key;
    if whole.flags & SPLIT == 0 {
        // No part is in flight yet, so nothing races with this.
        whole.parts = 1;
        whole.flags |= SPLIT;
    }
    flights::add(&mut whole.parts, 1);
    0
}
