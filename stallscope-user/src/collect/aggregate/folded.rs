//! Adds the buckets that the kernel side folded records into.

use stallscope_common::{
    FoldKey, Folded, Measure, Record, RecordKind,
    record_flags::{BIO, REQUEST},
    status,
};

use super::{Aggregator, bio_cell, layers, request_cell};
use crate::model::Histogram;

const TOTALS: u8 = Measure::RequestBytes as u8;
const LATENCY: u8 = Measure::Latency as u8;
const QUEUE: u8 = Measure::Queue as u8;

impl Aggregator {
    /// A record's totals have to come before its times.
    pub fn add_folded(&mut self, key: &FoldKey, folded: &Folded, now_ns: u64) {
        let record = Record { ended_ns: self.clock.monotonic_ns + now_ns, ..key.record() };
        let bucket = Histogram {
            buckets: vec![(key.bucket, folded.count)],
            sum: folded.sum,
            max: folded.max,
        };
        let [bytes, _, sized] = folded.extras;
        match (key.kind, key.measure) {
            (kind, _) if kind == RecordKind::Block as u8 => {
                self.add_folded_block(&record, key.measure, folded, &bucket)
            }
            (kind, TOTALS) if kind == RecordKind::Wait as u8 => {
                self.waits.add_folded_sizes(&record, folded.count, sized, bytes)
            }
            (kind, LATENCY) if kind == RecordKind::Wait as u8 => {
                self.waits.add_folded_times(&record, &bucket)
            }
            (kind, TOTALS) if kind == RecordKind::TargetCommand as u8 => {
                self.nvme.count_target_commands(&record, folded.count, bytes)
            }
            (kind, LATENCY) if kind == RecordKind::TargetCommand as u8 => {
                self.nvme.add_target_times(&record, &bucket)
            }
            // Failovers and events, which are few.
            (_, TOTALS) => (0..folded.count).for_each(|_| self.add(&record)),
            _ => {}
        }
    }

    fn add_folded_block(
        &mut self,
        record: &Record,
        measure: u8,
        folded: &Folded,
        bucket: &Histogram,
    ) {
        let (count, [bytes, retries, _]) = (folded.count, folded.extras);
        if record.flags & BIO != 0 {
            let stats = &mut self.cells.entry(bio_cell(record)).or_default().stats;
            match measure {
                TOTALS => {
                    let is_good = record.status == status::OK;
                    *(if is_good { &mut stats.bytes } else { &mut stats.errors }) +=
                        if is_good { bytes } else { count };
                    stats.folded += count;
                    // Until their times turn up, for which the map may have had no room.
                    stats.untimed += count;
                }
                LATENCY => {
                    stats.untimed = stats.untimed.saturating_sub(count);
                    stats.latency_ns.merge(bucket);
                }
                QUEUE => {
                    stats.queue_ns.merge(bucket);
                    stats.layers.add(layers(folded.sum + folded.extras[2], folded.extras));
                }
                _ => {}
            }
        }
        if record.flags & REQUEST != 0 {
            let stats = &mut self.cells.entry(request_cell(record)).or_default().stats;
            match measure {
                TOTALS => {
                    stats.request_bytes.merge(bucket);
                    stats.retries += retries;
                    stats.folded_requests += count;
                    self.nvme.count_outcomes(record, count);
                }
                LATENCY | QUEUE => {}
                _ => stats.device_ns.merge(bucket),
            }
        }
    }
}
