//! What is kept of a node once its recording has been read.

use crate::diagnose::JobPart;
use crate::model::{Header, IoStats, Op, WaitTarget};
use crate::query::{
    figures::{Percentiles, seconds},
    rows::nodes::NodeRow,
    summary::Summary,
    trace::Trace,
    verdict::Verdict,
};
use crate::store::Subject;

pub struct Node {
    pub(super) summary: Summary,
    pub(super) span_ns: (u64, u64),
    pub(super) header: Header,
    /// By `Op`.
    pub(super) total: [IoStats; 6],
    read_latency_us: Option<Percentiles>,
    /// One for each of the summary's jobs.
    pub(super) parts: Vec<JobPart>,
}

impl Node {
    /// Nodes are compared in steps of `step_ns`.
    pub fn new(trace: &Trace, step_ns: u64) -> Self {
        let (store, totals, scope) = (&trace.store, trace.store.totals(), trace.store.scope());
        let part = |job| {
            let timeline = trace.timeline(job);
            let mut slices = timeline.slices(0..u64::MAX);
            slices.retain(|slice| !slice.is_startup);
            let times = trace.tracker.node_times(job, totals.start_ns..totals.end_ns);
            JobPart::new(store, job, &slices, times, step_ns)
        };
        Self {
            summary: trace.summary(),
            span_ns: (totals.start_ns, totals.end_ns),
            header: store.header().clone(),
            total: Op::ALL.map(|op| scope.stats(&totals.counts, Subject::Selected, op)),
            read_latency_us: Percentiles::in_microseconds_of(&store.reads().latency_ns),
            parts: store.traced_jobs().map(part).collect(),
        }
    }

    pub(super) fn host(&self) -> &str {
        &self.header.host
    }

    /// `in_worst_job` is that job's verdict here, and the share of its time that it waits for this node.
    pub(super) fn take_row(&mut self, in_worst_job: Option<(Verdict, f64)>) -> NodeRow {
        let (verdict, holds_up) = in_worst_job.unzip();
        let verdict = verdict.unwrap_or_else(|| self.summary.verdict.clone());
        NodeRow {
            host: self.host().to_owned(),
            offset_s: seconds(self.span_ns.0),
            duration_s: self.summary.duration_s,
            clock_error_s: self.header.clock_error_ns.map(seconds),
            holds_up,
            read_latency_us: self.read_latency_us,
            remote_storage: remote_storage(&self.summary, &verdict),
            verdict,
            health: std::mem::take(&mut self.summary.health),
            other_processes: self.summary.other_processes.take(),
            other_neighbours: self.summary.other_neighbours.take(),
        }
    }
}

fn remote_storage(summary: &Summary, verdict: &Verdict) -> Option<String> {
    let on = verdict.waits_on.as_ref()?;
    let mount = summary.mounts.iter().find(|mount| mount.target == on.target);
    if let WaitTarget::Peer(address) = on.target {
        return Some(address?.to_string());
    }
    if let Some(mount) = mount.filter(|mount| mount.is_remote) {
        // Most FUSE daemons give one source for all their mounts, such as /dev/fuse.
        let is_fuse = mount.filesystem.as_ref().is_some_and(|name| name.starts_with("fuse"));
        let source = mount.source.clone().filter(|source| !is_fuse || source.contains(':'));
        return source.or(mount.path.clone());
    }
    let mut stack = vec![mount.map_or(Some(&on.name), |mount| mount.device.as_ref())?];
    for _ in 0..summary.devices.len() {
        let name = stack.pop()?;
        let device = summary.devices.iter().find(|device| device.name == *name)?;
        if summary.fabric.iter().any(|row| row.device == *name) {
            return device.nvme.as_ref()?.facts.nqn.clone();
        }
        stack.extend(&device.lower);
    }
    None
}
