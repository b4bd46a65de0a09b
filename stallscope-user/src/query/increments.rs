//! What one interval adds, for the metrics and the exports. The trace has absorbed the interval.

use std::{collections::BTreeMap, ops::Range};

use super::{
    figures::OpFigures,
    rows::{cuda::CudaRow, events::EventRow, quality::unattributed_requests},
    trace::Trace,
};
use crate::diagnose::{Cause, Judged};
use crate::model::{
    Arrival, Cell, CudaCall, Device, DeviceId, Event, Interval, IoStats, NvmeFacts, Op, OwnerId,
    SlowIo, Source,
};
use crate::store::{Mean, Subject, utilization_samples};

/// What a job lost, which counts for each of its GPUs.
pub struct StalledGpu {
    pub gpu: u32,
    pub rank: OwnerId,
    pub judged_s: f64,
    /// The delays can overlap.
    pub lost_s: [(Cause, f64); 4],
    pub data_s: f64,
    pub unexplained_s: f64,
    /// Of the job, at the end of the time.
    pub steps_per_s: Option<f64>,
    /// The share of the job's collectives that this rank reached last.
    pub last: Option<f64>,
}

/// One kind of call of one rank, while its probes were attached.
pub struct CudaIncrement {
    pub rank: OwnerId,
    pub call: CudaCall,
    pub watched_s: f64,
    pub calls: u64,
    pub bytes: u64,
    pub time_s: f64,
}

/// Of the whole node, at the interval's end.
pub struct Trouble {
    pub unattributed_requests: u64,
    pub hung_ios: usize,
    pub blocked_threads: usize,
}

/// Each I/O once: on the device that it was submitted to.
pub fn submitted_io(interval: &Interval) -> impl Iterator<Item = (&Cell, &IoStats)> {
    interval.counts.io.iter().filter(|(cell, stats)| !cell.nested && stats.ios() != 0)
}

/// For each GPU, the seconds that it idled and the seconds that its samples cover.
pub fn gpu_seconds(interval: &Interval) -> impl Iterator<Item = (u32, [f64; 2])> {
    let mut means: BTreeMap<u32, Mean> = BTreeMap::new();
    utilization_samples(interval)
        .for_each(|sample| means.entry(sample.gpu).or_default().add(sample, 0, u64::MAX));
    means.into_iter().filter_map(|(gpu, mean)| {
        let covered_s = mean.covered_ns() as f64 / 1e9;
        Some((gpu, [covered_s * (1.0 - mean.share()?), covered_s]))
    })
}

impl Trace {
    pub fn stalled_gpus(&self, span: Range<u64>) -> Vec<StalledGpu> {
        let mut stalled = Vec::new();
        for job in self.store.traced_jobs().filter(|_| !self.header().is_off(Source::Sched)) {
            let Judged { sum, judgement, .. } =
                Judged::new(&self.timeline(job).slices(span.clone()));
            let Some(found) = judgement else { continue };
            // As judged time, it would pass for time without a stall.
            let judged_s = if found.cause() == Cause::Unknown { 0.0 } else { sum.covered };
            let lost_s = found.savings().map(|(cause, share)| (cause, (share * judged_s).max(0.0)));
            let data_s = (found.data * judged_s).max(0.0);
            let unexplained_s = (found.unexplained * sum.covered).max(0.0);
            let steps_per_s =
                self.tracker.steps(job, span.clone(), judgement).map(|steps| steps.per_s());
            // Each GPU once, though a job may have several processes on it, in turn or together.
            let gpus_of =
                |rank| self.gpus_of(Subject::Owner(rank)).into_iter().map(move |gpu| (gpu, rank));
            let gpus = BTreeMap::from_iter(job.ranks.iter().copied().flat_map(gpus_of));
            let shares = self.tracker.last_shares(job, span.clone()).into_iter().flatten();
            let last = BTreeMap::from_iter(job.ranks.iter().zip(shares));
            for (gpu, rank) in gpus {
                stalled.push(StalledGpu {
                    gpu,
                    rank,
                    judged_s,
                    lost_s,
                    data_s,
                    unexplained_s,
                    steps_per_s,
                    last: last.get(&rank).copied(),
                });
            }
        }
        stalled
    }

    pub fn cuda_increments(&self, interval: &Interval) -> Vec<CudaIncrement> {
        let selected = interval.counts.cuda.iter().filter(|(cell, _)| self.is_selected(cell.owner));
        Vec::from_iter(selected.map(|(cell, stats)| CudaIncrement {
            rank: cell.owner,
            call: cell.call,
            watched_s: stats.undisturbed_ns() as f64 / 1e9,
            calls: stats.calls,
            bytes: stats.bytes,
            time_s: stats.time_ns as f64 / 1e9,
        }))
    }

    /// Of each selected rank whose calls were watched in the interval.
    pub fn cuda_rows(&self, interval: &Interval) -> Vec<(OwnerId, CudaRow)> {
        let ranks =
            self.store.scope().judged().ranks.keys().filter(|rank| self.is_selected(**rank));
        let length_ns = interval.end_ns - interval.start_ns;
        ranks
            .filter_map(|&rank| {
                Some((rank, CudaRow::of_counts(&interval.counts, length_ns, rank)?))
            })
            .collect()
    }

    pub fn arrivals<'a>(&self, interval: &'a Interval) -> impl Iterator<Item = &'a Arrival> {
        interval.arrivals.iter().filter(|arrival| self.is_selected(arrival.owner))
    }

    pub fn trouble(&self, interval: &Interval) -> Trouble {
        Trouble {
            unattributed_requests: unattributed_requests(self.store.scope(), &interval.counts),
            hung_ios: self.store.catalog().in_flight.hung.len(),
            blocked_threads: self.store.catalog().blocked.len(),
        }
    }

    /// All that were ever seen, used or not.
    pub fn nvme_devices(&self) -> impl Iterator<Item = (DeviceId, &Device, &NvmeFacts)> {
        let devices = self.store.catalog().devices.iter();
        devices.filter_map(|(id, device)| Some((*id, device, device.nvme.as_ref()?)))
    }

    /// Those of the devices that are shown.
    pub fn events<'a>(
        &self,
        interval: &'a Interval,
    ) -> impl Iterator<Item = (&'a Event, EventRow)> {
        let shown = interval.events.iter().filter(|event| self.store.shows_event(event));
        shown.map(|event| (event, EventRow::new(&self.store, event)))
    }

    /// Each sample of a shown GPU's utilization: the GPU, its start, and its value in percent.
    pub fn utilization_percent(&self, interval: &Interval) -> Vec<(u32, u64, f64)> {
        let shown =
            utilization_samples(interval).filter(|sample| self.shown_gpus().contains(&sample.gpu));
        shown.map(|sample| (sample.gpu, sample.start_ns, sample.value as f64 / 10.0)).collect()
    }

    /// The reads and the writes of each shown device and selected process.
    pub fn flows(&self, interval: &Interval) -> Vec<(Subject, Op, OpFigures)> {
        let (scope, length_ns) = (self.store.scope(), interval.end_ns - interval.start_ns);
        let owners = scope.active_owners(&interval.counts).into_iter().map(Subject::Owner);
        let subjects = scope.devices.iter().copied().map(Subject::Device).chain(owners);
        let flow = |subject, op| {
            let stats = scope.stats_with_waits(&interval.counts, subject, op);
            (subject, op, OpFigures::over(length_ns, false, &stats))
        };
        subjects.flat_map(|subject| [Op::Read, Op::Write].map(|op| flow(subject, op))).collect()
    }

    /// The I/Os that the interval has whole, by their start. True marks the slowest, and false the sampled.
    pub fn single_ios<'a>(&self, interval: &'a Interval) -> Vec<(bool, &'a Cell, &'a SlowIo)> {
        let mut ios = Vec::new();
        for (cell, stats) in &interval.counts.io {
            ios.extend(stats.slowest.iter().map(|io| (true, cell, io)));
        }
        ios.extend(interval.sampled.iter().map(|one| (false, &one.cell, &one.io)));
        ios.retain(|(_, cell, _)| !cell.nested && self.shown_devices().contains(&cell.device));
        ios.sort_by_key(|(.., io)| io.started_ns());
        ios
    }
}
