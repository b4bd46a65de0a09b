//! Sums block records into one interval's counts. This is user space's hot path.

use rustc_hash::FxHashMap;
use stallscope_common::{
    Aggregate, BlockRecord, measure,
    record_flags::{BIO, COPY, NESTED, REQUEST, TIMED, UNSEEN},
    status,
};

use super::{
    busy::BusyTime,
    examples::{self, Longest, Sampler},
    runs::RunSampler,
    sequential::Streams,
};
use crate::model::{
    Cell, DeviceId, Histogram, Interval, IoStats, Layers, Op, SECOND_NS, ServedBy, Server, SlowIo,
};
use crate::source::{
    clock::Clock,
    tally::{Runs, Tally, get_or_default},
};

/// How long a cell remembers where its I/O ended, for a reader that is slow but sequential.
const IDLE_CELL_NS: u64 = 5 * SECOND_NS;
const IDLE_CELLS_KEPT: usize = 2048;
/// Longer than any request should hang. Disks come and go.
const IDLE_DISK_NS: u64 = 600 * SECOND_NS;
/// With more, the idle ones are forgotten as soon as an idle cell.
const DISKS_KEPT: usize = 512;

#[derive(Default)]
pub struct BlockAggregator {
    cells: FxHashMap<Cell, Box<OpenCell>>,
    disks: FxHashMap<DeviceId, (BusyTime, RunSampler)>,
    sampler: Sampler,
}

#[derive(Default)]
struct OpenCell {
    stats: IoStats,
    latency_ns: Tally,
    queue_ns: Tally,
    device_ns: Tally,
    request_bytes: Runs,
    streams: Streams,
    /// What it takes to be among `stats.slowest`, which lie in another cache line.
    slow_ns: u64,
    longest: Longest,
    active_ns: u64,
}

impl BlockAggregator {
    #[inline(always)]
    pub fn add(&mut self, record: &BlockRecord, clock: Clock) {
        let has = |flag: u8| record.flags & flag != 0;
        if has(REQUEST) && has(TIMED) {
            let issued_ns = record.ended_ns.saturating_sub(record.device_ns);
            let (busy, runs) = get_or_default!(self.disks, record.request_device);
            busy.add(issued_ns, record.ended_ns);
            runs.add(record.ended_ns, record.device_ns);
        }
        if has(BIO) {
            let cell = get_or_default!(self.cells, bio_cell(record));
            cell.add_bio(record, clock);
            if record.flags & UNSEEN == 0 && self.sampler.takes_next() {
                self.sampler.add(bio_cell(record), example(record, clock));
            }
            if has(REQUEST) && is_with_its_bio(record) {
                return cell.add_request(record);
            }
        }
        if has(REQUEST) {
            self.cells.entry(request_cell(record)).or_default().add_request(record);
        }
    }

    /// Adds one bucket of the overflow map. `record` has what its records have in common.
    pub fn add_aggregate(
        &mut self,
        record: &BlockRecord,
        measured: u8,
        sums: &Aggregate,
        bucket: &Histogram,
    ) {
        if record.flags & BIO != 0 {
            let stats = &mut self.cells.entry(bio_cell(record)).or_default().stats;
            match measured {
                measure::TOTALS => {
                    match record.status {
                        status::OK => stats.bytes += sums.bytes,
                        _ => stats.errors += sums.count,
                    }
                    stats.aggregated += sums.count;
                    // Until their times turn up, for which the map may have had no room.
                    stats.untimed += sums.count;
                }
                measure::LATENCY => {
                    stats.untimed = stats.untimed.saturating_sub(sums.count);
                    stats.latency_ns.merge(bucket);
                }
                measure::QUEUE => {
                    stats.queue_ns.merge(bucket);
                    stats.layers.add(layers(sums.sum + sums.layers_ns[2], sums.layers_ns));
                }
                _ => {}
            }
        }
        if record.flags & REQUEST != 0 {
            let stats = &mut self.cells.entry(request_cell(record)).or_default().stats;
            match measured {
                measure::TOTALS => {
                    stats.request_bytes.merge(bucket);
                    stats.retries += sums.retries;
                    stats.aggregated_requests += sums.count;
                }
                measure::DEVICE => stats.device_ns.merge(bucket),
                _ => {}
            }
        }
    }

    /// Moves what has been added since the last call into a new interval.
    pub fn move_into(&mut self, interval: &mut Interval, clock: Clock) {
        let (counts, now_ns) = (&mut interval.counts, interval.end_ns);
        interval.sampled = self.sampler.take();
        let keeps_idle = self.cells.len() <= IDLE_CELLS_KEPT;
        let notable_ns =
            examples::notable_ns(self.cells.values().flat_map(|open| &open.stats.slowest));
        self.cells.retain(|cell, open| {
            let mut stats = open.take();
            stats.slowest.retain(|io| {
                open.longest.admit(io.latency_ns) || io.latency_ns >= notable_ns[&io.device]
            });
            if stats.ios() + stats.requests() != 0 {
                open.active_ns = now_ns;
                counts.io.insert(*cell, stats);
            }
            open.active_ns == now_ns || keeps_idle && now_ns - open.active_ns < IDLE_CELL_NS
        });
        let elapsed_ns = now_ns - interval.start_ns;
        let kept_ns = if self.disks.len() > DISKS_KEPT { IDLE_CELL_NS } else { IDLE_DISK_NS };
        self.disks.retain(|disk, (busy, runs)| {
            let run = runs.take(clock.monotonic_ns + now_ns, elapsed_ns);
            counts.request_runs.extend(run.map(|run| (Server::Disk(*disk), vec![run])));
            if let busy_ns @ 1.. = busy.take_ns() {
                counts.busy_ns.insert(*disk, busy_ns);
            }
            now_ns < clock.since_start(busy.last_end_ns()) + kept_ns
        });
    }
}

impl OpenCell {
    #[inline(always)]
    fn add_bio(&mut self, record: &BlockRecord, clock: Clock) {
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
        if record.flags & TIMED != 0 {
            let layers = layers(record.latency_ns, record.layers_ns());
            self.queue_ns.add(record.latency_ns - layers.device_ns);
            stats.layers.add(layers);
        }
        if record.latency_ns >= self.slow_ns {
            stats.offer_slow(example(record, clock));
            self.slow_ns =
                stats.slowest.get(IoStats::SLOWEST_KEPT - 1).map_or(0, |last| last.latency_ns + 1);
        }
    }

    #[inline(always)]
    fn add_request(&mut self, record: &BlockRecord) {
        self.stats.retries += u64::from(record.retries);
        self.request_bytes.add(record.request_bytes.into());
        if record.flags & TIMED != 0 {
            self.device_ns.add(record.device_ns);
        }
    }

    fn take(&mut self) -> IoStats {
        let mut stats = std::mem::take(&mut self.stats);
        self.slow_ns = 0;
        self.latency_ns.move_into(&mut stats.latency_ns);
        self.queue_ns.move_into(&mut stats.queue_ns);
        self.device_ns.move_into(&mut stats.device_ns);
        self.request_bytes.move_into(&mut stats.request_bytes);
        stats
    }
}

#[cold]
fn example(record: &BlockRecord, clock: Clock) -> SlowIo {
    let BlockRecord { latency_ns, device, sector, bytes, status, queue, retries, .. } = *record;
    let ended_ns = clock.since_start(record.ended_ns);
    let device_ns = (record.flags & TIMED != 0).then(|| record.layers_ns()[2]);
    let nvme_status = record.nvme_status();
    let served_by = ServedBy { device: record.request_device, queue, retries, nvme_status };
    let request = (served_by.device != DeviceId::NONE).then_some(served_by);
    SlowIo { ended_ns, latency_ns, device_ns, device, sector, bytes, status, request }
}

/// The rest of `latency_ns` was spent in stacked drivers.
#[inline]
fn layers(latency_ns: u64, [throttle_ns, scheduler_ns, device_ns]: [u64; 3]) -> Layers {
    let stacked_ns = latency_ns - throttle_ns - scheduler_ns - device_ns;
    Layers { throttle_ns, stacked_ns, scheduler_ns, device_ns }
}

#[inline]
fn bio_cell(record: &BlockRecord) -> Cell {
    let (op, nested) = (Op::from_code(record.op), record.flags & NESTED != 0);
    Cell { owner: record.owner, top: record.top, device: record.device, op, nested }
}

/// Whether the request ends a bio on its own disk, and so counts in that bio's cell.
#[inline]
fn is_with_its_bio(record: &BlockRecord) -> bool {
    record.flags & BIO != 0 && record.device.disk() == record.request_device
}

fn request_cell(record: &BlockRecord) -> Cell {
    if is_with_its_bio(record) {
        return bio_cell(record);
    }
    Cell {
        top: if record.flags & COPY == 0 { record.top } else { DeviceId::NONE },
        // Keeps the partition, which a request does not know.
        device: [record.device, record.top]
            .into_iter()
            .find(|device| device.disk() == record.request_device)
            .unwrap_or(record.request_device),
        nested: record.top.disk() != record.request_device,
        ..bio_cell(record)
    }
}
