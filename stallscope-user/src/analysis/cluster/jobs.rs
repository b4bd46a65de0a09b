//! Joins the parts of a job on several nodes, and judges the whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{Node, pattern::stragglers};
use crate::analysis::{
    Cause, Judgement,
    figures::rounded,
    stalls::{Doubt, Slice},
    summary::{JobRow, Verdict, fills_world},
};

/// A job on one node.
pub struct Course {
    sum: Slice,
    /// Some steps, the seconds that are known in each, and their judgement.
    steps: Vec<(Range<u64>, f64, Judgement)>,
}

impl Course {
    pub fn new(slices: &[&Slice], step_ns: u64) -> Self {
        // Old slices have been joined, and span several steps.
        let steps = |slice: &Slice| {
            let count = ((slice.end_ns - slice.start_ns + step_ns / 2) / step_ns).max(1);
            let first = (slice.start_ns + (slice.end_ns - slice.start_ns) / count / 2) / step_ns;
            first..first + count
        };
        let judge = |run: &[&Slice]| {
            let (sum, steps) = (Slice::sum(run.iter().copied()), steps(run[0]));
            Some((
                steps.clone(),
                sum.covered / (steps.end - steps.start) as f64,
                Judgement::of(&sum)?,
            ))
        };
        let steps =
            slices.chunk_by(|one, other| steps(one) == steps(other)).filter_map(judge).collect();
        Self { sum: Slice::sum(slices.iter().copied()), steps }
    }
}

/// By host: the job's verdict there, and the share of the job's time that it waits for that host's data.
pub type Shares = BTreeMap<String, (Verdict, f64)>;

type Part = (JobRow, Course);

/// Takes the jobs out of the nodes.
pub fn merge(nodes: &mut [Node]) -> (Vec<JobRow>, Vec<Shares>) {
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

/// By Slurm's id, or else as other ranks of a world of the same size that meets at the same place.
fn belongs(row: &JobRow, parts: &[Part]) -> bool {
    let numbers =
        |row: &JobRow| BTreeSet::from_iter(row.ranks.iter().filter_map(|rank| rank.declared_rank));
    let namespace = |row: &JobRow| {
        Some(row.ranks.first()?.identity.pod.as_ref()?.split_once('/')?.0.to_owned())
    };
    let (first, own) = (&parts[0].0, numbers(row));
    if row.is_slurms || first.is_slurms {
        return row.id == first.id;
    }
    row.world_size.is_some()
        && row.world_size == first.world_size
        && row.rendezvous == first.rendezvous
        && namespace(row) == namespace(first)
        && !own.is_empty()
        && parts.iter().all(|(other, _)| numbers(other).is_disjoint(&own))
}

fn whole(mut parts: Vec<Part>) -> (JobRow, Shares) {
    // At each step the others wait for the node that idles most.
    let mut idlest: BTreeMap<u64, (usize, f64, Judgement)> = BTreeMap::new();
    for (index, (_, course)) in
        parts.iter().enumerate().filter(|(_, (row, _))| !row.verdict.shared_gpu)
    {
        for (step, seconds, found) in course
            .steps
            .iter()
            .flat_map(|(steps, seconds, found)| steps.clone().map(|step| (step, *seconds, *found)))
        {
            let held = idlest.entry(step).or_insert((index, seconds, found));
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
        .map(|((row, _), blame)| {
            (row.hosts[0].clone(), (row.verdict.clone(), rounded(blame.storage + blame.network)))
        })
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
        let is_whole = ranks.iter().all(|rank| rank.traced)
            && fills_world(ranks.iter().map(|rank| rank.declared_rank), row.world_size);
        let cause = mean.cause();
        let is_alone = blames[worst].idle > 0.6 * mean.idle && cause != Cause::Compute;
        let late = Vec::from_iter(stragglers(&ranks));
        let lone =
            late.first().filter(|rank| is_alone && late.len() == 1 && rank.host == row.hosts[0]);
        let verdict = Verdict {
            cause,
            partial: is_doubtful || !is_whole,
            gpu_idle: Some(rounded(mean.idle)),
            straggler_pid: lone.and_then(|rank| rank.pid),
            straggler_rank: lone.and_then(|rank| rank.identity.rank),
            gpu: row.verdict.gpu.filter(|_| is_alone),
            host: row.verdict.host.filter(|_| is_alone),
            ..row.verdict
        };
        let doubt = (cause == Cause::Unknown).then_some(Doubt::Unexplained);
        row.verdict = verdict.with_figures(Some(mean)).worded(&course.sum, doubt);
        // Its gains are one node's, whose recording may cover less of the job.
        let gains = row.advice.iter_mut().filter_map(|advice| advice.expected_gain.as_mut());
        gains.for_each(|gain| *gain = gain.min(rounded(mean.idle)));
    }
    (JobRow { hosts, ranks, ..row }, stalls)
}
