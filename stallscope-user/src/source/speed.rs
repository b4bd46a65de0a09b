//! Times the aggregator on made-up records.

use std::{hint::black_box, time::Instant};

use stallscope_common::{
    CompactRecord,
    record_flags::{BIO, NVME, REQUEST, TIMED},
};

use super::{aggregator::Aggregator, clock::Clock};
use crate::model::{DeviceId, Interval, OwnerId, SECOND_NS};

/// Two seconds of a node that does ten million reads a second on eight NVMe drives, with each of
/// 1,000 processes on one drive. Closing the intervals counts too.
pub fn records_per_second() -> f64 {
    const RING: u64 = 50_000;
    const RINGS_PER_INTERVAL: u64 = 50;
    const INTERVALS: u64 = 8;
    let scatter = |index: u64, salt: u64| {
        let mixed = (index ^ salt).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
    };
    let compact = |index| {
        let process = scatter(index, 1) % 1000;
        let (device, device_ns) =
            (DeviceId::new(1 + process % 8, 0), 60_000 + (scatter(index, 2) % 400_000) as u32);
        CompactRecord {
            owner: OwnerId::process(1000 + process as u32, process << 30),
            ended_ns: 100 * index,
            sector: 8 * scatter(index, 3),
            latency_ns: device_ns + 1000 + (scatter(index, 4) % 20_000) as u32,
            device_ns,
            scheduler_ns: 1000,
            bytes: 4096,
            device,
            request_device: device,
            top: device,
            queue: (process % 64) as u16,
            op: 0,
            flags: BIO | REQUEST | TIMED | NVME,
        }
    };
    let (ring, clock): (Vec<CompactRecord>, _) = ((0..RING).map(compact).collect(), Clock::now());
    let (mut aggregator, started) = (Aggregator::new(clock), Instant::now());
    for turn in 0..INTERVALS * RINGS_PER_INTERVAL {
        let offset_ns = clock.monotonic_ns + turn * RING * 100;
        for compact in black_box(&ring) {
            aggregator
                .add_compact(&CompactRecord { ended_ns: compact.ended_ns + offset_ns, ..*compact });
        }
        if (turn + 1).is_multiple_of(RINGS_PER_INTERVAL) {
            let end_ns = (turn + 1) / RINGS_PER_INTERVAL * SECOND_NS / 4;
            let mut interval = Interval { end_ns, ..Interval::default() };
            aggregator.move_into(&mut interval);
            let requests: u64 = interval.counts.io.values().map(|stats| stats.requests()).sum();
            assert_eq!(requests, RING * RINGS_PER_INTERVAL);
        }
    }
    (INTERVALS * RINGS_PER_INTERVAL * RING) as f64 / started.elapsed().as_secs_f64()
}
