//! Hands each of the kernel's records to the source that sums it.

use stallscope_common::{
    Aggregate, BlockRecord, CompactRecord, Grouped, OverflowKey, Record, measure,
    record_flags::{BIO, NVME, REQUEST, TIMED},
};

use super::{
    block::aggregate::BlockAggregator,
    bpf::cpu_rings::CpuRecord,
    clock::Clock,
    nvme::aggregate::NvmeAggregator,
    sched::{stretches::StretchAggregator, waits::WaitAggregator},
};
use crate::model::{Histogram, Interval};

#[derive(Default)]
pub struct Aggregator {
    clock: Clock,
    block: BlockAggregator,
    nvme: NvmeAggregator,
    pub waits: WaitAggregator,
    pub stretches: StretchAggregator,
}

impl Aggregator {
    pub fn new(clock: Clock) -> Self {
        Self { clock, ..Self::default() }
    }

    #[inline]
    pub fn add_from_cpu_ring(&mut self, record: CpuRecord) {
        match record {
            CpuRecord::Block(compact) => self.add_compact(compact),
            CpuRecord::Wait(record) => self.waits.add(record),
        }
    }

    pub fn add_compact(&mut self, compact: &CompactRecord) {
        const PLAIN: u8 = BIO | REQUEST | TIMED;
        if compact.flags & !NVME == PLAIN {
            // The fixed flags let the compiler leave out most of the branches.
            self.add_block(&BlockRecord { flags: compact.flags & NVME | PLAIN, ..compact.into() });
        } else {
            self.add(Record::Block(&compact.into()));
        }
    }

    #[inline]
    pub fn add(&mut self, record: Record) {
        let at_ns = self.clock.since_start(record.ended_ns());
        match record {
            Record::Block(record) => self.add_block(record),
            Record::Wait(record) => self.waits.add(record),
            Record::Failover(record) => self.nvme.add_failover(record, at_ns),
            Record::AsyncEvent(record) => self.nvme.add_async_event(record, at_ns),
            Record::Target(record) => self.nvme.add_target_command(record),
        }
    }

    #[inline(always)]
    fn add_block(&mut self, record: &BlockRecord) {
        if record.flags & REQUEST != 0 {
            self.nvme.add_request(record);
        }
        self.block.add(record, self.clock);
    }

    /// Adds one entry of the overflow map. A record's totals have to come before its times.
    pub fn add_aggregate(&mut self, key: &OverflowKey, sums: &Aggregate, now_ns: u64) {
        let bucket =
            Histogram { buckets: vec![(key.bucket, sums.count)], sum: sums.sum, max: sums.max };
        let (is_total, each) = (key.measure == measure::TOTALS, 0..sums.count);
        match key.grouped() {
            Grouped::Block(record) => {
                self.block.add_aggregate(&record, key.measure, sums, &bucket);
                if is_total && record.flags & REQUEST != 0 {
                    self.nvme.count_outcomes(&record, sums.count);
                }
            }
            Grouped::Wait(wait) if is_total => {
                self.waits.add_aggregated_sizes(key.owner, &wait, sums)
            }
            Grouped::Wait(wait) => self.waits.add_aggregated_times(key.owner, &wait, &bucket),
            Grouped::Target(command) if is_total => {
                self.nvme.count_target_commands(&command, sums.count, sums.bytes)
            }
            Grouped::Target(command) => self.nvme.add_target_times(&command, &bucket),
            Grouped::Failover(record) => each.for_each(|_| self.nvme.add_failover(&record, now_ns)),
            Grouped::AsyncEvent(record) => {
                each.for_each(|_| self.nvme.add_async_event(&record, now_ns))
            }
        }
    }

    /// Moves what has been added since the last call into a new interval.
    pub fn move_into(&mut self, interval: &mut Interval) {
        self.nvme.move_into(interval);
        self.stretches.move_into(interval, |key| self.waits.peer(key));
        self.waits.move_into(interval, self.clock);
        self.block.move_into(interval, self.clock);
    }
}
