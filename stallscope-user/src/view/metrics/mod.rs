//! Prometheus metrics. Labels that dcgm-exporter has too go by its names for them.

mod definitions;
mod registry;

use std::collections::BTreeMap;

use self::{
    definitions::*,
    registry::{Labels, Registry},
};
use crate::{
    analysis::{Analysis, Catalog, SETTLED_AFTER_NS, summary::EventRow},
    model::{
        DeviceId, DeviceKind, GpuSignal, Interval, NvmeFacts, OwnerId, Place, SECOND_NS, Usage,
    },
    units,
};

/// The verdict needs a stretch in which the loader's and the trainer's times even out.
const SHORTEST_JUDGED_NS: u64 = 2 * SECOND_NS;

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
fn workload(catalog: &Catalog, owner: OwnerId) -> Labels {
    let identity = catalog.identity(owner);
    let named = identity.pod.as_deref().and_then(|pod| pod.split_once('/'));
    let (namespace, pod) = named.unwrap_or(("", identity.pod_uid.as_deref().unwrap_or_default()));
    label("hpc_job", identity.slurm_job.as_deref().unwrap_or_default())
        .and("namespace", namespace)
        .and("pod", pod)
}

fn with_gpu(labels: Labels, catalog: &Catalog, index: u32) -> Labels {
    let uuid = catalog.gpus.get(&index).and_then(|gpu| gpu.uuid.as_deref());
    labels.and("gpu", &index.to_string()).and("UUID", uuid.unwrap_or_default())
}

impl Metrics {
    pub fn new(most_series: usize, expiry_ns: u64) -> Self {
        Self {
            registry: Registry::new(most_series, expiry_ns),
            expiry_ns,
            judged_until_ns: 0,
            removals_ns: BTreeMap::new(),
        }
    }

    /// `analysis` has absorbed `interval`. Returns the page to serve.
    pub fn update(
        &mut self,
        analysis: &Analysis,
        interval: &Interval,
        usage: Usage,
        recording_errors: u64,
    ) -> String {
        self.registry.begin_interval(interval.start_ns, interval.end_ns);
        self.add_io(&analysis.catalog, interval);
        self.add_gpus(analysis, interval);
        self.add_nvme(analysis, interval);
        self.add_own(analysis, interval, usage, recording_errors);
        self.registry.text()
    }

    fn add_io(&mut self, catalog: &Catalog, interval: &Interval) {
        let registry = &mut self.registry;
        for (cell, stats) in &interval.counts.io {
            let on = |labels: Labels, device| {
                labels.and("device", catalog.device_name(device)).and("op", units::op(cell.op))
            };
            registry.observe(
                DEVICE_LATENCY,
                on(Labels::default(), cell.device.disk()),
                &stats.device_ns,
            );
            if !cell.nested && stats.ios() != 0 {
                let labels = on(workload(catalog, cell.owner), cell.top);
                registry.observe(IO_LATENCY, labels.clone(), &stats.latency_ns);
                for (metric, amount) in
                    [(IOS, stats.ios()), (IO_BYTES, stats.bytes), (IO_ERRORS, stats.errors)]
                {
                    registry.add(metric, labels.clone(), amount as f64);
                }
            }
        }
        for (cell, stats) in &interval.counts.waits {
            let source = match cell.place {
                Place::Disk(_) => "disk",
                Place::Filesystem(_) => "filesystem",
                Place::Peer(_) => "network",
            };
            let mount = catalog.mount(cell.place).map_or("", |mount| &mount.path);
            registry.observe(
                WAITS,
                workload(catalog, cell.owner)
                    .and("mount", mount)
                    .and("source", source)
                    .and("op", units::access(cell.access)),
                &stats.wait_ns,
            );
        }
    }

    fn add_gpus(&mut self, analysis: &Analysis, interval: &Interval) {
        let (Analysis { catalog, scope, .. }, registry) = (analysis, &mut self.registry);
        for sample in
            interval.gpu_samples.iter().filter(|sample| sample.signal == GpuSignal::Utilization)
        {
            let (labels, seconds) = (
                with_gpu(Labels::default(), catalog, sample.gpu),
                (sample.end_ns - sample.start_ns) as f64 / 1e9,
            );
            registry.add(GPU_IDLE, labels.clone(), seconds * (1.0 - sample.value as f64 / 1000.0));
            registry.add(GPU_MEASURED, labels, seconds);
        }
        let settled_ns = interval.end_ns.saturating_sub(SETTLED_AFTER_NS);
        if settled_ns < self.judged_until_ns + SHORTEST_JUDGED_NS {
            return;
        }
        for (ranks, judged_s, lost) in analysis
            .stalled_time(std::mem::replace(&mut self.judged_until_ns, settled_ns)..settled_ns)
        {
            // Each GPU once, though a job may have several processes on it, in turn or together.
            let gpus: BTreeMap<u32, OwnerId> = ranks
                .iter()
                .flat_map(|rank| scope.ties.ranks[rank].iter().map(|gpu| (*gpu, *rank)))
                .collect();
            for (gpu, rank) in gpus {
                let labels = with_gpu(workload(catalog, rank), catalog, gpu);
                for (cause, seconds) in [
                    ("storage", lost.storage),
                    ("network", lost.network),
                    ("cpu", lost.cpu),
                    ("other", lost.other),
                ] {
                    registry.add(STALL, labels.clone().and("cause", cause), seconds.max(0.0));
                }
                registry.add(JUDGED, labels, judged_s);
            }
        }
    }

    fn add_nvme(&mut self, analysis: &Analysis, interval: &Interval) {
        let (catalog, registry) = (&analysis.catalog, &mut self.registry);
        // A name that is used again goes to its latest device.
        let paths = catalog
            .devices
            .iter()
            .filter(|(_, device)| matches!(device.kind, DeviceKind::Disk | DeviceKind::Path));
        let paths: BTreeMap<_, _> = paths
            .filter_map(|(id, device)| Some((&device.name, (*id, device.nvme.as_ref()?))))
            .collect();
        for (name, (id, facts)) in paths {
            let Some(state) = &facts.state else { continue };
            if state == "removed"
                && interval.end_ns
                    > *self.removals_ns.entry(id).or_insert(interval.end_ns) + self.expiry_ns
            {
                continue;
            }
            let labels = label("device", name);
            registry.set(PATH_UP, labels.clone(), u8::from(facts.is_usable()).into());
            registry.set(
                PATH_STATE,
                labels
                    .clone()
                    .and("state", state)
                    .and("ana_state", facts.ana_state.as_deref().unwrap_or_default()),
                1.0,
            );
            // So that the first error shows as an increase.
            ["failed", "recovered"].iter().for_each(|outcome| {
                registry.add(NVME_ERRORS, labels.clone().and("outcome", outcome), 0.0)
            });
        }
        for (failure, count) in &interval.counts.failures {
            if let Some(device) =
                catalog.devices.get(&failure.device).filter(|device| device.nvme.is_some())
            {
                let outcome = if failure.status == stallscope_common::status::OK {
                    "recovered"
                } else {
                    "failed"
                };
                registry.add(
                    NVME_ERRORS,
                    label("device", &device.name).and("outcome", outcome),
                    *count as f64,
                );
            }
        }
        let is_present = |facts: &NvmeFacts| facts.state.as_deref() != Some("removed");
        for device in
            catalog.devices.values().filter(|device| device.nvme.as_ref().is_some_and(is_present))
        {
            for kind in ["failover", "outage", "state", "ana_state"] {
                registry.add(NVME_EVENTS, label("device", &device.name).and("kind", kind), 0.0);
            }
        }
        for row in interval.events.iter().map(|event| EventRow::new(analysis, event)) {
            registry.add(NVME_EVENTS, label("device", &row.device).and("kind", row.kind), 1.0);
        }
    }

    fn add_own(
        &mut self,
        Analysis { catalog, header, .. }: &Analysis,
        interval: &Interval,
        usage: Usage,
        recording_errors: u64,
    ) {
        let (registry, losses) = (&mut self.registry, interval.counts.losses);
        for (kind, count) in [
            ("requests", losses.requests),
            ("ios", losses.bios),
            ("waits", losses.waits),
            ("switches", losses.switches),
            ("probe_runs", losses.skipped_probe_runs),
        ] {
            registry.add(LOST, label("kind", kind), count as f64);
        }
        let unknown = interval
            .counts
            .io
            .iter()
            .filter(|(cell, _)| cell.owner == OwnerId::UNKNOWN && cell.top != DeviceId::NONE);
        registry.add(
            UNATTRIBUTED,
            Labels::default(),
            unknown.map(|(_, stats)| stats.requests()).sum::<u64>() as f64,
        );
        registry.set(BUILD, label("version", &header.release).and("host", &header.host), 1.0);
        let values = [
            (HUNG, catalog.in_flight.hung.len() as f64),
            (BLOCKED, catalog.blocked.len() as f64),
            (CPU, usage.cpu_ns as f64 / 1e9),
            (OVERFLOWS, registry.overflows as f64),
            (RECORDING_ERRORS, recording_errors as f64),
        ];
        for (metric, value) in
            values.into_iter().chain(usage.resident_bytes.map(|bytes| (MEMORY, bytes as f64)))
        {
            registry.set(metric, Labels::default(), value);
        }
        registry.set(SERIES, Labels::default(), (registry.series_count() + 1) as f64);
    }
}
