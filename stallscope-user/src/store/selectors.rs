//! Narrows a recording to some of the processes and devices that it traced.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{attribution::GpuAttribution, catalog::Catalog};
use crate::model::{Device, DeviceId, OwnerId, Selectors, Workload, some_of};

/// Stands for a `--device` that has not appeared yet.
const ABSENT: DeviceId = DeviceId(u32::MAX);

/// One process selector.
pub enum Selector<'a> {
    Pid(u32),
    Cgroup(&'a Path),
    Gpu(&'a str),
    Job(&'a str),
    Pod(&'a str),
    Container(&'a str),
}

impl Selectors {
    pub fn of_processes(&self) -> impl Iterator<Item = Selector<'_>> {
        (self.pids.iter().copied().map(Selector::Pid))
            .chain(self.cgroups.iter().map(|path| Selector::Cgroup(path)))
            .chain(self.gpus.iter().map(|name| Selector::Gpu(name)))
            .chain(self.jobs.iter().map(|name| Selector::Job(name)))
            .chain(self.pods.iter().map(|name| Selector::Pod(name)))
            .chain(self.containers.iter().map(|name| Selector::Container(name)))
    }

    pub fn takes_every_process(&self) -> bool {
        self.of_processes().next().is_none()
    }

    /// As a user would say them. `program` is a COMMAND's name.
    pub fn description(&self, program: Option<String>, otherwise: &str) -> String {
        let named: Vec<String> =
            program.into_iter().chain(self.of_processes().map(|one| one.to_string())).collect();
        let processes = if named.is_empty() { otherwise.into() } else { named.join(", ") };
        if self.devices.is_empty() {
            processes
        } else {
            format!("{processes} using {}", self.devices.join(", "))
        }
    }

    /// None without `--device`.
    pub(super) fn wanted_devices(&self, catalog: &Catalog) -> Option<BTreeSet<DeviceId>> {
        let named = self.devices.iter().flat_map(|name| devices_named(catalog, name));
        (!self.devices.is_empty()).then(|| named.chain([ABSENT]).collect())
    }

    /// The first selector that matches nothing, and what there is instead.
    pub(super) fn mismatch(
        &self,
        catalog: &Catalog,
        attribution: &GpuAttribution,
        matched: &BTreeSet<String>,
    ) -> Option<String> {
        let is_absent = |name: &&String| devices_named(catalog, name).next().is_none();
        if let Some(name) = self.devices.iter().find(is_absent)
            && (!self.one_suffices || self.devices.iter().all(|name| is_absent(&name)))
        {
            let known = BTreeSet::from_iter(catalog.devices.values().map(|device| &device.name));
            return Some(format!("no device {name}; it has {}", some_of(known)));
        }
        let first = self.of_processes().find(|selector| !matched.contains(&selector.to_string()));
        let unmatched = first.filter(|_| !self.one_suffices || matched.is_empty())?;
        let identities = || catalog.processes().map(|(id, _)| catalog.identity(id));
        let known: BTreeSet<String> = match unmatched {
            Selector::Pid(_) => {
                let pids = attribution.ranks.keys().filter_map(|rank| rank.pid());
                pids.map(|pid| format!("a rank {pid}")).collect()
            }
            Selector::Cgroup(_) => {
                catalog.processes().filter_map(|(_, facts)| facts.cgroup.clone()).collect()
            }
            Selector::Gpu(_) => attribution.ranks.values().flatten().map(u32::to_string).collect(),
            Selector::Job(_) => {
                let jobs = attribution.jobs.iter().map(|job| catalog.job_name(&job.id).to_owned());
                jobs.chain(identities().filter_map(|found| found.slurm_job)).collect()
            }
            Selector::Pod(_) => identities().filter_map(|found| found.pod).collect(),
            Selector::Container(_) => {
                identities().filter_map(|found| found.container_label()).collect()
            }
        };
        Some(format!("no traced process of {unmatched}; it has {}", some_of(known)))
    }
}

impl Selector<'_> {
    pub fn takes(&self, catalog: &Catalog, attribution: &GpuAttribution, id: OwnerId) -> bool {
        let workload = || Workload::of(catalog.cgroup(id).unwrap_or_default());
        let is_called =
            |key: &str, name: &str| catalog.workload_names.get(key).is_some_and(|own| own == name);
        match *self {
            Self::Pid(pid) => catalog.lineage(id).any(|ancestor| ancestor.pid() == Some(pid)),
            Self::Cgroup(path) => {
                let mut lineage = catalog.lineage(id).filter_map(|id| catalog.process(id));
                let asked = lineage.find(|facts| facts.cgroup.is_some());
                let others =
                    asked.into_iter().flat_map(|facts| &facts.other_cgroups).map(String::as_str);
                others.chain(catalog.cgroup(id)).any(|own| is_within(Path::new(own), path))
            }
            Self::Gpu(name) => attribution.gpus_of(id).any(|index| {
                let uuid = catalog.gpu(index).and_then(|gpu| gpu.uuid.as_ref());
                name.parse() == Ok(index)
                    || uuid.is_some_and(|uuid| uuid.eq_ignore_ascii_case(name))
            }),
            Self::Job(name) => {
                let is_it = |job: &str| job == name || is_called(job, name);
                workload().job().is_some_and(|job| is_it(&job))
                    || attribution.job_of(id).is_some_and(|job| is_it(&job.id))
            }
            Self::Pod(name) => workload().pod_uid.is_some_and(|uid| is_called(&uid, name)),
            Self::Container(name) => workload()
                .container_id
                .is_some_and(|own| own.starts_with(name) || is_called(own, name)),
        }
    }
}

impl std::fmt::Display for Selector<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Pid(pid) => write!(formatter, "PID {pid}"),
            Self::Cgroup(path) => write!(formatter, "cgroup {}", path.display()),
            Self::Gpu(name) => write!(formatter, "GPU {name}"),
            Self::Job(name) => write!(formatter, "job {name}"),
            Self::Pod(name) => write!(formatter, "pod {name}"),
            Self::Container(name) => write!(formatter, "container {name}"),
        }
    }
}

/// `wanted` may be a directory, which on version 1 starts with its hierarchy's name.
fn is_within(cgroup: &Path, wanted: &Path) -> bool {
    let below = |path: &Path| cgroup.starts_with(Path::new("/").join(path));
    match wanted.strip_prefix("/sys/fs/cgroup") {
        Ok(path) => {
            below(path)
                || path.iter().count() > 1 && below(&PathBuf::from_iter(path.iter().skip(1)))
        }
        Err(_) => below(wanted),
    }
}

fn devices_named<'a>(catalog: &'a Catalog, name: &'a str) -> impl Iterator<Item = DeviceId> {
    let name = name.trim_start_matches("/dev/").trim_start_matches("mapper/");
    let is_it = move |device: &Device| device.name == name || device.kernel_name == name;
    catalog.devices.iter().filter_map(move |(id, device)| is_it(device).then_some(*id))
}
