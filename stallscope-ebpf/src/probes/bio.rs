//! Bios: where an I/O gets its owner and its time of submission.

use aya_ebpf::{
    helpers::bpf_get_current_pid_tgid,
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};
use stallscope_common::{
    BlockRecord, Counter, InFlightCells, KernelWork, Op, OwnerId,
    entry_flags::{EARLY, NESTED, PART, SPLIT, THROTTLED},
    status,
};

use super::context::{argument, pointer};
use crate::{
    completion::end_bio,
    disks,
    in_flight::{self, Entry},
    kernel::{Bio, Pointer, Task, Typed, Untyped, now_ns},
    memory::{Update, add_atomically, passed_ref},
    origin::{self, Origin},
    output::count,
    owner,
    unseen::report_if_stale,
};

/// The worker that releases a bio from one limit may also release it from the next, a tick later.
const SHORTEST_TICK_NS: u64 = 1_000_000;

#[btf_tracepoint(function = "block_bio_queue")]
pub fn block_bio_queue(context: BtfTracePointContext) {
    note_submission(Bio(pointer(&context, 0)));
}

/// Runs after that one. Since Linux 7.0 a program can be preempted, and until it goes on, the
/// kernel skips it for every other task on its CPU. Nothing later could tell whose bio that was.
#[btf_tracepoint(function = "block_bio_queue")]
pub fn spare_bio_queue(context: BtfTracePointContext) {
    let bio = Bio::<Typed>(pointer(&context, 0));
    let is_noted = in_flight::find(bio.key()).is_some_and(|entry| {
        entry.flags.get() & EARLY == 0
            && entry.sector.get() == bio.sector()
            && entry.bytes.get() == bio.bytes()
    });
    if !is_noted {
        count(Counter::SpareSubmissions);
        note_submission(bio);
    }
}

#[inline(always)]
fn note_submission(bio: Bio<Typed>) {
    in_flight::prefetch(bio.key());
    let now = now_ns();
    let Some(entry) = enter(bio, now) else {
        return count(Counter::LostBios);
    };
    if entry.flags.get() & THROTTLED != 0 {
        // A bio within its limit, and on Linux 5.15 any bio, passes the throttle without a delay.
        let delay_ns = now - entry.queued_ns.get();
        let may_be_held = delay_ns >= SHORTEST_TICK_NS && Task::current().is_kernel_thread();
        if entry.submitter.get() == bpf_get_current_pid_tgid() as u32 && !may_be_held {
            entry.flags.clear_flags(THROTTLED);
        } else {
            entry.throttle_ns.set(delay_ns);
        }
    }
    entry.flags.clear_flags(EARLY);
    entry.queued_ns.set(now);
    entry.sector.set(bio.sector());
    disks::identify(bio.disk());
    if bio.disk().may_clone()
        && (entry.flags.get() & NESTED != 0 || !origin::remember_plain_read(bio))
    {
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
    if let Some(entry) = enter(bio, now)
        && entry.flags.get() & THROTTLED == 0
    {
        entry.flags.set_flags(EARLY | THROTTLED);
        entry.queued_ns.set(now);
        entry.throttle_ns.set(0);
        entry.submitter.set(bpf_get_current_pid_tgid() as u32);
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
        && let Some(entry) = in_flight::find(bio.key())
    {
        // Passed on as it is, as from an NVMe namespace to one of its paths.
        entry.queued_ns.set(now);
        return;
    }
    let Some(entry) = in_flight::claim(bio.key()) else { return };
    let owner = owner::current(Task::current(), bio);
    begin(entry, bio, owner, now);
    nest(entry);
    if bio.was_queued() {
        disks::identify(bio.disk());
    } else {
        entry.flags.set_flags(EARLY);
    }
    // Below a loop device, the pages would lead past its worker's I/O to the one above it.
    if owner.kernel_work().is_none()
        && let origin @ Some(_) = origin::of_plain_read(bio)
    {
        adopt(entry, origin);
    } else {
        adopt_remapped(bio.key(), entry, from_device, from_sector);
    }
}

/// The front part of a split bio never passes `block_bio_queue`.
#[btf_tracepoint(function = "block_split")]
pub fn block_split(context: BtfTracePointContext) {
    let front = Bio::<Typed>(pointer(&context, 0));
    let rest_sector = argument(&context, 1);
    // Device-mapper trims the bio itself and reports that; there is no front part.
    let trimmed = rest_sector == front.sector();
    let key = if trimmed { front.key() } else { front.chained_to() };
    let Some(split) = in_flight::find(key) else { return };
    let key = if split.flags.get() & PART != 0 { split.parent.get() } else { key };
    if !trimmed {
        add_part(front.key(), key, split.queued_ns.get());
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
    let mut record =
        BlockRecord { ended_ns: now_ns(), status: bio.status(), ..BlockRecord::default() };
    end_bio(bio.key(), &mut record, 1);
}

/// The entry that a remap or the throttle made for this bio, or else a new one for the running task.
#[inline(always)]
fn enter(bio: Bio<Typed>, now: u64) -> Option<Entry> {
    let entry = in_flight::find_or_claim(bio.key())?;
    // A remapped bio that was then refused leaves its entry behind, hence the comparisons.
    let is_early = entry.started_ns.get() != 0 && entry.flags.get() & EARLY != 0;
    if is_early && entry.bytes.get() == bio.bytes() && entry.device.get() == bio.device() {
        return Some(entry);
    }
    let task = Task::current();
    let owner = owner::current(task, bio);
    begin(entry, bio, owner, now);
    if task.is_in_block_driver() {
        nest(entry);
    }
    // Some drivers pass clones on with no `block_bio_remap`. A loop device shares pages too, but
    // with a file: that is a new I/O.
    let may_be_clone = match owner.kernel_work() {
        Some((work, _)) => work != KernelWork::LoopBacking,
        None => entry.flags.get() & NESTED != 0,
    };
    if may_be_clone && bio.borrows_pages() {
        adopt_clone(bio.key(), entry);
    }
    Some(entry)
}

#[inline(always)]
fn begin<P: Pointer>(entry: Entry, bio: Bio<P>, owner: OwnerId, now: u64) {
    report_if_stale(entry);
    entry.owner.set(owner);
    entry.started_ns.set(now);
    entry.queued_ns.set(now);
    entry.sector.set(bio.sector());
    entry.bytes.set(bio.bytes());
    entry.device.set(bio.device());
    entry.top.set(entry.device.get());
    entry.flags.set(0);
    entry.is_served.set(0);
    entry.op.set(bio.op() as u8);
    entry.status.set(status::OK);
}

/// Marks a bio as a driver's own, until the I/O that it serves is found.
#[inline(always)]
fn nest(entry: Entry) {
    entry.flags.set(NESTED);
    entry.parent.set(0);
}

#[inline(always)]
fn adopt(entry: &InFlightCells, origin: Option<(u64, Entry)>) {
    if let Some((key, top)) = origin {
        entry.owner.set(top.owner.get());
        entry.top.set(top.device.get());
        entry.parent.set(key);
        entry.flags.set_flags(NESTED);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn adopt_clone(bio: u64, entry: *const InFlightCells) -> u32 {
    if let Some(entry) = passed_ref(entry) {
        adopt(entry, origin::by_pages(Bio(Untyped(bio))));
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn adopt_remapped(
    key: u64,
    entry: *const InFlightCells,
    from_device: u32,
    from_sector: u64,
) -> u32 {
    let Some(entry) = passed_ref(entry) else { return 0 };
    match origin::by_sector(Bio(Untyped(key)), from_device, from_sector) {
        None => _ = adopt_clone(key, entry),
        origin => adopt(entry, origin),
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn expect_clones(key: u64) -> u32 {
    if let Some(entry) = in_flight::find(key)
        && let Some(origin) = Origin::of(key, entry)
    {
        origin::remember(Bio(Untyped(key)), origin, entry.flags.get() & NESTED != 0);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn expect_clones_of_rest(front: u64, whole: u64, sector: u64) -> u32 {
    if let Some(origin) = in_flight::find(whole).and_then(|entry| Origin::of(whole, entry)) {
        origin::remember_sector(Bio(Untyped(front)), sector, origin);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn add_part(front: u64, whole_key: u64, queued_ns: u64) -> u32 {
    let Some(whole) = in_flight::find(whole_key) else { return 0 };
    let Some(part) = in_flight::claim(front) else { return 0 };
    begin(part, Bio(Untyped(front)), whole.owner.get(), queued_ns);
    part.flags.set(PART);
    part.top.set(whole.top.get());
    part.parent.set(whole_key);
    if whole.flags.get() & SPLIT == 0 {
        // No part is in flight yet, so nothing races with this.
        whole.parts.set(1);
        whole.flags.set_flags(SPLIT);
    }
    add_atomically(whole.parts.as_ptr(), 1);
    0
}
