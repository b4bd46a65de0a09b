//! Sums up the records of one rank's calls.

use stallscope_common::CudaRecord;

use crate::model::{Arrival, CudaCall, CudaCell, Interval, OwnerId};
use crate::source::clock::Clock;

/// PyTorch's blocking copy is an asynchronous one, and a synchronize within this time.
const FOLLOWS_WITHIN_NS: u64 = 200_000;

#[derive(Default)]
pub struct Calls {
    /// The latest collective, until a synchronize has waited for it.
    collective_ns: Option<u64>,
    /// When the main thread's last call returned, if that was a copy to the GPU.
    copied_ns: Option<u64>,
}

impl Calls {
    pub fn add(&mut self, owner: OwnerId, record: &CudaRecord, clock: Clock, into: &mut Interval) {
        let CudaRecord { started_ns, returned_ns, .. } = *record;
        let Some(&call) = CudaCall::ALL.get(usize::from(record.call)) else { return };
        let stats = into.counts.cuda.entry(CudaCell { owner, call }).or_default();
        if returned_ns == 0 {
            stats.calls += 1;
            stats.bytes = stats.bytes.saturating_add(record.bytes);
            self.collective_ns =
                (call == CudaCall::Collective).then_some(started_ns).or(self.collective_ns);
            return;
        }
        let length_ns = returned_ns - started_ns;
        stats.timed += 1;
        stats.time_ns += length_ns;
        if call == CudaCall::FileRead {
            stats.latency_ns.add(length_ns);
        }
        let is_wait = call == CudaCall::Synchronize;
        if let Some(arrived_ns) = self.collective_ns.take_if(|ns| is_wait && *ns <= started_ns) {
            let [arrived_ns, released_ns] =
                [arrived_ns, returned_ns].map(|ns| clock.since_start(ns));
            into.arrivals.push(Arrival { owner, arrived_ns, released_ns });
        }
        if owner.pid() == Some(record.tid) {
            let ends_copy = is_wait && self.copied_ns >= Some(started_ns - FOLLOWS_WITHIN_NS);
            self.copied_ns = (call == CudaCall::CopyToGpu).then_some(returned_ns);
            let call = if ends_copy { CudaCall::CopyToGpu } else { call };
            into.counts.cuda.entry(CudaCell { owner, call }).or_default().blocking_ns += length_ns;
        }
    }
}
