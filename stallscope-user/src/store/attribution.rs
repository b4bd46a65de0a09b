//! Attributes each process to the GPUs that it feeds.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    catalog::Catalog,
    jobs::{self, Job},
    ranks::{Ranks, ranks, share_gpu},
};
use crate::model::{OwnerId, Workload};

pub struct GpuAttribution {
    pub ranks: Ranks,
    pub jobs: Vec<Job>,
    /// GPUs that unrelated ranks worked on at once.
    pub shared_gpus: BTreeSet<u32>,
    by_process: BTreeMap<OwnerId, Attribution>,
}

pub struct Attribution {
    pub gpus: BTreeSet<u32>,
    pub kind: AttributionKind,
    /// The one that it feeds. None if that could be any of the job's.
    pub rank: Option<OwnerId>,
    /// An index into `GpuAttribution::jobs`.
    pub job: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AttributionKind {
    Holder,
    Descendant,
    /// It only belongs to the same job.
    Inferred,
}

impl GpuAttribution {
    pub fn new(catalog: &Catalog) -> Self {
        Self::of_ranks(catalog, ranks(catalog))
    }

    pub fn without_gpus(catalog: &Catalog, trainers: BTreeSet<OwnerId>) -> Self {
        Self::of_ranks(catalog, trainers.into_iter().map(|id| (id, BTreeSet::new())).collect())
    }

    fn of_ranks(catalog: &Catalog, ranks: Ranks) -> Self {
        let jobs = jobs::jobs(catalog, &ranks);
        let is_shared = |gpu: &u32| {
            let workers = ranks.iter().filter(|(_, gpus)| gpus.contains(gpu));
            let mut workers =
                Vec::from_iter(workers.map(|(id, _)| (*id, catalog.holdings[id][gpu])));
            workers.sort_by_key(|(_, held)| held.first_seen_ns);
            (1..).zip(&workers).any(|(next, (one, held))| {
                let later = workers[next..].iter();
                let mut overlapping =
                    later.take_while(|(_, other)| other.first_seen_ns <= held.last_seen_ns);
                overlapping.any(|(other, _)| share_gpu(catalog, &ranks, [*one, *other], *gpu))
            })
        };
        let shared_gpus = catalog.gpus.keys().copied().filter(is_shared).collect();
        let mut all = Self { ranks, jobs, shared_gpus, by_process: BTreeMap::new() };
        if !all.jobs.is_empty() {
            let only_selected_job = all.only_selected_job(catalog);
            let attributed = catalog.processes().filter_map(|(id, facts)| {
                let inferred =
                    || all.infer(catalog, id, only_selected_job.filter(|_| facts.selected));
                Some((id, all.by_descent(catalog, id).or_else(inferred)?))
            });
            all.by_process = attributed.collect();
        }
        all
    }

    /// The ranks that work on `gpu`.
    pub fn ranks_on(&self, gpu: u32) -> impl DoubleEndedIterator<Item = OwnerId> {
        self.ranks.iter().filter(move |(_, gpus)| gpus.contains(&gpu)).map(|(rank, _)| *rank)
    }

    pub fn of(&self, id: OwnerId) -> Option<&Attribution> {
        self.by_process.get(&id)
    }

    /// Those that a process feeds.
    pub fn gpus_of(&self, id: OwnerId) -> impl Iterator<Item = u32> {
        self.of(id).into_iter().flat_map(|own| own.gpus.iter().copied())
    }

    pub fn job_of(&self, id: OwnerId) -> Option<&Job> {
        Some(&self.jobs[self.of(id)?.job])
    }

    pub fn is_in(&self, id: OwnerId, job: &Job) -> bool {
        self.job_of(id).is_some_and(|own| own.ranks == job.ranks)
    }

    fn by_descent(&self, catalog: &Catalog, id: OwnerId) -> Option<Attribution> {
        let rank = catalog.lineage(id).find(|id| self.ranks.contains_key(id))?;
        Some(Attribution {
            gpus: self.ranks[&rank].clone(),
            kind: if rank == id { AttributionKind::Holder } else { AttributionKind::Descendant },
            rank: Some(rank),
            job: self.jobs.iter().position(|job| job.ranks.contains(&rank))?,
        })
    }

    /// For a loader beside the ranks: in their Slurm job or pod, under their launcher, or selected
    /// together with them, in which case `fallback` is their job.
    fn infer(
        &self,
        catalog: &Catalog,
        id: OwnerId,
        fallback: Option<usize>,
    ) -> Option<Attribution> {
        let scheduled = catalog.cgroup(id).and_then(jobs::scheduled_job);
        let step = catalog.cgroup(id).and_then(|path| Workload::of(path).slurm_step);
        let is_around = |job: &Job| {
            job.scheduled == scheduled && job.step.as_deref().is_none_or(|own| Some(own) == step)
        };
        let by_scheduler = self.jobs.iter().position(is_around).filter(|_| scheduled.is_some());
        let launched = |ancestor| self.jobs.iter().position(|job| job.launcher == Some(ancestor));
        let job = by_scheduler.or_else(|| catalog.lineage(id).find_map(launched)).or(fallback)?;
        let gpus = self.jobs[job].gpus.clone();
        Some(Attribution { gpus, kind: AttributionKind::Inferred, rank: None, job })
    }

    fn only_selected_job(&self, catalog: &Catalog) -> Option<usize> {
        let is_selected =
            |rank: &OwnerId| catalog.process(*rank).is_some_and(|facts| facts.selected);
        let mut selected =
            (0..self.jobs.len()).filter(|&job| self.jobs[job].ranks.iter().any(is_selected));
        selected.next().filter(|_| selected.next().is_none())
    }
}
