//! What a cgroup's path says of the scheduler and the container runtime above a process.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload<'a> {
    pub slurm_job: Option<&'a str>,
    pub slurm_step: Option<&'a str>,
    pub pod_uid: Option<String>,
    pub container_id: Option<&'a str>,
}

impl<'a> Workload<'a> {
    /// Where containers nest, the innermost counts.
    pub fn of(cgroup: &'a str) -> Self {
        // containerd parts its names by colons where it runs without systemd's help.
        let parts = || cgroup.rsplit(['/', ':']);
        let is_number =
            |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        // From Slurm 26.05 on, a job's cgroup goes by its SLUID.
        let is_sluid = |text: &&str| {
            text.len() == 14
                && text.starts_with('s')
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let sluid = || cgroup.split_once("slurmstepd.scope/")?.1.split('/').next().filter(is_sluid);
        let slurm_job =
            parts().find_map(|part| part.strip_prefix("job_").filter(is_number)).or_else(sluid);
        // From inside a cgroup namespace, the shared ancestors show as `..`.
        let is_kubelets = cgroup.contains("kubepods") || cgroup.starts_with("/..");
        Self {
            slurm_job,
            slurm_step: slurm_job.and(parts().find_map(|part| part.strip_prefix("step_"))),
            pod_uid: parts().filter(|_| is_kubelets).find_map(pod_uid),
            container_id: parts().find_map(container_id),
        }
    }

    /// The Slurm job, or else the pod.
    pub fn job(self) -> Option<String> {
        self.slurm_job.map(str::to_owned).or(self.pod_uid)
    }
}

fn pod_uid(part: &str) -> Option<String> {
    let uid = part.trim_end_matches(".slice").rsplit_once("pod")?.1;
    let is_uid = uid.bytes().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
    (is_uid && (32..=36).contains(&uid.len())).then(|| uid.replace('_', "-"))
}

fn container_id(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit('-').next()?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // The monitor that CRI-O and Podman run beside a container is named after it.
    (is_id && !part.contains("conmon")).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f5a3c1e-7b2d-4e69-a8c4-91d0e6b7f253";

    #[test]
    fn each_runtime_and_cgroup_driver_gives_its_pod_and_container() {
        let (id, slice) =
            ("ab".repeat(32), format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_")));
        let in_pod = [
            format!("/kubepods/burstable/pod{UID}/{id}"),
            format!("/kubepods/pod{UID}/crio-{id}"),
            format!("/../../pod{UID}/{id}"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/crio-{id}.scope/container"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/docker-{id}.scope"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("/docker/{}/kubelet/kubepods/pod{UID}/{id}", "cd".repeat(32)),
        ];
        let alone = [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/machine.slice/libpod-{id}.scope"),
        ];
        for (paths, uid) in [(&in_pod[..], Some(UID)), (&alone, None)] {
            for path in paths {
                let found = Workload::of(path);
                assert_eq!(found.pod_uid.as_deref(), uid, "{path}");
                assert_eq!(found.container_id, Some(id.as_str()), "{path}");
            }
        }
        let monitor = format!("/kubepods/pod{UID}/crio-conmon-{id}.scope");
        assert_eq!(Workload::of(&monitor).container_id, None);
    }

    #[test]
    fn slurm_gives_its_job_and_step() {
        for (path, expected) in [
            ("/slurm/uid_1000/job_4711/step_0/task_3", (Some("4711"), Some("0"))),
            (
                "/system.slice/slurmstepd.scope/job_4711/step_batch/user/task_0",
                (Some("4711"), Some("batch")),
            ),
            (
                "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user",
                (Some("sEKNKTV3WPV500"), Some("0")),
            ),
            ("/system.slice/slurmstepd.scope/system", (None, None)),
            ("/system.slice/job_queue.service/step_1", (None, None)),
        ] {
            let found = Workload::of(path);
            assert_eq!((found.slurm_job, found.slurm_step), expected, "{path}");
        }
    }
}
