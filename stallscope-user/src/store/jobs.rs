//! Finds the ranks, the GPUs that each works on, and the jobs that they form.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Catalog, Holding};
use crate::model::{OwnerId, Workload};

/// A bare CUDA context takes a few hundred MiB.
const BARE_CONTEXT_BYTES: u64 = 1 << 30;

/// Each process that works on GPUs, and those GPUs.
pub type Ranks = BTreeMap<OwnerId, BTreeSet<u32>>;

pub struct Job {
    pub id: String,
    pub is_slurm: bool,
    pub ranks: BTreeSet<OwnerId>,
    pub gpus: BTreeSet<u32>,
    /// The process whose descendants are the job, unless a scheduler's cgroup says what is.
    pub root: Option<OwnerId>,
    /// The process that started its ranks, if it started no other job's.
    pub launcher: Option<OwnerId>,
}

impl Job {
    /// The number of its ranks on all nodes, if their environment says.
    pub fn world_size(&self, catalog: &Catalog) -> Option<u32> {
        self.ranks.iter().filter_map(|rank| catalog.world_sizes.get(rank)).copied().max()
    }
}

pub fn ranks(catalog: &Catalog) -> Ranks {
    let peak = |id: &OwnerId| {
        catalog.holdings.get(id)?.values().filter_map(|held| held.peak_memory_bytes).max()
    };
    // A worker that touched CUDA by accident is still its rank's worker.
    let is_bystander = |id: OwnerId| {
        let largest_above =
            catalog.lineage(id).skip(1).filter_map(|ancestor| peak(&ancestor)).max();
        peak(&id).is_some_and(|own| own < BARE_CONTEXT_BYTES && largest_above > Some(2 * own))
    };
    let holders = catalog.holdings.iter().filter(|(id, _)| !is_bystander(**id));
    holders.map(|(id, held)| (*id, working_gpus(held))).collect()
}

/// Leaves out the small context that a rank often also has on GPU 0.
fn working_gpus(held: &BTreeMap<u32, Holding>) -> BTreeSet<u32> {
    let largest = held.values().filter_map(|holding| holding.peak_memory_bytes).max();
    let any_seen_working = held.values().any(|holding| holding.seen_working);
    let works = |holding: &Holding| match (holding.peak_memory_bytes, largest) {
        (Some(bytes), Some(largest)) => {
            bytes == largest || bytes >= BARE_CONTEXT_BYTES.max(largest / 8)
        }
        // The driver's per-process figures are unreliable, so they only ever break a tie.
        _ => holding.seen_working || !any_seen_working,
    };
    held.iter().filter(|(_, holding)| works(holding)).map(|(gpu, _)| *gpu).collect()
}

/// Whether two unrelated ranks worked on one GPU at one time, so that its figures are neither's.
pub fn share_gpu(catalog: &Catalog, ranks: &Ranks, [one, other]: [OwnerId; 2], gpu: u32) -> bool {
    let holding = |id: OwnerId| ranks.get(&id)?.contains(&gpu).then(|| catalog.holdings[&id][&gpu]);
    let (Some(first), Some(second)) = (holding(one), holding(other)) else { return false };
    first.mig_instance == second.mig_instance
        && first.first_seen_ns.max(second.first_seen_ns)
            <= first.last_seen_ns.min(second.last_seen_ns)
        && !catalog.lineage(one).any(|id| id == other)
        && !catalog.lineage(other).any(|id| id == one)
}

/// The Slurm job or the pod that a cgroup belongs to.
pub fn scheduled_job(cgroup: &str) -> Option<String> {
    Workload::of(cgroup).job()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupedBy {
    Scheduler(String),
    Launcher(OwnerId),
    Alone(OwnerId),
}

pub fn jobs(catalog: &Catalog, ranks: &Ranks) -> Vec<Job> {
    // Some frameworks have rank 0 start the others.
    let topmost = |rank: OwnerId| {
        catalog.lineage(rank).filter(|id| ranks.contains_key(id)).last().unwrap_or(rank)
    };
    let mut groups: BTreeMap<GroupedBy, BTreeSet<OwnerId>> = BTreeMap::new();
    for &rank in ranks.keys() {
        let started_by = catalog
            .process(topmost(rank))
            .filter(|facts| !facts.is_shell_job && facts.parent.pid() > Some(1));
        let grouped_by = match (catalog.cgroup(rank).and_then(scheduled_job), started_by) {
            (Some(id), _) => GroupedBy::Scheduler(id),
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
        is_slurm: members.iter().any(is_slurm),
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
            GroupedBy::Scheduler(id) => jobs.push(job(id, members, None, None)),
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
