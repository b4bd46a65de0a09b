//! Joins the parts of a job on several nodes, and judges the whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::repeat,
    ops::Range,
};

use super::{
    conclusion::fills_world,
    lockstep::nodes::{AcrossNodes, NodeTimes},
    stalls::{judge::judge, judgement::Judgement, slice::Slice},
    straggler::{dominates, is_straggler},
};
use crate::model::OwnerId;
use crate::store::{Job, Store};

/// A job on one node.
pub struct JobPart {
    slurm_id: Option<String>,
    /// Its Slurm step, and whether the node has other steps of the allocation.
    step: (Option<String>, bool),
    other_hosts: u32,
    world_size: Option<u32>,
    rendezvous: Option<String>,
    namespace: Option<String>,
    /// As each rank's environment has it, even where that is not its own.
    rank_numbers: Vec<Option<u32>>,
    shares_gpu: bool,
    steps: Vec<(Range<u64>, Step)>,
    step_ns: u64,
    times: NodeTimes,
}

/// One step of the time axis that the nodes share.
#[derive(Clone, Copy)]
struct Step {
    /// For which the GPU's activity is known.
    seconds: f64,
    judgement: Judgement,
    /// The idlest rank, and the share of the step for which it idled as such.
    idlest: Option<(OwnerId, f64)>,
    /// The idle share of the node's busiest other rank. None if it has one rank.
    others_idle: Option<f64>,
}

impl JobPart {
    pub fn new(
        store: &Store,
        job: &Job,
        slices: &[&Slice],
        times: NodeTimes,
        step_ns: u64,
    ) -> Self {
        let catalog = store.catalog();
        // Old slices have been joined, and span several steps.
        let steps = |slice: &Slice| {
            let count = ((slice.end_ns - slice.start_ns + step_ns / 2) / step_ns).max(1);
            let first = (slice.start_ns + (slice.end_ns - slice.start_ns) / count / 2) / step_ns;
            first..first + count
        };
        let step_of = |run: &[&Slice]| {
            let (sum, steps) = (Slice::sum(run.iter().copied()), steps(run[0]));
            let idlest = sum.idle.iter().next();
            let step = Step {
                seconds: sum.covered / (steps.end - steps.start) as f64,
                judgement: judge(&sum)?,
                idlest: idlest.map(|((rank, _), idle_s)| (rank, idle_s / sum.covered)),
                others_idle: (job.ranks.len() > 1).then_some(sum.others_idle / sum.covered),
            };
            Some((steps, step))
        };
        let runs = slices.chunk_by(|one, other| steps(one) == steps(other));
        let identity = job.ranks.first().map(|rank| catalog.identity(*rank)).unwrap_or_default();
        Self {
            slurm_id: job.scheduled.clone().filter(|_| job.is_slurm),
            step: (identity.slurm_step, job.step.is_some()),
            other_hosts: job.other_hosts(catalog),
            world_size: job.world_size(catalog),
            rendezvous: job.ranks.iter().find_map(|rank| catalog.rendezvous.get(rank)).cloned(),
            namespace: identity.pod.and_then(|pod| Some(pod.split_once('/')?.0.to_owned())),
            rank_numbers: job.ranks.iter().map(|rank| catalog.ranks.get(rank).copied()).collect(),
            shares_gpu: !job.gpus.is_disjoint(&store.scope().attribution.shared_gpus),
            steps: runs.filter_map(step_of).collect(),
            step_ns,
            times,
        }
    }

    /// Its steps without the time that its ranks slept for other nodes, which only those can explain.
    fn own_steps(&self) -> Vec<(Range<u64>, Step)> {
        let unexplained = mean_share(&self.steps, |found| found.unexplained);
        let for_others = (self.times.asleep / unexplained.max(1e-9)).min(1.0);
        let mut steps = self.steps.clone();
        for (_, Step { judgement, .. }) in &mut steps {
            let asleep = for_others * judgement.unexplained;
            judgement.idle -= asleep;
            judgement.unexplained -= asleep;
        }
        steps
    }

    /// By Slurm's id, or else as other ranks of a world of the same size that meets at the same address.
    pub fn belongs_with(&self, parts: &[Self]) -> bool {
        let (first, own) = (&parts[0], BTreeSet::from_iter(self.rank_numbers.iter().flatten()));
        if self.slurm_id.is_some() || first.slurm_id.is_some() {
            // A job can have a step on each node, unless a node has several.
            let fits = |part: &Self| part.step.0 == self.step.0 || !(part.step.1 || self.step.1);
            return self.slurm_id == first.slurm_id && parts.iter().all(fits);
        }
        let mut taken = parts.iter().flat_map(|part| part.rank_numbers.iter().flatten());
        self.world_size.is_some()
            && (self.world_size, &self.rendezvous, &self.namespace)
                == (first.world_size, &first.rendezvous, &first.namespace)
            && !own.is_empty()
            && !taken.any(|number| own.contains(number))
    }
}

pub struct WholeJob {
    /// None if no node has a step to judge.
    pub judgement: Option<Judgement>,
    /// For each part: what the job lost while it waited for that node.
    pub by_part: Vec<Judgement>,
    /// The part that the job waited for longest.
    pub worst: usize,
    /// That part accounts for the job's idle time.
    pub has_one_culprit: bool,
    /// A rank of the worst part.
    pub straggler: Option<OwnerId>,
    pub has_every_rank: bool,
    /// By part and rank: the share of the collectives that it reached last.
    pub last: Option<Vec<Vec<f64>>>,
}

impl WholeJob {
    pub fn new(parts: &[JobPart]) -> Self {
        // At each step the others wait for the node that idles most.
        let mut idlest: BTreeMap<u64, (usize, Step)> = BTreeMap::new();
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| !part.shares_gpu) {
            let steps = part.own_steps().into_iter();
            for (number, mut step) in steps.flat_map(|(numbers, step)| numbers.zip(repeat(step))) {
                let (held_index, held) = idlest.entry(number).or_insert((index, step));
                if *held_index == index {
                    continue;
                }
                if step.judgement.idle * step.seconds > held.judgement.idle * held.seconds {
                    (*held_index, *held, step) = (index, step, *held);
                }
                let busiest = step.others_idle.unwrap_or(step.judgement.idle);
                held.others_idle = Some(held.others_idle.map_or(busiest, |idle| idle.min(busiest)));
            }
        }
        let all_s: f64 = idlest.values().map(|(_, step)| step.seconds).sum();
        let (mut mean, mut by_part) =
            (Judgement::default(), vec![Judgement::default(); parts.len()]);
        let (mut by_rank, mut others_idle) = (BTreeMap::new(), 0.0);
        for (index, step) in idlest.into_values() {
            let weight = step.seconds / all_s;
            mean += step.judgement * weight;
            by_part[index] += step.judgement * weight;
            others_idle += step.others_idle.unwrap_or(0.0) * weight;
            if let Some((rank, idle)) = step.idlest {
                *by_rank.entry((index, rank)).or_insert(0.0) += idle * weight;
            }
        }
        let times = Vec::from_iter(parts.iter().map(|part| &part.times));
        let across = AcrossNodes::new(&times, parts[0].step_ns);
        for (part, lost) in parts.iter().zip(&mut by_part).filter(|(part, _)| !part.shares_gpu) {
            let mut hidden = *lost * -1.0;
            for (numbers, step) in part.own_steps() {
                hidden +=
                    step.judgement * (step.seconds * (numbers.end - numbers.start) as f64 / all_s);
            }
            let hidden = for_input(&hidden) * across.in_turn;
            let maybe_in_turn = if across.is_in_lockstep { 0.0 } else { hidden.idle };
            let hidden = if across.is_in_lockstep {
                hidden
            } else {
                Judgement { maybe_in_turn, ..Judgement::default() }
            };
            *lost += hidden;
            mean += hidden;
        }
        let all_steps = parts.iter().flat_map(|part| &part.steps);
        let shown_idle = mean_share(all_steps, |found| found.idle - found.mean_spun);
        if parts.iter().any(|part| part.times.asleep > 0.0) {
            let (asleep, known) = ((shown_idle - mean.idle).max(0.0), for_input(&mean).idle);
            let explained = (across.waited - known).clamp(0.0, asleep);
            let growth = if across.is_in_lockstep && known > 0.0 { explained / known } else { 0.0 };
            for lost in by_part.iter_mut().chain([&mut mean]) {
                *lost += for_input(lost) * growth;
            }
            // Whatever sleep no node's waits account for stays in doubt.
            let rest = asleep - growth * known;
            mean += Judgement { idle: rest, unexplained: rest, ..Judgement::default() };
        }
        mean.mean_spun = (mean.idle - shown_idle).max(0.0);
        let worst = (0..parts.len())
            .max_by(|&one, &other| by_part[one].idle.total_cmp(&by_part[other].idle))
            .unwrap_or(0);
        let straggles = |own| is_straggler(own, others_idle, mean.idle, mean.cause());
        let straggler = by_rank.into_iter().find(|(_, own)| straggles(*own));
        let numbers = parts.iter().flat_map(|part| part.rank_numbers.iter().copied());
        Self {
            judgement: (all_s > 0.0).then_some(mean),
            has_one_culprit: dominates(by_part[worst].idle, mean.idle, mean.cause()),
            straggler: straggler.map(|((_, rank), _)| rank),
            has_every_rank: fills_world(numbers, parts[worst].world_size)
                && parts.iter().all(|part| (part.other_hosts as usize) < parts.len()),
            last: across.last,
            by_part,
            worst,
        }
    }
}

/// The part of a node's idle time that it waits for its input.
fn for_input(found: &Judgement) -> Judgement {
    let Judgement {
        data, storage, writes, network, uploads, cpu, more_workers, unexplained, ..
    } = *found;
    let idle = found.idle - found.other;
    Judgement {
        idle,
        data,
        storage,
        writes,
        network,
        uploads,
        cpu,
        more_workers,
        unexplained,
        ..Judgement::default()
    }
}

fn mean_share<'a>(
    steps: impl IntoIterator<Item = &'a (Range<u64>, Step)>,
    share: impl Fn(&Judgement) -> f64,
) -> f64 {
    let (mut part_s, mut all_s) = (0.0, 0.0);
    for (numbers, step) in steps {
        let seconds = step.seconds * (numbers.end - numbers.start) as f64;
        part_s += seconds * share(&step.judgement);
        all_s += seconds;
    }
    part_s / all_s.max(1e-9)
}
