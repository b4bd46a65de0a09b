//! Groups the ranks into jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    catalog::Catalog,
    ranks::{Ranks, share_gpu},
};
use crate::model::{OwnerId, ProcessFacts, SECOND_NS, Workload};

const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish", "nu"];
/// It starts the actors of every job on its node.
const RAY_DAEMON: &str = "raylet";
/// A launcher starts all its ranks within this time.
const STARTED_TOGETHER_NS: u64 = 10 * SECOND_NS;

pub struct Job {
    pub id: String,
    /// The Slurm job or the pod that it runs in.
    pub scheduled: Option<String>,
    pub is_slurm: bool,
    /// Its Slurm step, if another step of its allocation has ranks here too.
    pub step: Option<String>,
    pub ranks: BTreeSet<OwnerId>,
    pub gpus: BTreeSet<u32>,
    /// The process whose descendants are the job, if there is one.
    pub root: Option<OwnerId>,
    /// The process that started its ranks, if it started no other job's.
    pub launcher: Option<OwnerId>,
}

impl Job {
    /// The number of its ranks on all nodes, if their environment says.
    pub fn world_size(&self, catalog: &Catalog) -> Option<u32> {
        self.ranks.iter().filter_map(|rank| catalog.world_sizes.get(rank)).copied().max()
    }

    /// The fewest other hosts that it has ranks on, by its connections.
    pub fn other_hosts(&self, catalog: &Catalog) -> u32 {
        let peers = self.ranks.iter().filter_map(|rank| catalog.peers.get(rank));
        peers.map(|peers| peers.other_hosts).max().unwrap_or(0)
    }

    pub fn has_remote_ranks(&self, catalog: &Catalog) -> bool {
        self.world_size(catalog) > Some(self.ranks.len() as u32) || self.other_hosts(catalog) != 0
    }
}

/// The Slurm job or the pod that a cgroup belongs to.
pub fn scheduled_job(cgroup: &str) -> Option<String> {
    Workload::of(cgroup).job()
}

/// Whether a process's name affects how ranks are grouped.
pub(super) fn is_known_launcher(comm: &str) -> bool {
    SHELLS.contains(&comm) || comm == RAY_DAEMON
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupedBy<'a> {
    /// With its Slurm step.
    Scheduler(String, Option<&'a str>),
    Launcher(OwnerId),
    Alone(OwnerId),
}

pub fn jobs(catalog: &Catalog, ranks: &Ranks) -> Vec<Job> {
    let mut jobs: Vec<Job> = Vec::new();
    for mut job in by_launch(catalog, ranks) {
        while let Some(index) = jobs.iter().position(|other| work_together(catalog, &job, other)) {
            let mut first = jobs.remove(index);
            first.ranks.extend(job.ranks);
            first.gpus.extend(job.gpus);
            job = Job { root: None, launcher: None, ..first };
        }
        jobs.push(job);
    }
    let allocations = Vec::from_iter(jobs.iter().filter_map(|job| job.scheduled.clone()));
    for job in &mut jobs {
        let count = allocations.iter().filter(|id| Some(*id) == job.scheduled.as_ref()).count();
        job.step.take_if(|_| count < 2);
        if let Some(step) = &job.step {
            job.id = format!("{}.{step}", catalog.job_name(&job.id));
        }
    }
    jobs
}

fn is_shell(catalog: &Catalog, id: OwnerId) -> bool {
    catalog.process(id).is_none_or(|facts| SHELLS.contains(&facts.comm.as_str()))
}

/// Open MPI gives each rank a process group, as a shell does each command.
fn is_started_with_siblings(catalog: &Catalog, ranks: &Ranks, own: &ProcessFacts) -> bool {
    let is_sibling = |other: &ProcessFacts| {
        other.pid != own.pid
            && other.parent == own.parent
            && other.started_unix_ns.abs_diff(own.started_unix_ns) <= STARTED_TOGETHER_NS
    };
    !is_shell(catalog, own.parent)
        && ranks.keys().filter_map(|id| catalog.process(*id)).any(is_sibling)
}

/// Whether the ranks of two groups talk to each other, or are numbered as parts of one world.
fn work_together(catalog: &Catalog, one: &Job, other: &Job) -> bool {
    let has_clue = |job: &Job| {
        job.ranks
            .iter()
            .any(|rank| catalog.peers.contains_key(rank) || catalog.ranks.contains_key(rank))
    };
    if one.scheduled != other.scheduled || !has_clue(one) || !has_clue(other) {
        return false;
    }
    let connects = |from, to| {
        let both = catalog.peers.get(from).zip(catalog.peers.get(to));
        both.is_some_and(|(from, to)| !from.local_ports.is_disjoint(&to.ports))
    };
    let numbers = |job: &Job| {
        BTreeSet::from_iter(job.ranks.iter().filter_map(|rank| catalog.ranks.get(rank)))
    };
    let are_numbered_apart = numbers(one).is_disjoint(&numbers(other));
    let world = |rank: &OwnerId| {
        let size = catalog.world_sizes.get(rank).filter(|_| catalog.ranks.contains_key(rank))?;
        let rendezvous = catalog.rendezvous.get(rank);
        // Without an address to meet at, they have one launcher above any wrapper scripts.
        let mut above = catalog.lineage(*rank).skip(1).filter(|_| rendezvous.is_none());
        let container = catalog.cgroup(*rank).and_then(|path| Workload::of(path).container_id);
        Some((size, rendezvous, above.find(|id| !is_shell(catalog, *id)), container))
    };
    let held = |rank| catalog.holdings.get(rank).into_iter().flat_map(BTreeMap::values);
    let mut pairs =
        one.ranks.iter().flat_map(|one| other.ranks.iter().map(move |other| (one, other)));
    pairs.any(|(one, other)| {
        let is_one_world = are_numbered_apart && world(one).is_some() && world(one) == world(other);
        (is_one_world || connects(one, other) || connects(other, one))
            && held(one).any(|own| held(other).any(|theirs| own.overlaps(theirs)))
    })
}

fn by_launch(catalog: &Catalog, ranks: &Ranks) -> Vec<Job> {
    // Some frameworks have rank 0 start the others.
    let topmost = |rank: OwnerId| {
        catalog.lineage(rank).filter(|id| ranks.contains_key(id)).last().unwrap_or(rank)
    };
    let mut groups: BTreeMap<GroupedBy, BTreeSet<OwnerId>> = BTreeMap::new();
    for &rank in ranks.keys() {
        let started_by = catalog.process(topmost(rank)).filter(|facts| {
            (!facts.is_shell_job || is_started_with_siblings(catalog, ranks, facts))
                && facts.parent.pid() > Some(1)
                && catalog.name(facts.parent) != RAY_DAEMON
        });
        let workload = Workload::of(catalog.cgroup(rank).unwrap_or_default());
        let step = workload.slurm_step;
        let grouped_by = match (workload.job(), started_by) {
            (Some(id), _) => GroupedBy::Scheduler(id, step),
            (None, Some(facts)) => GroupedBy::Launcher(facts.parent),
            (None, None) => GroupedBy::Alone(topmost(rank)),
        };
        groups.entry(grouped_by).or_default().insert(rank);
    }

    let is_slurm = |rank: &OwnerId| {
        catalog.cgroup(*rank).is_some_and(|path| Workload::of(path).slurm_job.is_some())
    };
    let job = |id: String, members: BTreeSet<OwnerId>, root, launcher| Job {
        id,
        scheduled: None,
        is_slurm: members.iter().any(is_slurm),
        step: None,
        gpus: members.iter().flat_map(|rank| &ranks[rank]).copied().collect(),
        ranks: members,
        root,
        launcher,
    };
    let under = |root: OwnerId, members, launcher| {
        job(root.pid().unwrap_or(0).to_string(), members, Some(root), launcher)
    };
    let mut jobs = Vec::new();
    for (grouped_by, members) in groups {
        let topmosts: BTreeSet<OwnerId> = members.iter().map(|rank| topmost(*rank)).collect();
        // The ranks of one job do not compete for a GPU; two jobs from one script do.
        let rivals =
            |one, gpu| members.iter().any(|other| share_gpu(catalog, ranks, [one, *other], gpu));
        let compete = |one: &OwnerId| ranks[one].iter().any(|gpu| rivals(*one, *gpu));
        match grouped_by {
            GroupedBy::Scheduler(id, step) => {
                let (scheduled, step) = (Some(id.clone()), step.map(str::to_owned));
                jobs.push(Job { scheduled, step, ..job(id, members, None, None) });
            }
            GroupedBy::Alone(root) => jobs.push(under(root, members, None)),
            GroupedBy::Launcher(launcher) if members.iter().any(compete) || topmosts.len() == 1 => {
                for &root in &topmosts {
                    let family =
                        members.iter().copied().filter(|rank| topmost(*rank) == root).collect();
                    jobs.push(under(root, family, (topmosts.len() == 1).then_some(launcher)));
                }
            }
            GroupedBy::Launcher(launcher) => jobs.push(under(launcher, members, Some(launcher))),
        }
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_slurm_jobs_and_pods_from_cgroup_paths() {
        let pod = Some("0b5e3a1c-7d2f-4c11-9a55-1f2e3d4c5b6a");
        for (path, expected) in [
            ("/slurm/uid_1000/job_812/step_0", Some("812")),
            ("/system.slice/slurmstepd.scope/job_9/step_batch/user/task_0", Some("9")),
            ("/kubepods/burstable/pod0b5e3a1c-7d2f-4c11-9a55-1f2e3d4c5b6a/abc", pod),
            (
                "/kubepods.slice/kubepods-pod0b5e3a1c_7d2f_4c11_9a55_1f2e3d4c5b6a.slice/cri-o.scope",
                pod,
            ),
            ("/user.slice/job_runner.service", None),
            ("/kubepods.slice", None),
        ] {
            assert_eq!(scheduled_job(path).as_deref(), expected, "{path}");
        }
    }
}
