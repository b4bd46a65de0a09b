//! Folds the kernel's records into one interval's counts. This is user space's hot path.

mod busy;
mod names;
mod nvme;
mod sequential;
mod tally;
mod waits;

use rustc_hash::FxHashMap;
use stallscope_common::{
    Record, RecordKind,
    record_flags::{BIO, COPY, NESTED, REQUEST, TIMED, UNSEEN},
    status,
};

use self::{
    busy::BusyTime, nvme::NvmeAggregator, sequential::Streams, tally::Tally, waits::WaitAggregator,
};
use super::clock::Clock;
use crate::model::{
    Cell, DeviceId, EventKind, Interval, IoStats, Layers, Op, SECOND_NS, ServedBy, SlowIo,
};

/// How long a cell remembers where its I/O ended, for a reader that is slow but sequential.
const IDLE_CELL_NS: u64 = 5 * SECOND_NS;

pub struct Aggregator {
    clock: Clock,
    cells: FxHashMap<Cell, Box<OpenCell>>,
    disks: FxHashMap<DeviceId, BusyTime>,
    nvme: NvmeAggregator,
    pub waits: WaitAggregator,
}

#[derive(Default)]
struct OpenCell {
    stats: IoStats,
    latency_ns: Tally,
    queue_ns: Tally,
    device_ns: Tally,
    request_bytes: Tally,
    streams: Streams,
    active_ns: u64,
}

impl Aggregator {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            cells: FxHashMap::default(),
            disks: FxHashMap::default(),
            nvme: NvmeAggregator::default(),
            waits: WaitAggregator::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, record: &Record) {
        const BLOCK: u8 = RecordKind::Block as u8;
        const FAILOVER: u8 = RecordKind::Failover as u8;
        const ASYNC_EVENT: u8 = RecordKind::AsyncEvent as u8;
        const WAIT: u8 = RecordKind::Wait as u8;
        let at_ns = self.clock.since_start(record.ended_ns);
        match record.kind {
            BLOCK => self.add_block(record),
            WAIT => self.waits.add(record),
            FAILOVER => self.nvme.add_failover(record, at_ns),
            ASYNC_EVENT => self.nvme.add_event(record, at_ns, EventKind::AsyncEvent(record.detail)),
            _ => self.nvme.add_target_command(record),
        }
    }

    #[inline]
    fn add_block(&mut self, record: &Record) {
        let has = |flag: u8| record.flags & flag != 0;
        let bio_cell = Cell {
            owner: record.owner,
            top: record.top,
            device: record.device,
            op: Op::from_code(record.op),
            nested: has(NESTED),
        };
        if has(REQUEST) {
            self.nvme.add_request(record);
        }
        if has(REQUEST) && has(TIMED) {
            let issued_ns = record.ended_ns.saturating_sub(record.device_ns);
            self.disks.entry(record.request_device).or_default().add(issued_ns, record.ended_ns);
        }
        if has(BIO) {
            let cell = self.cells.entry(bio_cell).or_default();
            cell.add_bio(record, self.clock);
            if has(REQUEST) && record.device.disk() == record.request_device {
                return cell.add_request(record);
            }
        }
        if has(REQUEST) {
            self.add_request_alone(record, bio_cell);
        }
    }

    /// A request that ends no bio on its own disk.
    fn add_request_alone(&mut self, record: &Record, bio_cell: Cell) {
        let nested = record.top.disk() != record.request_device;
        let cell = Cell {
            top: if record.flags & COPY == 0 { record.top } else { DeviceId::NONE },
            // Keeps the partition, which a request does not know.
            device: [record.device, record.top]
                .into_iter()
                .find(|device| device.disk() == record.request_device)
                .unwrap_or(record.request_device),
            nested,
            ..bio_cell
        };
        self.cells.entry(cell).or_default().add_request(record);
    }

    /// Moves what has been added since the last call into a new interval.
    pub fn move_into(&mut self, interval: &mut Interval) {
        self.nvme.move_into(interval);
        self.waits.move_into(interval);
        let (counts, now_ns) = (&mut interval.counts, interval.end_ns);
        self.cells.retain(|cell, open| {
            let stats = open.take();
            if stats.ios() + stats.requests() != 0 {
                open.active_ns = now_ns;
                counts.io.insert(*cell, stats);
            }
            now_ns - open.active_ns < IDLE_CELL_NS
        });
        for (disk, busy) in &mut self.disks {
            if let busy_ns @ 1.. = busy.take_ns() {
                counts.busy_ns.insert(*disk, busy_ns);
            }
        }
    }
}

impl OpenCell {
    #[inline]
    fn add_bio(&mut self, record: &Record, clock: Clock) {
        let stats = &mut self.stats;
        if record.status == status::OK {
            stats.bytes += u64::from(record.bytes);
        } else {
            stats.errors += 1;
        }
        stats.sequential += self.streams.add(record.sector, record.bytes);
        stats.unaligned +=
            u64::from(!(record.sector.is_multiple_of(8) && record.bytes.is_multiple_of(4096)));
        if record.flags & UNSEEN != 0 {
            stats.untimed += 1;
            return;
        }
        self.latency_ns.add(record.latency_ns);
        let layers = (record.flags & TIMED != 0).then(|| layers(record));
        if let Some(layers) = layers {
            self.queue_ns.add(record.latency_ns - layers.device_ns);
            stats.layers.add(layers);
        }
        if stats.is_among_slowest(record.latency_ns) {
            stats.offer_slow(SlowIo {
                ended_ns: clock.since_start(record.ended_ns),
                latency_ns: record.latency_ns,
                device_ns: layers.map(|layers| layers.device_ns),
                device: record.device,
                sector: record.sector,
                bytes: record.bytes,
                status: record.status,
                request: (record.request_device != DeviceId::NONE).then(|| ServedBy {
                    device: record.request_device,
                    queue: record.queue,
                    retries: record.retries,
                    nvme_status: nvme::nvme_status(record),
                }),
            });
        }
    }

    #[inline]
    fn add_request(&mut self, record: &Record) {
        self.stats.retries += u64::from(record.retries);
        self.request_bytes.add(record.request_bytes.into());
        if record.flags & TIMED != 0 {
            self.device_ns.add(record.device_ns);
        }
    }

    fn take(&mut self) -> IoStats {
        IoStats {
            latency_ns: self.latency_ns.take(),
            queue_ns: self.queue_ns.take(),
            device_ns: self.device_ns.take(),
            request_bytes: self.request_bytes.take(),
            ..std::mem::take(&mut self.stats)
        }
    }
}

/// Splits a bio's latency into parts that add up to it. Requests that end at the same moment on
/// two CPUs can mix their times, so each part is held to what is left.
#[inline]
fn layers(record: &Record) -> Layers {
    let device_ns = record.device_ns.min(record.latency_ns);
    let queue_ns = record.latency_ns - device_ns;
    let throttle_ns = record.throttle_ns.min(queue_ns);
    let scheduler_ns = record.scheduler_ns.min(queue_ns - throttle_ns);
    Layers {
        throttle_ns,
        stacked_ns: queue_ns - throttle_ns - scheduler_ns,
        scheduler_ns,
        device_ns,
    }
}
