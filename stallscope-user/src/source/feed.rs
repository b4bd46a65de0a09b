//! The intervals of a live trace, as the output thread takes them. Each gains what /proc and /sys
//! know here. Those can block, so the reader never does this.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::Sender,
    task::Poll,
};

use procfs::process::{Process, Status};
use tokio::sync::mpsc::{Receiver, error::TryRecvError};

use super::{
    block::devices,
    cuda::feed::{RankSender, Ranks},
    pollers::Pollers,
    process::{
        cgroups::{self, Cgroups},
        limits::{self, MemoryLimits},
        workloads::Namer,
    },
    python::feed::Sampled,
    sched::mounts::Mounts,
    sysfs::of_process,
};
use crate::model::{CpuPool, Device, DeviceId, Interval, Owner, OwnerId, ProcessFacts, Recent};

/// Dropping it ends the trace.
pub struct Feed {
    intervals: Receiver<Interval>,
    watcher: Sender<Vec<OwnerId>>,
    watched: BTreeSet<OwnerId>,
    /// None without the CUDA probes.
    ranks: Option<RankSender>,
    /// None without the sampling of Python.
    pub(super) sampled: Option<Sampled>,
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

impl Iterator for Feed {
    type Item = Interval;

    fn next(&mut self) -> Option<Interval> {
        let interval = self.intervals.blocking_recv()?;
        Some(self.described(interval))
    }
}

impl Feed {
    pub(super) fn new(
        intervals: Receiver<Interval>,
        watcher: Sender<Vec<OwnerId>>,
        ranks: Option<RankSender>,
        cgroups: Cgroups,
        wanted_devices: Vec<DeviceId>,
        pollers: Pollers,
        notes: Vec<String>,
    ) -> Self {
        Self {
            intervals,
            watcher,
            watched: BTreeSet::new(),
            ranks,
            sampled: None,
            cgroups,
            memory_limits: MemoryLimits::default(),
            devices: Recent::default(),
            wanted_devices,
            mounts: Mounts::default(),
            namer: Namer::start(),
            pollers,
            notes,
        }
    }

    /// Has the threads of these processes watched, and the CUDA calls of these ranks. Which ones feed
    /// a GPU is a conclusion, and to watch all until then would slow every context switch on the node.
    pub fn watch(&mut self, processes: impl Iterator<Item = OwnerId>, ranks: Ranks) {
        if let Some(sender) = &self.ranks {
            sender.send(ranks);
        }
        let before = std::mem::replace(&mut self.watched, processes.collect());
        _ = self.watcher.send(self.watched.difference(&before).copied().collect());
    }

    /// Has the Python stacks of these processes sampled, and those of their new children.
    pub fn sample(&self, processes: impl Iterator<Item = OwnerId>) {
        if let Some(sampled) = &self.sampled {
            sampled.add(processes);
        }
    }

    /// Ready with None at the end.
    pub fn poll(&mut self) -> Poll<Option<Interval>> {
        match self.intervals.try_recv() {
            Ok(interval) => Poll::Ready(Some(self.described(interval))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        }
    }

    fn described(&mut self, mut interval: Interval) -> Interval {
        for (id, owner) in &mut interval.owners {
            if let Owner::Process(facts) = owner
                && facts.exited_ns.is_none()
            {
                describe_process(*id, facts, &self.cgroups, &mut self.memory_limits);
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
    facts: &mut ProcessFacts,
    cgroups: &Cgroups,
    memory_limits: &mut MemoryLimits,
) -> Option<()> {
    let process = Process::new(facts.pid as i32).ok()?;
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
    let own = process.stat().ok()?;
    let parent = Process::new(own.ppid).ok()?.stat().ok()?;
    facts.is_shell_job = own.session == parent.session && own.pgrp != parent.pgrp;
    Some(())
}
