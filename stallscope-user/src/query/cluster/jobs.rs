//! The row of a job that runs on several nodes.

use std::collections::BTreeMap;

use super::node::Node;
use crate::diagnose::{Cause, Doubt, JobPart, WholeJob};
use crate::query::{
    figures::rounded,
    rows::{jobs::JobRow, steps::StepShares},
    verdict::Verdict,
};

pub struct JoinedJob {
    pub row: JobRow,
    /// By host: the job's verdict there, and the share of its time that it waits for that host's data.
    pub by_host: BTreeMap<String, (Verdict, f64)>,
}

/// Takes the jobs out of the nodes.
pub fn join_jobs(nodes: &mut [Node]) -> Vec<JoinedJob> {
    let mut jobs: Vec<(Vec<JobRow>, Vec<JobPart>)> = Vec::new();
    for node in nodes {
        for (row, part) in node.summary.jobs.drain(..).zip(node.parts.drain(..)) {
            match jobs.iter_mut().find(|(_, parts)| part.belongs_with(parts)) {
                Some(job) => job.extend([(row, part)]),
                None => jobs.push((vec![row], vec![part])),
            }
        }
    }
    jobs.into_iter().map(|(rows, parts)| join(rows, &WholeJob::new(&parts))).collect()
}

fn join(mut rows: Vec<JobRow>, whole: &WholeJob) -> JoinedJob {
    // Each node's own figure is only among its ranks.
    for (node, row) in rows.iter_mut().enumerate() {
        for (index, rank) in row.ranks.iter_mut().enumerate() {
            rank.last = whole.last.as_ref().map(|shares| rounded(shares[node][index]));
        }
    }
    let hosts = Vec::from_iter(rows.iter().map(|row| row.hosts[0].clone()));
    let stalls = whole.by_part.iter().map(|lost| rounded(lost.data));
    let verdicts = rows.iter().map(|row| row.verdict.clone());
    let by_host = hosts.iter().cloned().zip(verdicts.zip(stalls)).collect();
    let mut ranks = Vec::from_iter(rows.iter().flat_map(|row| row.ranks.clone()));
    ranks.sort_by_key(|rank| rank.identity.rank);
    let is_partial = !whole.has_every_rank
        || ranks.iter().any(|rank| !rank.traced)
        || rows.iter().any(|row| row.verdict.shared_gpu || row.verdict.data_stall.is_none());
    let mut row = rows.swap_remove(whole.worst);
    row.verdict.host = Some(row.hosts[0].clone());
    let is_judged = !rows.is_empty() && row.verdict.data_stall.is_some();
    if let Some(mean) = whole.judgement.filter(|_| is_judged) {
        let straggler =
            whole.straggler.and_then(|id| row.ranks.iter().find(|rank| rank.pid == id.pid()));
        let verdict = Verdict {
            doubt: (mean.cause() == Cause::Unknown).then_some(Doubt::Unexplained),
            partial: is_partial,
            gpu_idle: Some(rounded(mean.idle)),
            straggler_pid: straggler.and_then(|rank| rank.pid),
            straggler_rank: straggler.and_then(|rank| rank.identity.rank),
            gpu: row.verdict.gpu.filter(|_| whole.has_one_culprit),
            host: row.verdict.host.filter(|_| whole.has_one_culprit),
            ..row.verdict
        };
        row.verdict = verdict.with_savings(mean.cause(), Some(mean));
        if let Some(steps) = &mut row.steps {
            steps.shares = steps.shares.map(|own| StepShares::new(mean, own.gpu.is_some()));
        }
        // Its gains are one node's, whose recording may cover less of the job.
        let gains = row
            .advice
            .iter_mut()
            .filter_map(|advice| advice.expected_gain.as_mut().or(advice.max_gain.as_mut()));
        gains.for_each(|gain| *gain = gain.min(rounded(mean.idle)));
    }
    JoinedJob { row: JobRow { hosts, ranks, ..row }, by_host }
}
