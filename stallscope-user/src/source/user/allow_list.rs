//! What a user may learn of the node. It is the last to see an interval before that is sent.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Counts, Device, DeviceId, FilePath, Interval, OwnerId, Server, Signal, controller_named,
    device_number,
};

#[derive(Default)]
pub struct AllowList {
    /// The latest description of each device.
    devices: BTreeMap<DeviceId, Device>,
    /// Those that the caller has used, and all that is below them.
    own_devices: BTreeSet<DeviceId>,
    /// The device numbers of the caller's mounts.
    own_filesystems: BTreeSet<u32>,
    /// The live processes that the client has been told of.
    processes: BTreeSet<OwnerId>,
}

impl AllowList {
    /// The anonymizer has seen `interval` already. A field that is not named here is not sent.
    pub fn apply(&mut self, mut interval: Interval) -> Interval {
        let devices = self.describe_devices(&interval);
        self.own_filesystems.extend(interval.mounts.keys().copied().map(device_number));
        self.forget_changed_processes(&mut interval);
        let is_own = |device: &DeviceId| self.own_devices.contains(device);

        // A path from a filesystem's root can name folders above the caller's mount.
        let is_mounted = |path: &FilePath| matches!(path, FilePath::Mounted(_));
        interval.files.retain(|key, _| is_mounted(&key.path));
        for blocked in interval.blocked.iter_mut().flatten() {
            blocked.path.take_if(|path| !is_mounted(path));
        }
        interval.in_flight.iter_mut().for_each(|seen| seen.hung.retain(|io| is_own(&io.device)));
        interval.events.retain(|event| is_own(&event.device));
        interval.samples.retain(|sample| match &sample.signal {
            Signal::RoundTripUs(device)
            | Signal::MinRoundTripUs(device)
            | Signal::TemperatureMillikelvin(device) => is_own(device),
            // Links are the node's physical ones, and those of the fabric.
            Signal::InterruptNs
            | Signal::SoftirqNs
            | Signal::IdleCpuNs
            | Signal::SomeIoPressureNs
            | Signal::FullIoPressureNs
            | Signal::TcpSegments
            | Signal::TcpRetransmits
            | Signal::Link(..)
            | Signal::RdmaCounter(..) => true,
        });
        Interval {
            start_ns: interval.start_ns,
            end_ns: interval.end_ns,
            clock_step_ms: interval.clock_step_ms,
            shortest_sleep_ns: interval.shortest_sleep_ns,
            sources_off: interval.sources_off,
            // They name sources, GPUs, the caller's libraries, and disks as /proc/diskstats does.
            notes: interval.notes,
            gpus: interval.gpus,
            devices,
            counts: self.allowed_counts(interval.counts),
            samples: interval.samples,
            events: interval.events,
            // Of the caller's processes, or anonymous.
            owners: interval.owners,
            threads: interval.threads,
            stretches: interval.stretches,
            arrivals: interval.arrivals,
            files: interval.files,
            sampled: interval.sampled,
            gpu_samples: interval.gpu_samples,
            gpu_contexts: interval.gpu_contexts,
            in_flight: interval.in_flight,
            blocked: interval.blocked,
            mounts: interval.mounts,
            world_sizes: interval.world_sizes,
            ranks: interval.ranks,
            rendezvous: interval.rendezvous,
            peers: interval.peers,
            workload_names: interval.workload_names,
            merged_processes: interval.merged_processes,
            ..Interval::default()
        }
    }

    /// A poller goes on asking about a rank that has ceased to be the caller's.
    fn forget_changed_processes(&mut self, interval: &mut Interval) {
        for (id, owner) in &interval.owners {
            match owner.process().map(|facts| facts.exited_ns) {
                Some(None) => self.processes.insert(*id),
                _ => self.processes.remove(id),
            };
        }
        interval.world_sizes.retain(|id, _| self.processes.contains(id));
        interval.ranks.retain(|id, _| self.processes.contains(id));
        interval.rendezvous.retain(|id, _| self.processes.contains(id));
        interval.peers.retain(|id, _| self.processes.contains(id));
    }

    fn allowed_counts(&self, mut counts: Counts) -> Counts {
        counts.commands.retain(|(device, _), _| self.own_devices.contains(device));
        counts.rpc.retain(|(number, _), _| self.own_filesystems.contains(number));
        counts.request_runs.retain(|server, _| match server {
            Server::Disk(device) => self.own_devices.contains(device),
            Server::Mount(id) => self.own_filesystems.contains(&device_number(*id)),
            Server::Peers => true,
        });
        Counts {
            // The load of every device, so that its totals are whole when the caller comes to use it.
            io: counts.io,
            busy_ns: counts.busy_ns,
            queue_device_ns: counts.queue_device_ns,
            failures: counts.failures,
            commands: counts.commands,
            rpc: counts.rpc,
            request_runs: counts.request_runs,
            waits: counts.waits,
            transfers: counts.transfers,
            refaulted_bytes: counts.refaulted_bytes,
            gpu_throttles: counts.gpu_throttles,
            cuda: counts.cuda,
            losses: counts.losses,
            ..Counts::default()
        }
    }

    /// A volume's name, or a namespace's NQN, can be a tenant's. So a device has only the kernel's
    /// name until the caller uses it.
    fn describe_devices(&mut self, interval: &Interval) -> BTreeMap<DeviceId, Device> {
        self.devices.extend(interval.devices.clone());
        let cells = interval.counts.io.keys().map(|cell| (cell.owner, cell.top));
        let hung =
            interval.in_flight.iter().flat_map(|seen| &seen.hung).map(|io| (io.owner, io.device));
        let used = cells.chain(hung).filter(|(owner, _)| owner.pid() > Some(0)).map(|(_, id)| id);
        // A stack that has changed may have new devices below it.
        let changed = interval.devices.keys().filter(|id| self.own_devices.contains(id)).copied();
        let (mut pending, mut reached) = (Vec::from_iter(used.chain(changed)), BTreeSet::new());
        let mut described = BTreeSet::from_iter(interval.devices.keys().copied());
        while let Some(id) = pending.pop() {
            if !reached.insert(id) {
                continue;
            }
            described.extend(self.own_devices.insert(id).then_some(id));
            pending.push(id.disk());
            if let Some(Device { lower, nvme, .. }) = self.devices.get(&id) {
                pending.extend(lower);
                pending.extend(
                    nvme.iter().filter_map(|facts| controller_named(facts.controller.as_ref()?)),
                );
            }
        }
        let describe = |id: DeviceId| {
            let whole @ Device { kernel_name, kind, lower, .. } = self.devices.get(&id)?;
            let bare = || Device {
                name: kernel_name.clone(),
                kernel_name: kernel_name.clone(),
                kind: *kind,
                lower: lower.clone(),
                ..Device::default()
            };
            Some((id, if self.own_devices.contains(&id) { whole.clone() } else { bare() }))
        };
        described.into_iter().filter_map(describe).collect()
    }
}
