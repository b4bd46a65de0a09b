//! Finds cgroups by path and by id, in either version of the interface.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use procfs::{ProcessCGroup, ProcessCGroups, process::MountInfos};
use stallscope_common::CgroupKey;
use walkdir::{DirEntryExt, WalkDir};

use crate::{
    model::{CpuPool, Workload},
    source::{
        error::Error,
        sysfs::{attribute, number, of_process},
    },
};

const RESCAN_AFTER: Duration = Duration::from_secs(1);

struct Hierarchy {
    /// 0 for version 2.
    id: u32,
    mount: PathBuf,
    controllers: Vec<String>,
    /// What /proc calls `/`, which differs within a cgroup namespace.
    namespace_root: PathBuf,
}

pub struct Cgroups {
    /// Version 2 first.
    hierarchies: Vec<Hierarchy>,
    /// Each from its hierarchy's root.
    selected: Vec<PathBuf>,
    io_paths: HashMap<u64, PathBuf>,
    scanned_at: Option<Instant>,
}

impl Cgroups {
    pub fn mounted() -> Result<Self, Error> {
        let (mounts, mut hierarchies) =
            (of_process::<MountInfos>("self", "mountinfo")?, Vec::new());
        for membership in of_process::<ProcessCGroups>("self", "cgroup")? {
            let mount = mounts.iter().find(|mount| match membership.controllers.first() {
                None => mount.fs_type == "cgroup2",
                Some(controller) => {
                    let option = |(key, value): (&String, &Option<String>)| match value {
                        Some(value) => format!("{key}={value}"),
                        None => key.clone(),
                    };
                    mount.fs_type == "cgroup"
                        && mount.super_options.iter().any(|pair| option(pair) == *controller)
                }
            });
            hierarchies.extend(mount.map(|mount| {
                Hierarchy {
                    id: membership.hierarchy,
                    mount: mount.mount_point.clone(),
                    namespace_root: mount
                        .root
                        .starts_with("/..")
                        .then(|| namespace_root(&mount.mount_point, &membership))
                        .flatten()
                        .unwrap_or("/".into()),
                    controllers: membership.controllers,
                }
            }));
        }
        hierarchies.sort_by_key(|hierarchy| hierarchy.id);
        Ok(Self { hierarchies, selected: Vec::new(), io_paths: HashMap::new(), scanned_at: None })
    }

    /// With paths from the root of each hierarchy, if this process can see that.
    pub fn of_process(&self, pid: u32) -> Option<Vec<ProcessCGroup>> {
        let mut memberships = of_process::<ProcessCGroups>(pid, "cgroup").ok()?.0;
        for membership in &mut memberships {
            let hierarchy =
                self.hierarchies.iter().find(|hierarchy| hierarchy.id == membership.hierarchy);
            let Some(root) = hierarchy
                .map(|hierarchy| &hierarchy.namespace_root)
                .filter(|root| *root != Path::new("/"))
            else {
                continue;
            };
            let mut path = root.clone();
            for part in membership.pathname.split('/').filter(|part| !part.is_empty()) {
                if part == ".." {
                    path.pop();
                } else {
                    path.push(part);
                }
            }
            membership.pathname = path.to_string_lossy().into_owned();
        }
        Some(memberships)
    }

    /// Takes a cgroup's directory, or its path as /proc/PID/cgroup gives it, which then stands
    /// for that path in every hierarchy that has it.
    pub fn select(&mut self, path: &Path) -> Result<Vec<CgroupKey>, Error> {
        let directory = fs::canonicalize(path).ok();
        let own_hierarchy = self.hierarchies.iter().find_map(|hierarchy| {
            Some((hierarchy, directory.as_ref()?.strip_prefix(&hierarchy.mount).ok()?))
        });
        let (hierarchies, relative) = match own_hierarchy {
            Some((hierarchy, relative)) => (std::slice::from_ref(hierarchy), relative),
            None => (&self.hierarchies[..], path.strip_prefix("/").unwrap_or(path)),
        };
        let key = |hierarchy: &Hierarchy| {
            let directory = hierarchy.mount.join(relative);
            let found = fs::metadata(&directory)
                .ok()
                .filter(|_| directory.join("cgroup.procs").exists())?;
            Some(CgroupKey { hierarchy: hierarchy.id.into(), id: found.ino() })
        };
        let keys: Vec<CgroupKey> = hierarchies.iter().filter_map(key).collect();
        if keys.is_empty() {
            return Err(Error::NoCgroup(path.to_owned()));
        }
        self.selected.push(Path::new("/").join(relative));
        Ok(keys)
    }

    /// Every cgroup of every hierarchy, each from its root, and after its parent.
    pub fn all(&self) -> impl Iterator<Item = String> {
        self.hierarchies
            .iter()
            .flat_map(|hierarchy| below(&hierarchy.mount))
            .map(|(_, path)| path.to_string_lossy().into_owned())
    }

    pub fn is_selected(&self, path: &Path) -> bool {
        self.selected.iter().any(|selected| path.starts_with(selected))
    }

    /// The tightest CPU quota over a process.
    pub fn quota(&self, memberships: &[ProcessCGroup]) -> Option<CpuPool> {
        let hierarchy = self.with_controller("cpu")?;
        let own = memberships.iter().find(|membership| membership.hierarchy == hierarchy.id)?;
        let limit = |cgroup: &Path| {
            let directory = hierarchy.mount.join(cgroup.strip_prefix("/").ok()?);
            // No limit is `max` or -1, which do not parse.
            let (quota_us, period_us): (u64, u64) = if hierarchy.id == 0 {
                let both = attribute(&directory, "cpu.max")?;
                let (quota, period) = both.split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            } else {
                (number(&directory, "cpu.cfs_quota_us")?, number(&directory, "cpu.cfs_period_us")?)
            };
            Some(((1000 * quota_us).checked_div(period_us)?, cgroup.to_string_lossy().into_owned()))
        };
        let (millicpus, cgroup) = Path::new(&own.pathname).ancestors().filter_map(limit).min()?;
        Some(CpuPool::Quota { cgroup, millicpus })
    }

    /// The version 1 hierarchy that has it, or else version 2.
    fn with_controller(&self, controller: &str) -> Option<&Hierarchy> {
        let has_it =
            |hierarchy: &&Hierarchy| hierarchy.controllers.iter().any(|name| name == controller);
        self.hierarchies.iter().find(has_it).or(self.hierarchies.first())
    }

    /// The path of a cgroup that bios are charged to.
    pub fn io_path(&mut self, id: u64) -> Option<PathBuf> {
        if !self.io_paths.contains_key(&id)
            && self.scanned_at.is_none_or(|at| at.elapsed() > RESCAN_AFTER)
        {
            self.scanned_at = Some(Instant::now());
            let mount = &self.with_controller("blkio")?.mount.clone();
            self.io_paths = below(mount).collect();
            // A walk's root reports the inode of the directory that it is mounted on.
            self.io_paths.insert(fs::metadata(mount).ok()?.ino(), "/".into());
        }
        self.io_paths.get(&id).cloned()
    }
}

/// Finds this process in a mount that reaches above its namespace, as a host's does in a pod.
fn namespace_root(mount: &Path, own: &ProcessCGroup) -> Option<PathBuf> {
    let pid = std::process::id().to_string();
    let has_it = |path: &PathBuf| {
        let members = path
            .strip_prefix("/")
            .ok()
            .and_then(|path| attribute(&mount.join(path), "cgroup.procs"));
        members.is_some_and(|members| members.lines().any(|member| member == pid))
    };
    let path = below(mount).map(|(_, path)| path).find(has_it)?;
    Some(
        path.ancestors()
            .nth(own.pathname.split('/').filter(|part| !part.is_empty()).count())?
            .to_owned(),
    )
}

/// The id and the path of each cgroup in a hierarchy.
fn below(mount: &Path) -> impl Iterator<Item = (u64, PathBuf)> {
    let tree = WalkDir::new(mount).into_iter().filter_entry(|entry| entry.file_type().is_dir());
    tree.flatten().filter_map(move |entry| {
        Some((entry.ino(), Path::new("/").join(entry.path().strip_prefix(mount).ok()?)))
    })
}

/// The most telling of a process's cgroups: on version 1 many hierarchies just say `/`.
pub fn most_telling(memberships: &[ProcessCGroup]) -> Option<String> {
    let paths = memberships.iter().map(|membership| &membership.pathname);
    let worth = |path: &&String| {
        let Workload { slurm_job, slurm_step, pod_uid, container_id } = Workload::of(path);
        (
            [slurm_job, slurm_step, pod_uid.as_deref(), container_id].map(|part| part.is_some()),
            path.len(),
        )
    };
    paths.max_by_key(worth).cloned()
}
