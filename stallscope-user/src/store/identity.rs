//! A process as its scheduler and its container runtime know it.

use serde::Serialize;

use super::catalog::Catalog;
use crate::model::{OwnerId, Workload};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Identity {
    pub slurm_job: Option<String>,
    pub slurm_step: Option<String>,
    /// NAMESPACE/NAME.
    pub pod: Option<String>,
    pub pod_uid: Option<String>,
    /// A worker has its rank's.
    pub rank: Option<u32>,
    pub container: Option<String>,
    pub container_id: Option<String>,
}

impl Identity {
    /// Its name, or the start of its id, as the runtimes print it.
    pub fn container_label(&self) -> Option<String> {
        self.container.clone().or_else(|| Some(self.container_id.as_ref()?.get(..12)?.to_owned()))
    }
}

impl Catalog {
    pub fn identity(&self, id: OwnerId) -> Identity {
        let workload = Workload::of(self.cgroup(id).unwrap_or_default());
        let name = |key: Option<&str>| self.workload_names.get(key?).cloned();
        let numbered = self.lineage(id).find(|id| self.ranks.contains_key(id));
        Identity {
            slurm_job: workload.slurm_job.map(|id| self.job_name(id).to_owned()),
            slurm_step: workload.slurm_step.map(str::to_owned),
            pod: name(workload.pod_uid.as_deref()),
            pod_uid: workload.pod_uid,
            rank: numbered.and_then(|id| self.rank(id)),
            container: name(workload.container_id),
            container_id: workload.container_id.map(str::to_owned),
        }
    }

    /// None where siblings have only inherited the number of the task that started them all.
    pub fn rank(&self, id: OwnerId) -> Option<u32> {
        let (number, own) = (*self.ranks.get(&id)?, self.process(id)?);
        let gpus = |id| self.holdings.get(&id).map(|held| Vec::from_iter(held.keys()));
        let is_twin = |other: OwnerId| {
            self.process(other).is_some_and(|facts| facts.parent == own.parent)
                && gpus(other) != gpus(id)
        };
        (!self.ranks.iter().any(|(other, its)| *its == number && is_twin(*other))).then_some(number)
    }

    /// A pod's name, or a Slurm job's number, or else the id.
    pub fn job_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.workload_names.get(id).map_or(id, String::as_str)
    }
}
