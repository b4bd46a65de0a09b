//! Hides the names of files, jobs and processes. Every view draws on what is left, so none leaks.

use std::collections::BTreeMap;

use super::{catalog::Catalog, scope::Scope, totals::Totals};
use crate::model::{CpuPool, FileKey, FilePath, Owner};

/// Equal names get equal aliases, so what belongs together still does.
#[derive(Default)]
pub struct Aliases(BTreeMap<&'static str, BTreeMap<String, usize>>);

impl Aliases {
    fn hide(&mut self, prefix: &'static str, name: &mut String) {
        let known = self.0.entry(prefix).or_default();
        let next = known.len() + 1;
        *name = format!("{prefix}{}", known.entry(std::mem::take(name)).or_insert(next));
    }

    fn path(&mut self, path: &FilePath, is_directory: bool) -> FilePath {
        let mut text = path.text();
        self.hide(if is_directory { "directory-" } else { "file-" }, &mut text);
        FilePath::Mounted(text)
    }

    /// Hosts, devices, NQNs and peers stay, for a vendor.
    pub(super) fn apply(&mut self, catalog: &mut Catalog, totals: &mut Totals, scope: &mut Scope) {
        catalog.workload_names.clear();
        let attributions = [&mut scope.attribution].into_iter().chain(&mut scope.without_gpus);
        attributions.flat_map(|all| &mut all.jobs).for_each(|job| self.hide("#", &mut job.id));
        for owner in catalog.owners.values_mut() {
            let cgroup = match owner {
                Owner::Kernel { cgroup, .. } => cgroup,
                Owner::Process(facts) => {
                    self.hide("process-", &mut facts.comm);
                    for pool in &mut facts.cpu_pools {
                        if let CpuPool::Quota { cgroup, .. } = pool {
                            self.hide("cgroup-", cgroup);
                        }
                    }
                    &mut facts.cgroup
                }
            };
            cgroup.iter_mut().for_each(|path| self.hide("cgroup-", path));
        }
        for mount in catalog.mounts.values_mut() {
            self.hide("mount-", &mut mount.path);
            // An export's path is a directory's name, and a FUSE daemon names its own type.
            self.hide("source-", &mut mount.source);
            mount.filesystem.truncate(mount.filesystem.find('.').unwrap_or(usize::MAX));
        }
        for blocked in &mut catalog.blocked {
            blocked.path = blocked.path.as_ref().map(|path| self.path(path, false));
        }
        let hidden = |(key, cost): (FileKey, _)| {
            (FileKey { path: self.path(&key.path, key.is_directory), ..key }, cost)
        };
        totals.files = std::mem::take(&mut totals.files).into_iter().map(hidden).collect();
    }
}
