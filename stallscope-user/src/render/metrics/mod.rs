//! Prometheus metrics. Labels that dcgm-exporter has too go by its names for them.

mod definitions;
mod registry;

use std::{collections::BTreeMap, time::Duration};

use stallscope_common::status;

use self::{
    definitions::*,
    registry::{Labels, Registry},
};
use super::units;
use crate::model::{DeviceId, DeviceKind, Interval, OwnerId, SECOND_NS, Usage, WaitTarget};
use crate::query::{
    CudaIncrement, SETTLED_AFTER_NS, StalledGpu, Subject, Trace, WaitKind, gpu_seconds,
    submitted_io,
};

/// Long enough for the loader's and the trainer's times to even out.
const SHORTEST_JUDGED_NS: u64 = 2 * SECOND_NS;

#[derive(Clone, Copy, Default)]
pub struct RecorderHealth {
    pub errors: u64,
    /// For how long its disk has not answered.
    pub blocked: Duration,
}

pub struct Metrics {
    registry: Registry,
    expiry_ns: u64,
    judged_until_ns: u64,
    /// When each NVMe path that is gone went.
    removals_ns: BTreeMap<DeviceId, u64>,
}

fn label(name: &str, value: &str) -> Labels {
    Labels::default().and(name, value)
}

/// A job that no scheduler runs goes by a PID, so it has no label.
fn workload(trace: &Trace, owner: OwnerId) -> Labels {
    let identity = trace.identity(owner);
    let named = identity.pod.as_deref().and_then(|pod| pod.split_once('/'));
    let (namespace, pod) = named.unwrap_or(("", identity.pod_uid.as_deref().unwrap_or_default()));
    label("hpc_job", identity.slurm_job.as_deref().unwrap_or_default())
        .and("namespace", namespace)
        .and("pod", pod)
}

fn with_gpu(labels: Labels, trace: &Trace, index: u32) -> Labels {
    let uuid = trace.gpu(index).and_then(|gpu| gpu.uuid.as_deref());
    labels.and("gpu", &index.to_string()).and("UUID", uuid.unwrap_or_default())
}

impl Metrics {
    pub fn new(most_series: usize, expiry_ns: u64) -> Self {
        let registry = Registry::new(most_series, expiry_ns);
        Self { registry, expiry_ns, judged_until_ns: 0, removals_ns: BTreeMap::new() }
    }

    /// `trace` has absorbed `interval`. Returns the page to serve.
    pub fn update(
        &mut self,
        trace: &Trace,
        interval: &Interval,
        usage: Usage,
        recorder: RecorderHealth,
    ) -> String {
        self.registry.begin_interval(interval.start_ns, interval.end_ns);
        self.add_io(trace, interval);
        self.add_gpus(trace, interval);
        self.add_cuda(trace, interval);
        self.add_nvme(trace, interval);
        self.add_own(trace, interval, usage, recorder);
        self.registry.text()
    }

    fn add_io(&mut self, trace: &Trace, interval: &Interval) {
        let registry = &mut self.registry;
        let on = |labels: Labels, device, op| {
            labels.and("device", trace.device_name(device)).and("op", units::op(op))
        };
        for (cell, stats) in &interval.counts.io {
            let labels = on(Labels::default(), cell.device.disk(), cell.op);
            registry.observe(DEVICE_LATENCY, labels, &stats.device_ns);
        }
        for (cell, stats) in submitted_io(interval) {
            let labels = on(workload(trace, cell.owner), cell.top, cell.op);
            registry.observe(IO_LATENCY, labels.clone(), &stats.latency_ns);
            registry.add(IOS, labels.clone(), stats.ios() as f64);
            registry.add(IO_BYTES, labels.clone(), stats.bytes as f64);
            registry.add(IO_ERRORS, labels, stats.errors as f64);
        }
        for (cell, stats) in &interval.counts.waits {
            let source = match cell.target {
                WaitTarget::Disk(_) => "disk",
                WaitTarget::Filesystem(_) => "filesystem",
                WaitTarget::Peer(_) => "network",
            };
            let mount = trace.mount(cell.target).map_or("", |mount| &mount.path);
            let labels = workload(trace, cell.owner).and("mount", mount).and("source", source);
            let kind = WaitKind::from(cell.access).to_string();
            registry.observe(WAITS, labels.and("op", &kind), &stats.wait_ns);
        }
    }

    fn add_gpus(&mut self, trace: &Trace, interval: &Interval) {
        let registry = &mut self.registry;
        for (gpu, [idle_s, measured_s]) in gpu_seconds(interval) {
            let labels = with_gpu(Labels::default(), trace, gpu);
            registry.add(GPU_IDLE, labels.clone(), idle_s);
            registry.add(GPU_MEASURED, labels, measured_s);
        }
        let settled_ns = interval.end_ns.saturating_sub(SETTLED_AFTER_NS);
        if settled_ns < self.judged_until_ns + SHORTEST_JUDGED_NS {
            return;
        }
        let span = std::mem::replace(&mut self.judged_until_ns, settled_ns)..settled_ns;
        for stalled @ StalledGpu { gpu, rank, judged_s, lost_s, .. } in trace.stalled_gpus(span) {
            let labels = with_gpu(workload(trace, rank), trace, gpu);
            for (cause, seconds) in lost_s {
                registry.add(STALL, labels.clone().and("cause", &cause.to_string()), seconds);
            }
            registry.add(DATA_STALL, labels.clone(), stalled.data_s);
            registry.add(UNEXPLAINED, labels.clone(), stalled.unexplained_s);
            if let Some(per_s) = stalled.steps_per_s {
                registry.add(STEPS, labels.clone(), per_s * judged_s);
            }
            if let Some(share) = stalled.last {
                registry.add(LAST, labels.clone(), share * judged_s);
            }
            registry.add(JUDGED, labels, judged_s);
        }
    }

    fn add_cuda(&mut self, trace: &Trace, interval: &Interval) {
        for CudaIncrement { rank, call, watched_s, calls, bytes, time_s } in
            trace.cuda_increments(interval)
        {
            let Some(&gpu) = trace.gpus_of(Subject::Owner(rank)).first() else { continue };
            let labels =
                with_gpu(workload(trace, rank), trace, gpu).and("call", units::cuda_call(call));
            let values = [
                (CUDA_CALLS, calls as f64),
                (CUDA_BYTES, bytes as f64),
                (CUDA_TIME, time_s),
                (CUDA_WATCHED, watched_s),
            ];
            values
                .into_iter()
                .for_each(|(metric, value)| self.registry.add(metric, labels.clone(), value));
        }
    }

    fn add_nvme(&mut self, trace: &Trace, interval: &Interval) {
        let registry = &mut self.registry;
        self.removals_ns.retain(|id, _| trace.device(*id).is_some());
        // A name that is used again goes to its latest device.
        let paths = trace
            .nvme_devices()
            .filter(|(_, device, _)| matches!(device.kind, DeviceKind::Disk | DeviceKind::Path));
        let paths =
            BTreeMap::from_iter(paths.map(|(id, device, facts)| (&device.name, (id, facts))));
        for (name, (id, facts)) in paths {
            let Some(state) = &facts.state else { continue };
            if facts.is_removed()
                && interval.end_ns
                    > *self.removals_ns.entry(id).or_insert(interval.end_ns) + self.expiry_ns
            {
                continue;
            }
            let labels = label("device", name);
            registry.set(PATH_UP, labels.clone(), u8::from(facts.is_usable()).into());
            let ana_state = facts.ana_state.as_deref().unwrap_or_default();
            registry.set(
                PATH_STATE,
                labels.clone().and("state", state).and("ana_state", ana_state),
                1.0,
            );
            // So that the first error shows as an increase.
            for outcome in ["failed", "recovered"] {
                registry.add(NVME_ERRORS, labels.clone().and("outcome", outcome), 0.0);
            }
        }
        for (failure, count) in &interval.counts.failures {
            if let Some(device) = trace.device(failure.device)
                && device.nvme.is_some()
            {
                let outcome = if failure.status == status::OK { "recovered" } else { "failed" };
                let labels = label("device", &device.name).and("outcome", outcome);
                registry.add(NVME_ERRORS, labels, *count as f64);
            }
        }
        let present = trace.nvme_devices().filter(|(.., facts)| !facts.is_removed());
        for (_, device, _) in present {
            for kind in ["failover", "outage", "state", "ana_state"] {
                registry.add(NVME_EVENTS, label("device", &device.name).and("kind", kind), 0.0);
            }
        }
        for (_, row) in trace.events(interval) {
            registry.add(NVME_EVENTS, label("device", &row.device).and("kind", row.kind), 1.0);
        }
    }

    fn add_own(
        &mut self,
        trace: &Trace,
        interval: &Interval,
        usage: Usage,
        recorder: RecorderHealth,
    ) {
        let (registry, losses) = (&mut self.registry, interval.counts.losses);
        for (kind, count) in [
            ("requests", losses.requests),
            ("ios", losses.bios),
            ("waits", losses.waits),
            ("switches", losses.switches),
            ("wakeups", losses.wakeups),
            ("processes", losses.processes),
            ("probe_runs", losses.skipped_probe_runs),
        ] {
            registry.add(LOST, label("kind", kind), count as f64);
        }
        let (header, trouble) = (trace.header(), trace.trouble(interval));
        registry.add(UNATTRIBUTED, Labels::default(), trouble.unattributed_requests as f64);
        registry.set(BUILD, label("version", &header.release).and("host", &header.host), 1.0);
        let values = [
            (HUNG, trouble.hung_ios as f64),
            (BLOCKED, trouble.blocked_threads as f64),
            (CPU, usage.cpu_ns as f64 / 1e9),
            (OVERFLOWS, registry.overflows as f64),
            (RECORDING_ERRORS, recorder.errors as f64),
            (RECORDING_BLOCKED, recorder.blocked.as_secs_f64()),
        ];
        let memory = usage.resident_bytes.map(|bytes| (MEMORY, bytes as f64));
        for (metric, value) in values.into_iter().chain(memory) {
            registry.set(metric, Labels::default(), value);
        }
        registry.set(SERIES, Labels::default(), (registry.series_count() + 1) as f64);
    }
}
