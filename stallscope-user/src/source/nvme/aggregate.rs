//! Sums what the NVMe probes add to the records: queues, failures, events, and the target's side.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stallscope_common::{
    AsyncEventRecord, BlockRecord, FailoverRecord, TargetCommand, TargetRecord,
    record_flags::{NVME, TIMED},
    status,
};

use crate::model::{
    DeviceId, Event, EventKind, Failure, Histogram, Interval, Op, TargetCell, TargetStats,
};
use crate::source::tally::Tally;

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

impl NvmeAggregator {
    #[inline(always)]
    pub fn add_request(&mut self, record: &BlockRecord) {
        self.count_outcomes(record, 1);
        if record.flags & (NVME | TIMED) == NVME | TIMED {
            // Queue 0 is the admin queue, which the block layer keeps apart.
            let is_admin = record.request_device.controller_instance().is_some();
            let queue = if is_admin { 0 } else { record.queue + 1 };
            self.queues.entry((record.request_device, queue)).or_default().add(record.device_ns);
        }
    }

    #[inline(always)]
    pub fn count_outcomes(&mut self, record: &BlockRecord, count: u64) {
        if record.status != status::OK || record.nvme_status != 0 {
            self.add_failures(record.request_device, record.status, record.nvme_status(), count);
        }
        if record.op == Op::Passthrough as u8 && record.flags & (NVME | TIMED) == NVME | TIMED {
            *self.commands.entry((record.request_device, record.opcode)).or_default() += count;
        }
    }

    #[cold]
    fn add_failures(&mut self, device: DeviceId, status: u8, nvme_status: Option<u16>, count: u64) {
        *self.failures.entry(Failure { device, status, nvme_status }).or_default() += count;
    }

    pub fn add_failover(&mut self, record: &FailoverRecord, at_ns: u64) {
        let device = record.path;
        let nvme_status = (record.has_nvme_status != 0).then_some(record.nvme_status);
        self.add_failures(device, record.status, nvme_status, 1);
        let of_path = self.events.iter_mut().filter(|event| event.device == device);
        match of_path.map(|event| &mut event.kind).next_back() {
            Some(EventKind::Failover { requests, .. }) => *requests += 1,
            _ => self.add_event(device, at_ns, EventKind::Failover { requests: 1, nvme_status }),
        }
    }

    pub fn add_async_event(&mut self, record: &AsyncEventRecord, at_ns: u64) {
        self.add_event(record.controller, at_ns, EventKind::AsyncEvent(record.result));
    }

    fn add_event(&mut self, device: DeviceId, at_ns: u64, kind: EventKind) {
        if self.events.len() < EVENTS_PER_INTERVAL {
            self.events.push(Event { at_ns, device, kind });
        }
    }

    fn target_cell(&mut self, command: &TargetCommand) -> &mut (TargetStats, Tally) {
        let TargetCommand { controller, nsid, op, .. } = *command;
        self.target.entry(TargetCell { controller, nsid, op: Op::from_code(op) }).or_default()
    }

    pub fn add_target_command(&mut self, record: &TargetRecord) {
        self.count_target_commands(&record.command, 1, record.bytes.into());
        self.target_cell(&record.command).1.add(record.service_ns);
    }

    pub fn count_target_commands(&mut self, command: &TargetCommand, count: u64, bytes: u64) {
        let (stats, _) = self.target_cell(command);
        match command.nvme_status {
            0 => stats.bytes += bytes,
            _ => stats.errors += count,
        }
    }

    pub fn add_target_times(&mut self, command: &TargetCommand, times_ns: &Histogram) {
        self.target_cell(command).0.service_ns.merge(times_ns);
    }

    pub fn move_into(&mut self, interval: &mut Interval) {
        let Self { queues, failures, commands, target, events } = std::mem::take(self);
        let counts = &mut interval.counts;
        counts.queue_device_ns =
            queues.into_iter().map(|(queue, mut tally)| (queue, tally.take())).collect();
        for (cell, (mut stats, mut tally)) in target {
            tally.move_into(&mut stats.service_ns);
            counts.target.insert(cell, stats);
        }
        (counts.failures, counts.commands, interval.events) = (failures, commands, events);
    }
}
