//! Merges the summaries of the nodes.

use std::{cmp::Reverse, collections::BTreeMap, mem::take};

use super::{
    fabric,
    jobs::{JoinedJob, join_jobs},
    node::Node,
};
use crate::diagnose::{Cause, NodeLoss, find_pattern, late_from};
use crate::model::{IoStats, SECOND_NS, some_of, timestamp};
use crate::query::{
    figures::{OpFigures, Operations, rounded, seconds},
    rows::{
        jobs::JobRow,
        nodes::Cluster,
        waits::{FILES_LISTED, FileRow},
    },
    summary::{Summary, worst_verdict},
    verdict::worst_first,
};
use crate::store::SLOWEST_KEPT;

/// `origin_unix_ns` is the time from which every node's offsets count.
pub fn merge_nodes(mut nodes: Vec<Node>, origin_unix_ns: u64) -> Summary {
    let duration_ns = nodes.iter().map(|node| node.span_ns.1).max().unwrap_or(0);
    let misses_throttling = nodes.iter().any(|node| node.header.misses_throttling);
    let is_measured = nodes.iter().all(|node| node.summary.total.is_measured);
    let total = Operations::from_fn(is_measured, |op| {
        let mut sum = IoStats::default();
        nodes.iter().for_each(|node| sum.merge(&node.total[op as usize]));
        OpFigures::over(duration_ns, misses_throttling, &sum)
    });
    fabric::join_ends(&mut nodes);
    let notes = notes(&nodes);
    let mut jobs = join_jobs(&mut nodes);
    let cluster = cluster(&mut nodes, &mut jobs);
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| job.row));

    let mut summaries = nodes.into_iter().map(|node| node.summary);
    let mut all = summaries.next().expect("a report has a node");
    summaries.for_each(|summary| append(&mut all, summary));
    all.slowest.sort_by_key(|row| Reverse(row.latency_us));
    all.slowest.truncate(SLOWEST_KEPT);
    all.events.sort_by(|one, other| one.offset_s.total_cmp(&other.offset_s));
    let blocked_s = all.mounts.iter().map(|mount| mount.waits.blocked_s()).sum();
    all.quality.notes = notes;
    Summary {
        started_at: timestamp(origin_unix_ns),
        duration_s: seconds(duration_ns),
        total,
        files: costliest(all.files, blocked_s),
        directories: costliest(all.directories, blocked_s),
        verdict: worst_verdict(&jobs).unwrap_or_default(),
        jobs,
        cluster: Some(cluster),
        ..all
    }
}

/// Also gives the worst job the advice about its nodes.
fn cluster(nodes: &mut [Node], jobs: &mut [JoinedJob]) -> Cluster {
    let mut stragglers = Vec::new();
    for JobRow { ranks, .. } in jobs.iter().map(|job| &job.row) {
        let late = Some(late_from(ranks.iter().filter_map(|rank| rank.gpu_idle)));
        stragglers.extend(ranks.iter().filter(|rank| rank.gpu_idle >= late).cloned());
    }
    stragglers.sort_by_key(|rank| Reverse(rank.gpu_idle.map(|idle| (1e4 * idle).round() as i64)));
    let mut worst = worst_first(jobs, |job| &job.row.verdict).into_iter().next();
    let mut by_host = worst.as_mut().map(|job| take(&mut job.by_host)).unwrap_or_default();
    let nodes =
        Vec::from_iter(nodes.iter_mut().map(|node| node.take_row(by_host.remove(node.host()))));
    let losses = nodes.iter().filter_map(|node| {
        Some(NodeLoss {
            host: &node.host,
            stall: node.verdict.data_stall?,
            holds_up: node.holds_up,
            mean_read_us: node.read_latency_us.map(|times| times.mean),
            remote_storage: node.remote_storage.as_ref(),
        })
    });
    let verdict = worst.as_ref().map(|job| &job.row.verdict);
    let is_doubtful =
        verdict.is_none_or(|verdict| verdict.partial || verdict.cause == Cause::Unknown);
    let (finding, advice) =
        find_pattern(losses.collect(), verdict.and_then(|verdict| verdict.data_stall), is_doubtful);
    if let Some((job, advice)) = worst.zip(advice) {
        // No change to the loader makes up for a bad node.
        job.row.advice.insert(0, advice.into());
    }
    Cluster { pattern: (&finding).into(), finding, stragglers, nodes }
}

fn append(all: &mut Summary, mut more: Summary) {
    macro_rules! append {
        ($($list:ident),*) => { $(all.$list.append(&mut more.$list);)* };
    }
    append!(hosts, processes, neighbours, kernel_io, devices, fabric, target, events);
    append!(mounts, peers, files, directories, gpus, slowest, hung, blocked);
    all.quality.add(more.quality);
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
    rows.truncate(FILES_LISTED);
    rows
}

/// Each once, with the nodes that have it.
fn notes(nodes: &[Node]) -> Vec<String> {
    const TOLERATED_NS: u64 = SECOND_NS;
    let mut hosts: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let last_start_ns = nodes.iter().map(|node| node.span_ns.0).max();
    for node in nodes {
        let is_adrift = node.header.clock_error_ns.is_none_or(|error_ns| error_ns > TOLERATED_NS);
        let clock = is_adrift.then_some("its clock was not synchronised to within a second, so its times may not line up with the others'");
        let apart = (last_start_ns > Some(node.span_ns.1)).then_some(
            "its recording ended before another's began, so they do not show the same time",
        );
        let own = node.summary.quality.notes.iter().map(String::as_str);
        for note in own.chain(clock).chain(apart) {
            hosts.entry(note).or_default().push(node.host());
        }
    }
    let note = |(note, hosts): (&str, Vec<&str>)| {
        let who = if hosts.len() == nodes.len() { "every node".into() } else { some_of(hosts) };
        format!("{who}: {note}")
    };
    hosts.into_iter().map(note).collect()
}
