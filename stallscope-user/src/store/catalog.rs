//! The latest that is known of each process, device and GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
};

use crate::model::{
    Blocked, CpuPool, DEEPEST_STACK, Device, DeviceId, FilesystemId, Frame, FrameId, Gpu,
    GpuContext, GpuSignal, InFlight, Interval, KernelWork, Mount, Owner, OwnerId, Peers,
    ProcessFacts, Recent, TargetController, WaitTarget, Workload, controller_named, trim_frames,
};

const NOTES_KEPT: usize = 256;

#[derive(Default)]
pub struct Catalog {
    pub owners: BTreeMap<OwnerId, Owner>,
    pub devices: BTreeMap<DeviceId, Device>,
    pub gpus: BTreeMap<u32, Gpu>,
    /// By process, then GPU.
    pub holdings: BTreeMap<OwnerId, BTreeMap<u32, Holding>>,
    pub target_controllers: BTreeMap<u32, TargetController>,
    pub in_flight: InFlight,
    pub blocked: Vec<Blocked>,
    pub mounts: BTreeMap<FilesystemId, Mount>,
    pub world_sizes: BTreeMap<OwnerId, u32>,
    pub ranks: BTreeMap<OwnerId, u32>,
    pub rendezvous: BTreeMap<OwnerId, String>,
    pub peers: BTreeMap<OwnerId, Peers>,
    /// Of each GPU that has samples: when it last ran a kernel.
    pub last_busy_ns: BTreeMap<u32, Option<u64>>,
    pub workload_names: BTreeMap<String, String>,
    pub frames: BTreeMap<FrameId, Frame>,
    pub notes: Vec<String>,
    used_devices: Recent<DeviceId>,
    used_mounts: Recent<FilesystemId>,
    used_target_controllers: Recent<u32>,
}

/// A process's context on a GPU, over the whole trace.
#[derive(Clone, Copy)]
pub struct Holding {
    pub first_seen_ns: u64,
    pub last_seen_ns: u64,
    pub peak_memory_bytes: Option<u64>,
    pub mig_instance: Option<u32>,
    pub seen_working: bool,
    /// The process's CPU time when it was first and last seen.
    cpu_ms: [Option<u64>; 2],
}

impl Holding {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.first_seen_ns.max(other.first_seen_ns) <= self.last_seen_ns.min(other.last_seen_ns)
    }

    /// Whether it has used under 2% of a CPU, which is too little to keep a GPU at work.
    pub fn is_asleep(&self) -> bool {
        let ([Some(first_ms), Some(last_ms)], length_ms @ 1..) =
            (self.cpu_ms, self.last_seen_ns.saturating_sub(self.first_seen_ns) / 1_000_000)
        else {
            return false;
        };
        last_ms.saturating_sub(first_ms) <= length_ms / 50
    }
}

impl Catalog {
    pub fn absorb(&mut self, interval: &Interval) {
        for (id, owner) in &interval.owners {
            let mut owner = owner.clone();
            if let Some(old) = self.owners.get(id) {
                owner.keep_known(old);
                // It may have outlived its parent.
                if let (Owner::Process(new), Owner::Process(old)) = (&mut owner, old)
                    && self.owners.contains_key(&old.parent)
                {
                    new.parent = old.parent;
                }
            }
            self.owners.insert(*id, owner);
        }
        let waiters = interval.counts.waits.keys().map(|cell| cell.owner);
        for owner in interval.counts.io.keys().map(|cell| cell.owner).chain(waiters) {
            if let Some(pid @ 1..) = owner.pid() {
                let exited_ns = Some(interval.end_ns);
                let nameless =
                    || ProcessFacts { pid, comm: "?".into(), exited_ns, ..Default::default() };
                self.owners.entry(owner).or_insert_with(|| Owner::Process(nameless()));
            }
        }
        self.note_uses(interval);
        self.devices.extend(interval.devices.clone());
        self.target_controllers.extend(interval.target_controllers.clone());
        self.gpus.extend(interval.gpus.clone());
        interval.gpu_contexts.iter().for_each(|context| self.absorb_context(context));
        if let Some(in_flight) = &interval.in_flight {
            self.in_flight = in_flight.clone();
        }
        if let Some(blocked) = &interval.blocked {
            self.blocked = blocked.clone();
        }
        self.mounts.extend(interval.mounts.clone());
        self.world_sizes.extend(&interval.world_sizes);
        self.ranks.extend(&interval.ranks);
        self.rendezvous.extend(interval.rendezvous.clone());
        self.peers.extend(interval.peers.clone());
        for sample in interval.gpu_samples.iter().filter(|one| one.signal == GpuSignal::Utilization)
        {
            let last_ns = self.last_busy_ns.entry(sample.gpu).or_default();
            *last_ns = (sample.value != 0).then_some(sample.end_ns).max(*last_ns);
        }
        self.workload_names.extend(interval.workload_names.clone());
        self.frames.extend(interval.frames.clone());
        trim_frames(&mut self.frames);
        for note in &interval.notes {
            if self.notes.len() < NOTES_KEPT && !self.notes.contains(note) {
                self.notes.push(note.clone());
            }
        }
    }

    fn note_uses(&mut self, interval: &Interval) {
        let at_ns = interval.end_ns;
        self.used_devices.note_described(interval);
        interval.devices_in_use().for_each(|id| _ = self.used_devices.note_use(id, at_ns));
        for id in interval.filesystems_in_use().chain(interval.mounts.keys().copied()) {
            self.used_mounts.note_use(id, at_ns);
        }
        for cell in interval.counts.target.keys() {
            self.used_target_controllers.note_use(cell.controller, at_ns);
        }
    }

    /// Drops the devices and mounts that were last used before `by_ns`, which must be at least
    /// `NAMED_FOR_NS` before the next interval. An NVMe device that is gone goes by `removed_by_ns`.
    pub fn forget_unused(&mut self, by_ns: u64, removed_by_ns: u64) {
        self.mounts.retain(|id, _| self.used_mounts.is_used_since(id, by_ns));
        self.used_mounts.retain(|id| self.mounts.contains_key(id));
        let used = &mut self.used_target_controllers;
        self.target_controllers.retain(|key, _| used.is_used_since(key, by_ns));
        used.retain(|key| self.target_controllers.contains_key(key));

        let used = self.devices.iter().filter(|(id, device)| {
            let since_ns = if device.nvme.is_some() { removed_by_ns.min(by_ns) } else { by_ns };
            self.used_devices.is_used_since(id, since_ns)
        });
        let mounted = self.mounts.values().filter_map(|mount| mount.device);
        let mut pending = Vec::from_iter(used.map(|(id, _)| *id).chain(mounted));
        let mut kept = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if kept.insert(id) {
                pending.extend(self.device(id).iter().flat_map(|device| &device.lower));
            }
        }
        self.devices.retain(|id, _| kept.contains(id));
        self.used_devices.retain(|id| kept.contains(id));
    }

    fn absorb_context(&mut self, context: &GpuContext) {
        let holding =
            self.holdings.entry(context.owner).or_default().entry(context.gpu).or_insert(Holding {
                first_seen_ns: context.seen_ns,
                last_seen_ns: context.seen_ns,
                peak_memory_bytes: None,
                mig_instance: context.mig_instance,
                seen_working: false,
                cpu_ms: [context.cpu_ms; 2],
            });
        holding.last_seen_ns = context.seen_ns;
        holding.peak_memory_bytes = holding.peak_memory_bytes.max(context.memory_bytes);
        holding.cpu_ms[1] = context.cpu_ms.or(holding.cpu_ms[1]);
        holding.seen_working |= context.seen_working;
    }

    pub fn process(&self, id: OwnerId) -> Option<&ProcessFacts> {
        self.owners.get(&id)?.process()
    }

    pub fn processes(&self) -> impl Iterator<Item = (OwnerId, &ProcessFacts)> {
        self.owners.iter().filter_map(|(id, owner)| Some((*id, owner.process()?)))
    }

    /// The process itself, then its parent, and so on.
    pub fn lineage(&self, id: OwnerId) -> impl Iterator<Item = OwnerId> {
        // Bounded, in case a damaged recording has a cycle.
        iter::successors(Some(id), |id| Some(self.process(*id)?.parent)).take(1024)
    }

    /// A process that exited unasked is taken to be in its parent's cgroup.
    pub fn cgroup(&self, id: OwnerId) -> Option<&str> {
        match self.owners.get(&id)? {
            Owner::Kernel { cgroup, .. } => cgroup.as_deref(),
            Owner::Process(_) => {
                self.lineage(id).find_map(|id| self.process(id)?.cgroup.as_deref())
            }
        }
    }

    /// A process that exited unasked is taken to have its parent's.
    pub fn cpu_pools(&self, id: OwnerId) -> &[CpuPool] {
        let mut pools = self.lineage(id).filter_map(|id| Some(&self.process(id)?.cpu_pools[..]));
        pools.find(|pools| !pools.is_empty()).unwrap_or_default()
    }

    /// A frame, then its caller, and so on.
    pub fn stack(&self, id: FrameId) -> impl Iterator<Item = &Frame> {
        // Bounded, in case a damaged recording has a cycle.
        iter::successors(self.frames.get(&id), |frame| self.frames.get(&frame.caller?))
            .take(DEEPEST_STACK)
    }

    pub fn mount(&self, target: WaitTarget) -> Option<&Mount> {
        self.mounts.get(&target.filesystem()?)
    }

    pub fn target_name(&self, target: WaitTarget) -> String {
        match (target, self.mount(target)) {
            (_, Some(mount)) => mount.path.clone(),
            (WaitTarget::Peer(Some(address)), _) => address.to_string(),
            (WaitTarget::Peer(None), _) => "other peers".into(),
            (WaitTarget::Disk(0), _) => "a block device".into(),
            _ => "an unknown mount".into(),
        }
    }

    /// Whether the block probes see the I/O behind a wait there as the waiter's own.
    pub fn is_on_block_device(&self, target: WaitTarget) -> bool {
        let is_local = |mount: &Mount| mount.device.is_some() || mount.filesystem == "overlay";
        matches!(target, WaitTarget::Disk(_)) || self.mount(target).is_some_and(is_local)
    }

    /// A process's name, or what stands in for one.
    pub fn name(&self, id: OwnerId) -> &str {
        match (self.process(id), id.kernel_work()) {
            (Some(facts), _) => &facts.comm,
            (_, Some((KernelWork::Writeback, _))) => "writeback",
            (_, Some((KernelWork::Journal, _))) => "journal",
            (_, Some((KernelWork::Reclaim, _))) => "reclaim",
            (_, Some((KernelWork::LoopBacking, _))) => "loop backing",
            (_, Some((KernelWork::StackedDriver, _))) => "dm or md",
            (_, Some((KernelWork::NvmeTarget, _))) => "NVMe target",
            (_, Some((KernelWork::Throttled, _))) => "throttled",
            (_, Some((KernelWork::Other, _))) => "kernel",
            _ if id == OwnerId::UNKNOWN => "unattributed",
            _ => "other processes",
        }
    }

    pub fn gpu(&self, index: u32) -> Option<&Gpu> {
        self.gpus.get(&index)
    }

    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.devices.get(&id)
    }

    pub fn device_name(&self, id: DeviceId) -> &str {
        self.device(id).map_or("?", |device| &device.name)
    }

    pub fn controller_of(&self, id: DeviceId) -> Option<DeviceId> {
        let name = self.devices.get(&id)?.nvme.as_ref()?.controller.as_ref()?;
        controller_named(name)
    }

    /// Brings the exited processes down to `kept`, in batches. Holders of a GPU stay.
    pub(super) fn remove_oldest_exited(&mut self, kept: usize) -> BTreeSet<OwnerId> {
        let removable = self.processes().filter(|(id, _)| !self.holdings.contains_key(id));
        let exits = removable.filter_map(|(id, facts)| Some((facts.exited_ns?, id)));
        let mut exited = Vec::from_iter(exits);
        if exited.len() <= kept + kept / 8 {
            return BTreeSet::new();
        }
        exited.sort();
        let removed = exited[..exited.len() - kept].iter().map(|(_, id)| *id).collect();
        self.remove(&removed);
        removed
    }

    /// Drops the processes that had exited by then, holders of a GPU too, and their names. Also
    /// drops the kernel's own work, which each interval names anew.
    pub fn forget_exited(&mut self, by_ns: u64) {
        self.owners.retain(|_, owner| owner.process().is_some());
        let exits = self.processes().filter_map(|(id, facts)| Some((id, facts.exited_ns?)));
        let mut removed: BTreeSet<_> =
            exits.filter(|(_, ns)| *ns <= by_ns).map(|(id, _)| id).collect();
        // A launcher that has gone still tells which processes belong together.
        for (id, _) in self.processes().filter(|(_, facts)| facts.exited_ns.is_none()) {
            for ancestor in self.lineage(id).filter(|id| !self.holdings.contains_key(id)) {
                removed.remove(&ancestor);
            }
        }
        if removed.is_empty() {
            return;
        }
        self.remove(&removed);
        self.holdings.retain(|id, _| !removed.contains(id));
        self.world_sizes.retain(|id, _| self.owners.contains_key(id));
        self.ranks.retain(|id, _| self.owners.contains_key(id));
        self.rendezvous.retain(|id, _| self.owners.contains_key(id));
        self.peers.retain(|id, _| self.owners.contains_key(id));
        let mut in_use = BTreeSet::new();
        for cgroup in self.processes().filter_map(|(_, facts)| facts.cgroup.as_deref()) {
            let Workload { container_id, slurm_job, pod_uid, .. } = Workload::of(cgroup);
            in_use.extend(container_id.into_iter().chain(slurm_job).map(str::to_owned));
            in_use.extend(pod_uid);
        }
        self.workload_names.retain(|id, _| in_use.contains(id));
    }

    /// An interval of no length, from which a new catalog learns what still matters at `at_ns`.
    pub fn snapshot(&self, at_ns: u64) -> Interval {
        let is_alive =
            |id: &OwnerId| self.process(*id).is_some_and(|facts| facts.exited_ns.is_none());
        let needed: BTreeSet<OwnerId> =
            self.owners.keys().copied().filter(is_alive).flat_map(|id| self.lineage(id)).collect();
        let held = self.holdings.iter().filter(|(id, _)| is_alive(id));
        let contexts = held.flat_map(|(&owner, gpus)| {
            gpus.iter().map(move |(&gpu, holding)| GpuContext {
                gpu,
                owner,
                seen_ns: holding.last_seen_ns,
                mig_instance: holding.mig_instance,
                memory_bytes: holding.peak_memory_bytes,
                seen_working: holding.seen_working,
                cpu_ms: holding.cpu_ms[1],
            })
        });
        let known = |id: &OwnerId| Some((*id, self.owners.get(id)?.clone()));
        Interval {
            start_ns: at_ns,
            end_ns: at_ns,
            owners: needed.iter().filter_map(known).collect(),
            devices: self.devices.clone(),
            gpus: self.gpus.clone(),
            gpu_contexts: contexts.collect(),
            target_controllers: self.target_controllers.clone(),
            mounts: self.mounts.clone(),
            world_sizes: self.world_sizes.clone(),
            ranks: self.ranks.clone(),
            rendezvous: self.rendezvous.clone(),
            peers: self.peers.clone(),
            workload_names: self.workload_names.clone(),
            notes: self.notes.clone(),
            ..Interval::default()
        }
    }

    /// The frames can take megabytes, which is too much for each of a replay's many snapshots.
    pub fn snapshot_with_frames(&self, at_ns: u64) -> Interval {
        Interval { frames: self.frames.clone(), ..self.snapshot(at_ns) }
    }

    /// Their children pass to the next ancestor.
    fn remove(&mut self, removed: &BTreeSet<OwnerId>) {
        let kept = self.processes().filter(|(id, _)| !removed.contains(id));
        let orphans = kept.filter(|(_, facts)| removed.contains(&facts.parent));
        let heir = |parent| self.lineage(parent).find(|id| !removed.contains(id));
        let adoptions = Vec::from_iter(orphans.map(|(id, facts)| (id, heir(facts.parent))));
        for (id, parent) in adoptions {
            if let Some(Owner::Process(facts)) = self.owners.get_mut(&id) {
                facts.parent = parent.unwrap_or_default();
            }
        }
        self.owners.retain(|id, _| !removed.contains(id));
    }
}
