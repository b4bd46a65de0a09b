//! Turns one node's trace into rows as it is read, and keeps none of them.

use std::{collections::VecDeque, ops::Range};

use serde::Serialize;
use stallscope_common::bucket;

use super::schema::{CodeLine, DeviceLoad, GpuReading, LatencyBucket, Row, Span, Stall, Steps};
use crate::model::{GpuSignal, Histogram, Interval, OwnerId, WaitTarget};
use crate::query::{
    rows::{
        devices,
        jobs::{JUDGED_NS, JobRow, episode_row},
        waits::WaitKind,
    },
    trace::Trace,
};
use crate::store::{Subject, Totals};

#[derive(Default)]
pub struct Tabulator {
    /// Where each window begins that has no rows yet. A verdict takes `JUDGED_NS` at least.
    window_starts_ns: VecDeque<u64>,
}

impl Tabulator {
    /// `trace` has absorbed `interval`.
    pub fn rows(&mut self, trace: &Trace, interval: &Interval) -> Vec<Row> {
        let starts_ns = &mut self.window_starts_ns;
        if starts_ns.back().is_none_or(|last_ns| last_ns + JUDGED_NS <= interval.start_ns) {
            starts_ns.push_back(interval.start_ns);
        }
        let mut rows = measurements(trace, interval);
        self.judge_until(trace, trace.tracker.settled_ns(), &mut rows);
        rows
    }

    pub fn last_rows(mut self, trace: &Trace) -> Vec<Row> {
        let mut rows = Vec::new();
        self.judge_until(trace, u64::MAX, &mut rows);
        if let Some(&start_ns) = self.window_starts_ns.front() {
            judge(trace, start_ns..trace.end_ns(), &mut rows);
        }
        rows
    }

    /// It leaves enough for the last window.
    fn judge_until(&mut self, trace: &Trace, settled_ns: u64, rows: &mut Vec<Row>) {
        while let Some(&end_ns) = self.window_starts_ns.get(1)
            && end_ns < settled_ns
            && end_ns + JUDGED_NS <= trace.end_ns()
        {
            judge(trace, self.window_starts_ns[0]..end_ns, rows);
            self.window_starts_ns.pop_front();
        }
    }
}

fn span_of(trace: &Trace, Range { start, end }: Range<u64>) -> Span<'_> {
    let header = trace.header();
    Span {
        host: &header.host,
        start_unix_ns: header.started_unix_ns + start,
        length_ns: end - start,
    }
}

/// An enum's name in the JSON.
fn word(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

fn measurements(trace: &Trace, interval: &Interval) -> Vec<Row> {
    let (span, scope) = (span_of(trace, interval.start_ns..interval.end_ns), trace.store.scope());
    let mut rows = Vec::new();
    let mut add_buckets = |owner: OwnerId, [kind, target, op]: [&str; 3], times: &Histogram| {
        rows.extend(times.buckets.iter().map(|&(index, count)| {
            let row = LatencyBucket {
                pid: owner.pid().filter(|pid| *pid != 0),
                comm: trace.name(owner).into(),
                kind: kind.into(),
                target: target.into(),
                op: op.into(),
                low_ns: bucket::lowest(index),
                high_ns: bucket::highest(index),
                count,
            };
            row.within(span)
        }))
    };
    for (cell, stats, _) in
        scope.keyed_cells(&interval.counts, Subject::Selected).filter(|(.., share)| share.bios)
    {
        add_buckets(
            cell.owner,
            ["block", trace.device_name(cell.device), &word(cell.op)],
            &stats.latency_ns,
        );
    }
    for (cell, stats) in scope.keyed_waits(&interval.counts, Subject::Selected) {
        let kind = if matches!(cell.target, WaitTarget::Peer(_)) { "peer" } else { "file" };
        let (target, op) = (trace.target_name(cell.target), word(WaitKind::from(cell.access)));
        add_buckets(cell.owner, [kind, &target, &op], &stats.wait_ns);
    }

    for device in devices::rows(&trace.store, &Totals::of([interval])) {
        rows.extend(device.io.present().map(|(op, figures)| {
            let times = figures.times();
            let row = DeviceLoad {
                device: device.name.clone(),
                op: word(op),
                requests: figures.requests,
                ios: figures.ios,
                bytes: figures.bytes,
                errors: figures.errors,
                p50_us: times.map(|times| times.p50),
                p99_us: times.map(|times| times.p99),
                max_us: times.map(|times| times.max),
                queue_depth: figures.queue_depth,
                busy: device.busy,
            };
            row.within(span)
        }));
    }

    for sample in interval.gpu_samples.iter().filter(|sample| scope.gpus.contains(&sample.gpu)) {
        let is_rate = matches!(sample.signal, GpuSignal::PcieRx | GpuSignal::PcieTx);
        let value = sample.value as f64 / if is_rate { 1.0 } else { 1000.0 };
        let row = GpuReading { gpu: sample.gpu, signal: word(sample.signal), value };
        rows.push(row.within(span_of(trace, sample.start_ns..sample.end_ns)));
    }
    rows
}

fn judge(trace: &Trace, window: Range<u64>, rows: &mut Vec<Row>) {
    let totals = Totals::between(window.start, window.end);
    let span = span_of(trace, window.clone());
    // The summary has its jobs in the store's order.
    for (row, job) in trace.overview_of(&totals).jobs.iter().zip(trace.store.traced_jobs()) {
        let timeline = trace.timeline(job);
        if !timeline.slices(window.clone()).is_empty() {
            rows.push(steps(row).within(span));
        }
        rows.extend(row.code.iter().flatten().map(|code| {
            let line = CodeLine {
                job: row.name.clone(),
                role: code.role.to_string(),
                function: code.frame.function.clone(),
                file: code.frame.file.clone(),
                line: code.frame.line,
                state: code.state.to_string(),
                share: code.share,
                samples: code.samples,
            };
            line.within(span)
        }));
        // Each in the window in which it ends.
        for episode in
            timeline.episodes(window.clone()).iter().filter(|one| one.end_ns <= window.end)
        {
            let found = episode_row(&trace.store, episode);
            let stall = Stall {
                job: row.name.clone(),
                cause: found.cause.to_string(),
                gpu: found.gpu,
                pid: found.pid,
                gpu_idle: found.gpu_idle,
                storage_stall: found.storage_stall,
                network_stall: found.network_stall,
            };
            rows.push(stall.within(span_of(trace, episode.start_ns..episode.end_ns)));
        }
    }
}

fn steps(JobRow { name, steps, verdict, .. }: &JobRow) -> Steps {
    let (lengths, shares) =
        (steps.as_ref().map(|steps| steps.step_us), steps.as_ref().and_then(|steps| steps.shares));
    // A zero would pass for a window without a stall.
    let judged = |stall: Option<f64>| verdict.judged_stall().and(stall);
    Steps {
        job: name.clone(),
        steps_per_s: steps.as_ref().map(|steps| steps.per_s),
        step_p50_us: lengths.map(|lengths| lengths.p50),
        step_p99_us: lengths.map(|lengths| lengths.p99),
        step_max_us: lengths.map(|lengths| lengths.max),
        input: shares.map(|shares| shares.input),
        checkpoint: shares.map(|shares| shares.checkpoint),
        copy: shares.and_then(|shares| shares.copy),
        collective: shares.map(|shares| shares.collective),
        gpu: shares.and_then(|shares| shares.gpu),
        host_work: shares.map(|shares| shares.host),
        cause: verdict.cause.to_string(),
        gpu_idle: verdict.gpu_idle,
        data_stall: verdict.judged_stall(),
        storage_stall: judged(verdict.storage_stall),
        network_stall: judged(verdict.network_stall),
        unexplained: verdict.unexplained,
    }
}
