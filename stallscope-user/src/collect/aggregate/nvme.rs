//! Folds what the NVMe probes add to the records: queues, failures, events, and the target's side.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stallscope_common::{
    Record,
    record_flags::{NVME, TIMED},
    status,
};

use super::tally::Tally;
use crate::model::{
    DeviceId, Event, EventKind, Failure, Histogram, Interval, Op, TargetCell, TargetStats,
};

/// A controller that floods the host with events must not flood the report.
const EVENTS_PER_INTERVAL: usize = 64;

#[derive(Default)]
pub struct NvmeAggregator {
    queues: FxHashMap<(DeviceId, u16), Tally>,
    failures: BTreeMap<Failure, u64>,
    commands: BTreeMap<(DeviceId, u8), u64>,
    target: FxHashMap<TargetCell, (TargetStats, Tally)>,
    events: Vec<Event>,
}

pub fn nvme_status(record: &Record) -> Option<u16> {
    (record.flags & NVME != 0).then_some(record.nvme_status)
}

impl NvmeAggregator {
    #[inline]
    pub fn add_request(&mut self, record: &Record) {
        self.count_outcomes(record, 1);
        if record.flags & (NVME | TIMED) == NVME | TIMED {
            // Queue 0 is the admin queue, which the block layer keeps apart.
            let queue = if record.request_device.controller_instance().is_some() {
                0
            } else {
                record.queue + 1
            };
            self.queues.entry((record.request_device, queue)).or_default().add(record.device_ns);
        }
    }

    #[inline]
    pub fn count_outcomes(&mut self, record: &Record, count: u64) {
        if record.status != status::OK || record.nvme_status != 0 {
            self.add_failures(record, count);
        }
        if record.op == Op::Passthrough as u8 && record.flags & (NVME | TIMED) == NVME | TIMED {
            *self.commands.entry((record.request_device, record.detail as u8)).or_default() +=
                count;
        }
    }

    fn add_failures(&mut self, record: &Record, count: u64) {
        let failure = Failure {
            device: record.request_device,
            status: record.status,
            nvme_status: nvme_status(record),
        };
        *self.failures.entry(failure).or_default() += count;
    }

    pub fn add_failover(&mut self, record: &Record, at_ns: u64) {
        self.add_failures(record, 1);
        let of_path = self.events.iter_mut().filter(|event| event.device == record.request_device);
        match of_path.map(|event| &mut event.kind).next_back() {
            Some(EventKind::Failover { requests, .. }) => *requests += 1,
            _ => self.add_event(
                record,
                at_ns,
                EventKind::Failover { requests: 1, nvme_status: nvme_status(record) },
            ),
        }
    }

    pub fn add_event(&mut self, record: &Record, at_ns: u64, kind: EventKind) {
        if self.events.len() < EVENTS_PER_INTERVAL {
            self.events.push(Event { at_ns, device: record.request_device, kind });
        }
    }

    fn target_cell(&mut self, record: &Record) -> &mut (TargetStats, Tally) {
        let cell = TargetCell {
            controller: record.device.0,
            nsid: record.detail,
            op: Op::from_code(record.op),
        };
        self.target.entry(cell).or_default()
    }

    pub fn add_target_command(&mut self, record: &Record) {
        self.count_target_commands(record, 1, record.bytes.into());
        self.target_cell(record).1.add(record.latency_ns);
    }

    pub fn count_target_commands(&mut self, record: &Record, count: u64, bytes: u64) {
        let (stats, _) = self.target_cell(record);
        match record.nvme_status {
            0 => stats.bytes += bytes,
            _ => stats.errors += count,
        }
    }

    pub fn add_target_times(&mut self, record: &Record, times_ns: &Histogram) {
        self.target_cell(record).0.service_ns.merge(times_ns);
    }

    pub fn move_into(&mut self, interval: &mut Interval) {
        let Self { queues, failures, commands, target, events } = std::mem::take(self);
        let counts = &mut interval.counts;
        counts.queue_device_ns =
            queues.into_iter().map(|(queue, mut tally)| (queue, tally.take())).collect();
        counts.target = target
            .into_iter()
            .map(|(cell, (mut stats, mut tally))| {
                tally.move_into(&mut stats.service_ns);
                (cell, stats)
            })
            .collect();
        (counts.failures, counts.commands, interval.events) = (failures, commands, events);
    }
}
