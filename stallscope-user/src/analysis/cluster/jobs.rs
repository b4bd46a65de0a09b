//! Joins the parts of a job on several nodes, and judges the whole.

use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use crate::analysis::{
    Cause, Judgement,
    figures::rounded,
    stalls::{Doubt, Slice},
    summary::{JobRow, Verdict},
};

/// A job on one node.
pub struct Course {
    sum: Slice,
    /// By step: the seconds that are known, and their judgement.
    steps: BTreeMap<u64, (f64, Judgement)>,
}

impl Course {
    pub fn new(slices: &[&Slice], step_ns: u64) -> Self {
        let step = |slice: &Slice| slice.start_ns.midpoint(slice.end_ns) / step_ns;
        let judge = |run: &[&Slice]| {
            let sum = Slice::sum(run.iter().copied());
            Some((step(run[0]), (sum.covered, Judgement::of(&sum)?)))
        };
        let steps =
            slices.chunk_by(|one, other| step(one) == step(other)).filter_map(judge).collect();
        Self { sum: Slice::sum(slices.iter().copied()), steps }
    }
}

type Part = (JobRow, Course);

/// Takes the jobs out of the nodes. Also gives, by job and host, the share of the job's time that
/// its wait for that host's data takes.
pub fn merge(nodes: &mut [Node]) -> (Vec<JobRow>, Vec<BTreeMap<String, f64>>) {
    let mut wholes: Vec<Vec<Part>> = Vec::new();
    for node in nodes {
        for part in node.summary.jobs.drain(..).zip(node.courses.drain(..)) {
            match wholes.iter_mut().find(|parts| belongs(&part.0, parts)) {
                Some(parts) => parts.push(part),
                None => wholes.push(vec![part]),
            }
        }
    }
    wholes.into_iter().map(whole).unzip()
}

/// By Slurm's id, or else as other ranks of a world of the same size.
fn belongs(row: &JobRow, parts: &[Part]) -> bool {
    let numbers =
        |row: &JobRow| BTreeSet::from_iter(row.ranks.iter().filter_map(|rank| rank.identity.rank));
    let (first, own) = (&parts[0].0, numbers(row));
    if row.is_slurms || first.is_slurms {
        return row.id == first.id;
    }
    row.world_size.is_some()
        && row.world_size == first.world_size
        && !own.is_empty()
        && parts.iter().all(|(other, _)| numbers(other).is_disjoint(&own))
}

fn whole(mut parts: Vec<Part>) -> (JobRow, BTreeMap<String, f64>) {
    // At each step the others wait for the node that idles most.
    let mut idlest: BTreeMap<u64, (usize, f64, Judgement)> = BTreeMap::new();
    for (index, (_, course)) in
        parts.iter().enumerate().filter(|(_, (row, _))| !row.verdict.shared_gpu)
    {
        for (step, &(seconds, found)) in &course.steps {
            let held = idlest.entry(*step).or_insert((index, seconds, found));
            if found.idle * seconds > held.2.idle * held.1 {
                *held = (index, seconds, found);
            }
        }
    }
    let all_s: f64 = idlest.values().map(|(_, seconds, _)| seconds).sum();
    let (mut mean, mut blames) = (Judgement::default(), vec![Judgement::default(); parts.len()]);
    for (index, seconds, found) in idlest.into_values() {
        mean += found * (seconds / all_s);
        blames[index] += found * (seconds / all_s);
    }
    let stalls = parts
        .iter()
        .zip(&blames)
        .map(|((row, _), blame)| (row.hosts[0].clone(), rounded(blame.storage + blame.network)))
        .collect();

    let worst = (0..parts.len())
        .max_by(|&one, &other| blames[one].idle.total_cmp(&blames[other].idle))
        .unwrap_or(0);
    let hosts: Vec<String> = parts.iter().map(|(row, _)| row.hosts[0].clone()).collect();
    let mut ranks: Vec<_> = parts.iter().flat_map(|(row, _)| row.ranks.clone()).collect();
    ranks.sort_by_key(|rank| rank.identity.rank);
    let is_doubtful =
        parts.iter().any(|(row, _)| row.verdict.shared_gpu || row.verdict.storage_stall.is_none());
    let (mut row, course) = parts.swap_remove(worst);
    row.verdict.host = Some(row.hosts[0].clone());
    if !parts.is_empty() && all_s > 0.0 && row.verdict.storage_stall.is_some() {
        let traced = ranks.iter().filter(|rank| rank.traced).count();
        let cause = mean.cause();
        let is_alone = blames[worst].idle > 0.6 * mean.idle && cause != Cause::Compute;
        let lone_rank = row.ranks.first().filter(|_| row.ranks.len() == 1);
        let verdict = Verdict {
            cause,
            partial: is_doubtful || traced < ranks.len().max(row.world_size.unwrap_or(0) as usize),
            gpu_idle: Some(rounded(mean.idle)),
            straggler_pid: row
                .verdict
                .straggler_pid
                .or(lone_rank.and_then(|rank| rank.pid))
                .filter(|_| is_alone),
            straggler_rank: row
                .verdict
                .straggler_rank
                .or(lone_rank.and_then(|rank| rank.identity.rank))
                .filter(|_| is_alone),
            gpu: row.verdict.gpu.filter(|_| is_alone),
            host: row.verdict.host.filter(|_| is_alone),
            ..row.verdict
        };
        let doubt = (cause == Cause::Unknown).then_some(Doubt::Unexplained);
        row.verdict = verdict.with_figures(Some(mean)).worded(&course.sum, doubt);
    }
    (JobRow { hosts, ranks, ..row }, stalls)
}
