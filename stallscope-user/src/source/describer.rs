//! Adds what /proc and /sys know to each interval. Those can block, so the reader never does this.

use std::collections::{BTreeMap, BTreeSet};

use procfs::process::{Stat, Status};

use super::{
    block::devices,
    pollers::Pollers,
    process::{
        cgroups::{self, Cgroups},
        limits::{self, MemoryLimits},
        workloads::Namer,
    },
    sched::mounts::Mounts,
    sysfs::{of_process, still_has_pid},
};
use crate::model::{CpuPool, Device, DeviceId, Interval, Owner, OwnerId, ProcessFacts, Recent};

pub struct Describer {
    cgroups: Cgroups,
    memory_limits: MemoryLimits,
    devices: Recent<DeviceId>,
    /// Devices to describe though they may see no I/O.
    wanted_devices: Vec<DeviceId>,
    mounts: Mounts,
    namer: Namer,
    pollers: Pollers,
    /// For the first interval.
    notes: Vec<String>,
}

impl Describer {
    pub fn new(
        cgroups: Cgroups,
        mounts: Mounts,
        wanted_devices: Vec<DeviceId>,
        pollers: Pollers,
        notes: Vec<String>,
    ) -> Self {
        let (memory_limits, devices) = Default::default();
        let namer = Namer::start();
        Self { cgroups, memory_limits, devices, wanted_devices, mounts, namer, pollers, notes }
    }

    pub fn describe(&mut self, mut interval: Interval) -> Interval {
        for (id, owner) in &mut interval.owners {
            if let Owner::Process(facts) = owner
                && facts.exited_ns.is_none()
            {
                let found =
                    describe_process(*id, facts.clone(), &self.cgroups, &mut self.memory_limits);
                found.into_iter().for_each(|found| *facts = found);
            }
        }
        self.memory_limits.poll(&mut interval);
        self.describe_kernel_owners(&mut interval);
        self.namer.describe(&mut interval);
        self.mounts.describe(&mut interval);
        // The poller of NVMe devices knows better about those that have changed or gone.
        let named = std::mem::take(&mut interval.devices);
        self.pollers.collect(&mut interval);
        self.devices.forget_stale(&interval);
        self.devices.note_described(&interval);
        self.describe_devices(named, &mut interval);
        self.devices.note_described(&interval);
        interval.devices_in_use().for_each(|id| _ = self.devices.note_use(id, interval.end_ns));
        interval.notes.append(&mut self.notes);
        interval
    }

    /// Each time, since nothing tells when one is gone, and the store has to be able to forget it.
    fn describe_kernel_owners(&mut self, interval: &mut Interval) {
        let hung = interval.in_flight.iter().flat_map(|seen| &seen.hung).map(|io| io.owner);
        for id in interval.counts.io.keys().map(|cell| cell.owner).chain(hung) {
            let Some((work, cgroup_id)) = id.kernel_work() else { continue };
            if interval.owners.contains_key(&id) {
                continue;
            }
            let path = self.cgroups.io_path(cgroup_id);
            let selected = path.as_ref().is_some_and(|path| self.cgroups.is_selected(path));
            let cgroup = path.map(|path| path.to_string_lossy().into_owned());
            interval.owners.insert(id, Owner::Kernel { work, cgroup, selected });
        }
    }

    /// The reader lists each new device under the name of its disk. Those below are added here.
    fn describe_devices(&mut self, named: BTreeMap<DeviceId, Device>, interval: &mut Interval) {
        let mut pending: Vec<DeviceId> = named.keys().copied().collect();
        pending.append(&mut self.wanted_devices);
        if pending.is_empty() {
            return;
        }
        let mut disk_names = devices::kernel_names();
        disk_names.extend(named.into_iter().map(|(id, device)| (id.disk(), device.kernel_name)));
        while let Some(id) = pending.pop() {
            if let Some(disk_name) = disk_names.get(&id.disk())
                && self.devices.note_use(id, interval.end_ns)
            {
                let device = devices::describe(id, disk_name);
                pending.extend(&device.lower);
                interval.devices.insert(id, device);
            }
        }
    }
}

fn describe_process(
    id: OwnerId,
    mut facts: ProcessFacts,
    cgroups: &Cgroups,
    memory_limits: &mut MemoryLimits,
) -> Option<ProcessFacts> {
    let memberships = cgroups.of_process(facts.pid)?;
    let paths = memberships.iter().map(|membership| &membership.pathname);
    facts.cgroup = cgroups::most_telling(paths.clone());
    let others = paths.filter(|path| *path != "/" && Some(*path) != facts.cgroup.as_ref());
    facts.other_cgroups = BTreeSet::from_iter(others.cloned()).into_iter().collect();
    let affinity =
        of_process::<Status>(facts.pid, "status").ok()?.cpus_allowed_list.map(CpuPool::Affinity);
    facts.cpu_pools =
        affinity.into_iter().chain(limits::cpu_quota(cgroups, &memberships)).collect();
    facts.memory_limit = memory_limits.find(id, cgroups, &memberships);
    facts.read_limits = limits::read_limits(cgroups, &memberships);
    let own = of_process::<Stat>(facts.pid, "stat").ok()?;
    let parent = of_process::<Stat>(own.ppid, "stat");
    facts.is_shell_job =
        parent.is_ok_and(|parent| own.session == parent.session && own.pgrp != parent.pgrp);
    still_has_pid(id).then_some(facts)
}
