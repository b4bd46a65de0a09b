//! One report from a recording of each node, all on one time axis. docs/cluster.md has the method.

mod fabric;
mod jobs;
mod pattern;

use std::collections::BTreeMap;

pub use pattern::{Cluster, NodeRow};

use super::{
    Analysis, OpFigures, Operations, Subject, Summary,
    figures::rounded,
    stalls::Slice,
    summary::{self, FileRow, Health, Verdict},
    totals::SLOWEST_KEPT,
};
use crate::model::{Histogram, IoStats, Op};

/// What is kept of a node once its recording has been read.
pub struct Node {
    summary: Summary,
    span_ns: (u64, u64),
    clock_error_ns: Option<u64>,
    misses_throttling: bool,
    /// By `Op`.
    total: [IoStats; 6],
    /// With the waits on mounts and peers.
    read_latency_ns: Histogram,
    /// One for each of the summary's jobs.
    courses: Vec<jobs::Course>,
}

impl Node {
    /// Nodes are held against each other in steps of `step_ns`.
    pub fn new(analysis: &Analysis, step_ns: u64) -> Self {
        let Analysis { totals, scope, header, .. } = analysis;
        let course = |job| {
            let course = analysis.course(job);
            let mut slices: Vec<&Slice> = course.slices(0..u64::MAX);
            slices.retain(|slice| !slice.is_startup);
            jobs::Course::new(&slices, step_ns)
        };
        Self {
            summary: analysis.summary(),
            span_ns: (totals.start_ns, totals.end_ns),
            clock_error_ns: header.clock_error_ns,
            misses_throttling: header.misses_throttling,
            total: Op::ALL.map(|op| scope.stats(&totals.counts, Subject::Selected, op)),
            read_latency_ns: analysis.stats(Subject::Selected, Op::Read).latency_ns,
            courses: analysis.traced_jobs().map(course).collect(),
        }
    }

    fn host(&self) -> &str {
        &self.summary.hosts[0].name
    }
}

/// `origin_unix_ns` is the time from which every node's offsets count.
pub fn merge(mut nodes: Vec<Node>, origin_unix_ns: u64) -> Summary {
    let duration_ns = nodes.iter().map(|node| node.span_ns.1).max().unwrap_or(0);
    let misses_throttling = nodes.iter().any(|node| node.misses_throttling);
    let total = Operations::from_fn(|op| {
        let mut sum = IoStats::default();
        nodes.iter().for_each(|node| sum.merge(&node.total[op as usize]));
        OpFigures::over(duration_ns, misses_throttling, &sum)
    });
    fabric::join_ends(&mut nodes);
    let notes = notes(&nodes);
    let (mut jobs, shares) = jobs::merge(&mut nodes);
    let verdict = summary::worst(jobs.iter()).unwrap_or_else(Verdict::without_a_job);
    let worst = jobs.iter().position(|job| job.verdict.sentence == verdict.sentence);
    let rows =
        nodes.iter_mut().map(|node| NodeRow::new(node, worst.map(|job| &shares[job]))).collect();
    let (cluster, advice) = Cluster::new(rows, &verdict, &jobs);
    // No change to the loader makes up for a bad node.
    worst.zip(advice).into_iter().for_each(|(job, advice)| jobs[job].advice.insert(0, advice));

    let mut summaries = nodes.into_iter().map(|node| node.summary);
    let mut all = summaries.next().expect("a report has a node");
    summaries.for_each(|summary| append(&mut all, summary));
    all.slowest.sort_by_key(|row| std::cmp::Reverse(row.latency_us));
    all.slowest.truncate(SLOWEST_KEPT);
    all.events.sort_by(|one, other| one.offset_s.total_cmp(&other.offset_s));
    let blocked_s = all.mounts.iter().map(|mount| mount.waits.blocked_s()).sum();
    all.quality.notes = notes;
    Summary {
        started_at: crate::units::timestamp(origin_unix_ns),
        duration_s: rounded(duration_ns as f64 / 1e9),
        total,
        files: costliest(all.files, blocked_s),
        directories: costliest(all.directories, blocked_s),
        health: Health::default(),
        verdict,
        jobs,
        cluster: Some(cluster),
        ..all
    }
}

fn append(all: &mut Summary, mut more: Summary) {
    macro_rules! append {
        ($($list:ident),*) => { $(all.$list.append(&mut more.$list);)* };
    }
    append!(
        hosts, processes, neighbours, kernel_io, devices, fabric, target, events, mounts, peers
    );
    append!(files, directories, gpus, slowest, hung, blocked);
    let (sum, own) = (&mut all.quality, more.quality);
    sum.unattributed_requests += own.unattributed_requests;
    sum.untimed_requests += own.untimed_requests;
    sum.folded_requests += own.folded_requests;
    sum.lost_requests += own.lost_requests;
    sum.lost_ios += own.lost_ios;
    sum.lost_waits += own.lost_waits;
    sum.lost_switches += own.lost_switches;
    sum.skipped_probe_runs += own.skipped_probe_runs;
}

fn costliest(rows: Vec<FileRow>, all_blocked_s: f64) -> Vec<FileRow> {
    let mut sums: BTreeMap<String, (f64, u64)> = BTreeMap::new();
    for row in rows {
        let (blocked_s, waits) = sums.entry(row.path).or_default();
        (*blocked_s, *waits) = (*blocked_s + row.blocked_s, *waits + row.waits);
    }
    let row = |(path, (blocked_s, waits)): (String, (f64, u64))| FileRow {
        path,
        blocked_s: rounded(blocked_s),
        waits,
        share: rounded((blocked_s / all_blocked_s.max(1e-9)).min(1.0)),
    };
    let mut rows: Vec<FileRow> = sums.into_iter().map(row).collect();
    rows.sort_by(|one, other| other.blocked_s.total_cmp(&one.blocked_s));
    rows.truncate(summary::FILES_LISTED);
    rows
}

/// Each once, with the nodes that have it.
fn notes(nodes: &[Node]) -> Vec<String> {
    const TOLERATED_NS: u64 = crate::model::SECOND_NS;
    let mut hosts: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let last_start_ns = nodes.iter().map(|node| node.span_ns.0).max();
    for node in nodes {
        let is_adrift = node.clock_error_ns.is_none_or(|error_ns| error_ns > TOLERATED_NS);
        let clock = is_adrift.then_some("its clock was not synchronised to within a second, so its times may not line up with the others'");
        let apart = (last_start_ns > Some(node.span_ns.1)).then_some(
            "its recording ended before another's began, so they do not show the same time",
        );
        let own = node.summary.quality.notes.iter().map(String::as_str);
        own.chain(clock)
            .chain(apart)
            .for_each(|note| hosts.entry(note).or_default().push(node.host()));
    }
    let note = |(note, hosts): (&str, Vec<&str>)| {
        format!(
            "{}: {note}",
            if hosts.len() == nodes.len() {
                "every node".into()
            } else {
                crate::units::some_of(hosts)
            }
        )
    };
    hosts.into_iter().map(note).collect()
}

#[cfg(test)]
mod tests;
