//! Finds cgroups by path and by id, in either version of the interface.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use procfs::{
    ProcessCGroup, ProcessCGroups,
    process::{MountInfo, MountInfos},
};
use stallscope_common::CgroupKey;
use walkdir::{DirEntryExt, WalkDir};

use crate::model::Workload;
use crate::source::{
    error::Error,
    sysfs::{attribute, of_process},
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

pub struct Cgroup {
    /// From its hierarchy's root.
    pub path: String,
    pub directory: PathBuf,
    pub is_v2: bool,
}

#[derive(Default)]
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
        let mounts = of_process::<MountInfos>("self", "mountinfo")?;
        let mut hierarchies = Vec::new();
        for own in of_process::<ProcessCGroups>("self", "cgroup")? {
            let Some(info) = mounts.iter().find(|info| is_mount_of(info, &own)) else { continue };
            let mount = info.mount_point.clone();
            let root = info.root.starts_with("/..").then(|| namespace_root(&mount, &own));
            let namespace_root = root.flatten().unwrap_or("/".into());
            let ProcessCGroup { hierarchy: id, controllers, .. } = own;
            hierarchies.push(Hierarchy { id, mount, controllers, namespace_root });
        }
        hierarchies.sort_by_key(|hierarchy| hierarchy.id);
        Ok(Self { hierarchies, ..Self::default() })
    }

    /// With paths from the root of each hierarchy, if this process can see that.
    pub fn of_process(&self, pid: u32) -> Option<Vec<ProcessCGroup>> {
        let mut memberships = of_process::<ProcessCGroups>(pid, "cgroup").ok()?.0;
        for membership in &mut memberships {
            let hierarchy = self.hierarchies.iter().find(|one| one.id == membership.hierarchy);
            let root = hierarchy.map(|hierarchy| hierarchy.namespace_root.clone());
            let Some(mut path) = root.filter(|root| root != Path::new("/")) else { continue };
            for part in membership.pathname.split('/').filter(|part| !part.is_empty()) {
                match part {
                    ".." => _ = path.pop(),
                    _ => path.push(part),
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
            let id = fs::metadata(&directory).ok()?.ino();
            let key = CgroupKey { hierarchy: hierarchy.id.into(), id };
            directory.join("cgroup.procs").exists().then_some(key)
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
        let cgroups = self.hierarchies.iter().flat_map(|hierarchy| below(&hierarchy.mount));
        cgroups.map(|(_, path)| path.to_string_lossy().into_owned())
    }

    pub fn is_selected(&self, path: &Path) -> bool {
        self.selected.iter().any(|selected| path.starts_with(selected))
    }

    /// A process's cgroup for a controller, and those above it.
    pub fn lineage(&self, controller: &str, memberships: &[ProcessCGroup]) -> Vec<Cgroup> {
        let Some(hierarchy) = self.with_controller(controller) else { return Vec::new() };
        let own = memberships.iter().filter(|membership| membership.hierarchy == hierarchy.id);
        let cgroup = |path: &Path| {
            Some(Cgroup {
                path: path.to_string_lossy().into_owned(),
                directory: hierarchy.mount.join(path.strip_prefix("/").ok()?),
                is_v2: hierarchy.id == 0,
            })
        };
        own.flat_map(|own| Path::new(&own.pathname).ancestors()).filter_map(cgroup).collect()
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

fn is_mount_of(mount: &MountInfo, own: &ProcessCGroup) -> bool {
    let Some(controller) = own.controllers.first() else { return mount.fs_type == "cgroup2" };
    let option = |(key, value): (&String, &Option<String>)| match value {
        Some(value) => format!("{key}={value}"),
        None => key.clone(),
    };
    mount.fs_type == "cgroup" && mount.super_options.iter().any(|pair| option(pair) == *controller)
}

/// Finds this process in a mount that reaches above its namespace, as a host's does in a pod.
fn namespace_root(mount: &Path, own: &ProcessCGroup) -> Option<PathBuf> {
    let pid = std::process::id().to_string();
    let members =
        |path: &Path| attribute(&mount.join(path.strip_prefix("/").ok()?), "cgroup.procs");
    let has_it =
        |path: &PathBuf| members(path).is_some_and(|all| all.lines().any(|one| one == pid));
    let path = below(mount).map(|(_, path)| path).find(has_it)?;
    let depth = own.pathname.split('/').filter(|part| !part.is_empty()).count();
    path.ancestors().nth(depth).map(Path::to_owned)
}

/// The id and the path of each cgroup in a hierarchy.
fn below(mount: &Path) -> impl Iterator<Item = (u64, PathBuf)> {
    let tree = WalkDir::new(mount).into_iter().filter_entry(|entry| entry.file_type().is_dir());
    tree.flatten().filter_map(move |entry| {
        Some((entry.ino(), Path::new("/").join(entry.path().strip_prefix(mount).ok()?)))
    })
}

/// The most telling of a process's cgroups: on version 1 many hierarchies just say `/`.
pub fn most_telling<'a>(paths: impl Iterator<Item = &'a String>) -> Option<String> {
    let worth = |path: &&String| {
        let Workload { slurm_job, slurm_step, pod_uid, container_id } = Workload::of(path);
        let parts = [slurm_job, slurm_step, pod_uid.as_deref(), container_id];
        (parts.map(|part| part.is_some()), path.len())
    };
    paths.max_by_key(worth).cloned()
}
