//! What phases and processes are called.

use crate::query::{Identity, PhaseKind};

impl PhaseKind {
    pub fn name(self) -> &'static str {
        ["start-up", "checkpoint", "cold", "warm", "steady"][self as usize]
    }
}

impl Identity {
    /// What is known, the most particular first.
    pub fn phrases(&self) -> Vec<String> {
        let step = self.slurm_step.as_ref().map_or(String::new(), |step| format!(".{step}"));
        let phrases = [
            self.rank.map(|rank| format!("rank {rank}")),
            self.slurm_job.as_ref().map(|job| format!("Slurm job {job}{step}")),
            self.pod.as_ref().or(self.pod_uid.as_ref()).map(|pod| format!("pod {pod}")),
            self.container_label().map(|container| format!("container {container}")),
        ];
        phrases.into_iter().flatten().collect()
    }
}
