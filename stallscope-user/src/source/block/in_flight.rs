//! Looks into the kernel side's table, where an I/O that hangs is visible before it ends.

use std::sync::atomic::{Ordering, fence};

use aya::maps::{HashMap, MapData};
use stallscope_common::{
    InFlightEntry, Op,
    entry_flags::{EARLY, HOLDS_REQUEST, NESTED, PART, REQUEST, TARGET, THROTTLED},
};

use crate::model::{InFlight, PendingIo, SECOND_NS, Stage};
use crate::source::{bpf::mapped::Mapped, clock::Clock};

const HUNG_AFTER_NS: u64 = SECOND_NS;
const HUNG_LISTED_PER_DEVICE: u64 = 32;
/// By then the kernel has long marked a new bio or request as its own.
const CHECKED_AFTER_NS: u64 = SECOND_NS / 4;
/// The most entries that one poll reads from the spill map, or checks.
const SYSTEM_CALLS: usize = 1024;

pub struct InFlightTable {
    pub slots: Mapped<InFlightEntry>,
    pub spilled: HashMap<MapData, u64, InFlightEntry>,
}

impl InFlightTable {
    fn slot(&self, index: usize) -> Option<InFlightEntry> {
        let slot = self.slots.slot(index);
        // SAFETY: the slot lies in the mapping. The kernel writes meanwhile, so a copy counts
        // only if the same entry held the slot before and after.
        unsafe {
            let started_ns = || (&raw const (*slot).started_ns).read_volatile();
            let before = Some(started_ns()).filter(|&started_ns| started_ns != 0)?;
            fence(Ordering::Acquire);
            let entry = slot.read_volatile();
            fence(Ordering::Acquire);
            (started_ns() == before).then_some(entry)
        }
    }

    /// `has_ended` runs the kernel side's `report_if_ended`.
    pub fn poll(&self, clock: Clock, has_ended: impl Fn([u64; 3]) -> bool) -> InFlight {
        let now_ns = clock.elapsed_ns();
        let age_ns =
            |entry: &InFlightEntry| now_ns.saturating_sub(clock.since_start(entry.started_ns));
        let spilled = self.spilled.iter().take(SYSTEM_CALLS).flatten();
        let spilled = spilled.map(|(key, entry)| InFlightEntry { key, ..entry });
        let entries = (0..self.slots.len()).filter_map(|index| self.slot(index));
        let mut entries: Vec<InFlightEntry> =
            entries.chain(spilled.filter(|entry| entry.started_ns != 0)).collect();
        entries.sort_by_key(|entry| entry.started_ns);
        let old_before_ns = (clock.monotonic_ns + now_ns).saturating_sub(CHECKED_AFTER_NS);
        let mut checks = 0..SYSTEM_CALLS;
        entries.retain(|entry| {
            age_ns(entry) < CHECKED_AFTER_NS
                || checks.next().is_none()
                || !has_ended([entry.key, entry.started_ns, old_before_ns])
        });

        let mut seen = InFlight { seen_at_ns: now_ns, ..InFlight::default() };
        for io in entries.iter().filter(|entry| is_io(entry)) {
            let on_device = seen.ios.entry(io.device).or_default();
            *on_device += 1;
            if age_ns(io) < HUNG_AFTER_NS || *on_device > HUNG_LISTED_PER_DEVICE {
                continue;
            }
            let InFlightEntry { owner, device, sector, bytes, .. } = *io;
            let (op, age_ns, stage) = (Op::from_code(io.op), age_ns(io), stage(io, &entries));
            seen.hung.push(PendingIo { owner, device, op, sector, bytes, age_ns, stage });
        }
        seen
    }
}

fn is_io(entry: &InFlightEntry) -> bool {
    let is_command =
        entry.flags & (REQUEST | EARLY) == REQUEST && entry.op == Op::Passthrough as u8;
    is_command || entry.flags & (REQUEST | NESTED | PART | TARGET) == 0
}

fn stage(io: &InFlightEntry, entries: &[InFlightEntry]) -> Stage {
    if io.flags & (THROTTLED | EARLY) == THROTTLED | EARLY {
        return Stage::Throttled;
    }
    if io.flags & HOLDS_REQUEST != 0 {
        return Stage::Issued(io.request_disk());
    }
    // On its own disk a request overlaps the I/O. Below a stack only the owner is left.
    let disk = |entry: &InFlightEntry| {
        if entry.flags & HOLDS_REQUEST != 0 { entry.request_disk() } else { entry.device }
    };
    let serves_it = |request: &&InFlightEntry| {
        let end = |entry: &InFlightEntry| entry.sector.saturating_add(u64::from(entry.bytes / 512));
        let elsewhere = disk(request) != io.device.disk();
        (request.flags & REQUEST != 0
            || request.flags & (HOLDS_REQUEST | NESTED) == HOLDS_REQUEST | NESTED)
            && request.top == io.device
            && request.started_ns >= io.started_ns
            && if elsewhere || request.bytes == 0 {
                request.owner == io.owner
            } else {
                request.sector < end(io) && io.sector < end(request)
            }
    };
    let request = entries.iter().filter(serves_it).min_by_key(|request| request.started_ns);
    request.map_or(Stage::Queued, |request| Stage::Issued(disk(request)))
}
