//! Looks into the kernel side's table, where an I/O that hangs is visible before it ends.

use aya::maps::{HashMap, MapData};
use stallscope_common::{
    Flight, Op,
    flight_flags::{CARRIES, EARLY, NESTED, PART, REQUEST, TARGET, THROTTLED},
};

use super::mapped::Mapped;
use crate::{
    collect::clock::Clock,
    model::{InFlight, PendingIo, SECOND_NS, Stage},
};

const HUNG_AFTER_NS: u64 = SECOND_NS;
const HUNG_LISTED_PER_DEVICE: u64 = 32;
/// By then the kernel has long marked a new bio or request as its own.
const CHECKED_AFTER_NS: u64 = SECOND_NS / 4;
/// The most entries that one look reads from the spill map, or checks.
const SYSTEM_CALLS: usize = 1024;

pub struct FlightTable {
    pub slots: Mapped<Flight>,
    pub spilled: HashMap<MapData, u64, Flight>,
}

impl FlightTable {
    fn slot(&self, index: usize) -> Option<Flight> {
        let slot = self.slots.slot(index);
        // SAFETY: the slot lies in the mapping. The kernel writes meanwhile, so a copy counts
        // only if the same flight held the slot before and after.
        unsafe {
            let started_ns = || (&raw const (*slot).started_ns).read_volatile();
            let before = Some(started_ns()).filter(|&started_ns| started_ns != 0)?;
            let flight = slot.read_volatile();
            (started_ns() == before).then_some(flight)
        }
    }

    /// `has_ended` runs the kernel side's `settle_if_ended`.
    pub fn look(&self, clock: Clock, has_ended: impl Fn([u64; 3]) -> bool) -> InFlight {
        let now_ns = clock.elapsed_ns();
        let age_ns = |flight: &Flight| now_ns.saturating_sub(clock.since_start(flight.started_ns));
        let spilled = self
            .spilled
            .iter()
            .take(SYSTEM_CALLS)
            .flatten()
            .map(|(key, flight)| Flight { key, ..flight });
        let flights = (0..self.slots.len()).filter_map(|index| self.slot(index));
        let mut flights: Vec<Flight> =
            flights.chain(spilled.filter(|flight| flight.started_ns != 0)).collect();
        flights.sort_by_key(|flight| flight.started_ns);
        let old_before_ns = (clock.monotonic_ns + now_ns).saturating_sub(CHECKED_AFTER_NS);
        let mut checks = 0..SYSTEM_CALLS;
        flights.retain(|flight| {
            age_ns(flight) < CHECKED_AFTER_NS
                || checks.next().is_none()
                || !has_ended([flight.key, flight.started_ns, old_before_ns])
        });

        let mut seen = InFlight { seen_at_ns: now_ns, ..InFlight::default() };
        for io in flights.iter().filter(|flight| is_io(flight)) {
            let on_device = seen.ios.entry(io.device).or_default();
            *on_device += 1;
            if age_ns(io) < HUNG_AFTER_NS || *on_device > HUNG_LISTED_PER_DEVICE {
                continue;
            }
            seen.hung.push(PendingIo {
                owner: io.owner,
                device: io.device,
                op: Op::from_code(io.op),
                sector: io.sector,
                bytes: io.bytes,
                age_ns: age_ns(io),
                stage: stage(io, &flights),
            });
        }
        seen
    }
}

fn is_io(flight: &Flight) -> bool {
    let is_command =
        flight.flags & (REQUEST | EARLY) == REQUEST && flight.op == Op::Passthrough as u8;
    is_command || flight.flags & (REQUEST | NESTED | PART | TARGET) == 0
}

fn stage(io: &Flight, flights: &[Flight]) -> Stage {
    if io.flags & (THROTTLED | EARLY) == THROTTLED | EARLY {
        return Stage::Throttled;
    }
    if io.flags & CARRIES != 0 {
        return Stage::Issued(io.issued_to);
    }
    // On its own disk a request overlaps the I/O. Below a stack only the owner is left.
    let disk = |flight: &Flight| {
        if flight.flags & CARRIES != 0 { flight.issued_to } else { flight.device }
    };
    let serves_it = |request: &&Flight| {
        let end = |flight: &Flight| flight.sector.saturating_add(u64::from(flight.bytes / 512));
        let elsewhere = disk(request) != io.device.disk();
        (request.flags & REQUEST != 0 || request.flags & (CARRIES | NESTED) == CARRIES | NESTED)
            && request.top == io.device
            && request.started_ns >= io.started_ns
            && if elsewhere || request.bytes == 0 {
                request.owner == io.owner
            } else {
                request.sector < end(io) && io.sector < end(request)
            }
    };
    let request = flights.iter().filter(serves_it).min_by_key(|request| request.started_ns);
    request.map_or(Stage::Queued, |request| Stage::Issued(disk(request)))
}
