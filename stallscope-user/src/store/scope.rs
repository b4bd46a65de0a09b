//! Which processes and devices are shown, and which cells count for each.

use std::collections::{BTreeMap, BTreeSet};

use super::{attribution::GpuAttribution, catalog::Catalog, selectors::Selector};
use crate::model::{
    Access, Cell, Counts, DeviceId, DeviceKind, Header, IoStats, OTHER_SELECTED, Op, Owner,
    OwnerId, Selectors, Source, WaitCell, WaitStats, WaitTarget,
};

type Devices = BTreeSet<DeviceId>;

pub struct Scope {
    pub attribution: GpuAttribution,
    /// On a node without NVML, the jobs of the trainers that were found by what they do.
    pub(super) without_gpus: Option<GpuAttribution>,
    selected: BTreeSet<OwnerId>,
    /// Owners outside the selection that used a shown device.
    pub neighbours: BTreeSet<OwnerId>,
    /// What the selected processes used, and what lies below that.
    pub devices: Devices,
    pub gpus: BTreeSet<u32>,
    /// No selector leaves any process out.
    pub has_every_process: bool,
    /// From `--device`; empty for all.
    wanted: Devices,
    /// Everything under each stacked device, however deep.
    below: BTreeMap<DeviceId, Devices>,
    /// Devices that are given requests but no bios.
    paths: Devices,
    /// The mounts and peers that the selected processes waited on, each with whether its I/O is
    /// also counted on a block device.
    pub targets: BTreeMap<WaitTarget, bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// All the selected processes together.
    Selected,
    Owner(OwnerId),
    Device(DeviceId),
    /// The selected processes' waits for data on a mount or a peer.
    Data(WaitTarget),
    Metadata(WaitTarget),
}

/// Which halves of a cell count for a subject. An I/O has bios at each layer, and counts at one.
#[derive(Clone, Copy)]
pub struct Share {
    pub bios: bool,
    pub requests: bool,
}

impl Scope {
    /// With `original`, it selects what that does, since selectors cannot match aliases.
    pub(super) fn new(
        header: &Header,
        narrowing: &Selectors,
        catalog: &Catalog,
        counts: &Counts,
        original: Option<&Self>,
    ) -> Self {
        let (selection, attribution) = (&header.selection, GpuAttribution::new(catalog));
        let has_every_process = selection.every_process && narrowing.takes_every_process();
        let pods = selection.pods.iter().map(|name| Selector::Pod(name));
        let names = pods.chain(selection.jobs.iter().map(|name| Selector::Job(name)));
        let is_inferred = |id| {
            attribution.gpus_of(id).any(|gpu| selection.gpus.contains(&gpu))
                || names.clone().any(|selector| selector.takes(catalog, &attribution, id))
        };
        let was_traced = |(id, owner): &(&OwnerId, &Owner)| match owner {
            Owner::Process(facts) if Some(facts.pid) == header.recorder_pid => false,
            Owner::Process(facts) => selection.every_process || facts.selected || is_inferred(**id),
            Owner::Kernel { selected, .. } => selection.every_process || *selected,
        };
        let is_taken = |id: &OwnerId| {
            narrowing.takes_every_process()
                || narrowing.of_processes().any(|one| one.takes(catalog, &attribution, *id))
        };
        let traced = catalog.owners.iter().filter(was_traced).map(|(id, _)| *id);
        let (selected, wanted) = match original {
            Some(original) => (original.selected.clone(), original.wanted.clone()),
            None => (
                BTreeSet::from_iter(traced.filter(is_taken).chain([OTHER_SELECTED])),
                narrowing.wanted_devices(catalog).unwrap_or_else(|| selection.devices.clone()),
            ),
        };
        let mut gpus = BTreeSet::from_iter(selected.iter().flat_map(|id| attribution.gpus_of(*id)));
        gpus.extend(selection.gpus.iter().filter(|_| narrowing.takes_every_process()));
        gpus.extend(catalog.gpus.keys().filter(|_| has_every_process));
        let paths = catalog.devices.iter().filter(|(_, device)| device.kind == DeviceKind::Path);
        let copies = counts.io.keys().filter(|cell| cell.top == DeviceId::NONE);

        let mut scope = Self {
            attribution,
            without_gpus: None,
            selected,
            neighbours: BTreeSet::new(),
            devices: Devices::new(),
            gpus,
            has_every_process,
            wanted,
            below: below(catalog, counts),
            paths: paths.map(|(id, _)| *id).chain(copies.map(|cell| cell.device)).collect(),
            targets: BTreeMap::new(),
        };
        let is_used = |cell: &&Cell| has_every_process || scope.is_selected(cell.owner);
        let used = counts.io.keys().filter(is_used);
        let used = used.filter(|cell| scope.counts_for_owner(cell) || !scope.is_narrowed());
        let hung = catalog.in_flight.hung.iter();
        let hung = hung.filter(|io| !scope.is_narrowed() && scope.is_selected(io.owner));
        let mut devices: Devices =
            used.flat_map(|cell| [cell.top, cell.device]).chain(hung.map(|io| io.device)).collect();
        devices.extend(&scope.wanted);
        devices.extend(devices.clone().iter().filter_map(|id| scope.below.get(id)).flatten());
        devices.remove(&DeviceId::NONE);
        scope.devices = devices;
        let is_neighbour =
            |cell: &&Cell| !scope.is_selected(cell.owner) && scope.counts_for_owner(cell);
        scope.neighbours = counts.io.keys().filter(is_neighbour).map(|cell| cell.owner).collect();
        let is_shown = |target: &WaitTarget| {
            let device = catalog.mount(*target).and_then(|mount| mount.device);
            scope.wanted.is_empty() || device.is_some_and(|id| scope.devices.contains(&id))
        };
        let cells = counts.waits.keys().chain(catalog.blocked.iter().map(|blocked| &blocked.cell));
        let targets: BTreeSet<WaitTarget> =
            cells.filter(|cell| scope.is_selected(cell.owner)).map(|cell| cell.target).collect();
        let sees_block_io = !header.is_off(Source::Block);
        let entry = |target| (target, sees_block_io && catalog.is_on_block_device(target));
        scope.targets = targets.into_iter().filter(is_shown).map(entry).collect();
        scope
    }

    /// The jobs that get a verdict, with or without GPUs.
    pub fn judged(&self) -> &GpuAttribution {
        self.without_gpus.as_ref().unwrap_or(&self.attribution)
    }

    pub fn is_selected(&self, owner: OwnerId) -> bool {
        self.selected.contains(&owner)
    }

    /// By `--device`.
    pub fn is_narrowed(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Those of `gpus` that a rank works on.
    pub fn gpus_in_use(&self) -> BTreeSet<u32> {
        let is_in_use = |gpu: &u32| self.attribution.ranks_on(*gpu).next().is_some();
        self.gpus.iter().copied().filter(is_in_use).collect()
    }

    /// Whether an owner has block I/O or waits that are shown.
    pub fn has_io(&self, counts: &Counts, owner: OwnerId) -> bool {
        let subject = Subject::Owner(owner);
        self.keyed_cells(counts, subject).next().is_some()
            || self.keyed_waits(counts, subject).next().is_some()
    }

    /// The selected owners that have block I/O or waits.
    pub fn active_owners(&self, counts: &Counts) -> BTreeSet<OwnerId> {
        let cells = self.keyed_cells(counts, Subject::Selected).map(|(cell, ..)| cell.owner);
        let waits = self.keyed_waits(counts, Subject::Selected).map(|(cell, _)| cell.owner);
        cells.chain(waits).collect()
    }

    /// Whether a thread's wait is shown.
    pub fn shows_wait(&self, cell: &WaitCell) -> bool {
        self.is_selected(cell.owner) && self.targets.contains_key(&cell.target)
    }

    /// The cells of one operation that count for `subject`.
    pub fn cells<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
        op: Op,
    ) -> impl Iterator<Item = (&'a Cell, &'a IoStats, Share)> {
        self.keyed_cells(counts, subject).filter(move |(cell, ..)| cell.op == op)
    }

    pub fn keyed_cells<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
    ) -> impl Iterator<Item = (&'a Cell, &'a IoStats, Share)> {
        let (first, last) = subject.owners();
        let top = DeviceId::NONE;
        let from = Cell { owner: first, top, device: top, op: Op::Read, nested: false };
        let candidates = counts.io.range(from..).take_while(move |(cell, _)| cell.owner <= last);
        candidates.filter_map(move |(cell, stats)| Some((cell, stats, self.share(cell, subject)?)))
    }

    pub fn stats(&self, counts: &Counts, subject: Subject, op: Op) -> IoStats {
        let mut sum = IoStats::default();
        self.cells(counts, subject, op).for_each(|(_, stats, share)| share.add(stats, &mut sum));
        if self.is_path(subject) {
            sum.bytes = sum.request_bytes.sum;
            sum.latency_ns = sum.device_ns.clone();
        }
        sum
    }

    /// Every wait of a subject on a target that is shown.
    pub fn keyed_waits<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
    ) -> impl Iterator<Item = (&'a WaitCell, &'a WaitStats)> {
        let (first, last) = subject.owners();
        let cells = counts.waits.range(WaitCell::first_of(first)..);
        cells.take_while(move |(cell, _)| cell.owner <= last).filter(move |(cell, _)| {
            let is_metadata = cell.access == Access::Metadata;
            let counts = match subject {
                Subject::Selected | Subject::Owner(_) => self.targets.contains_key(&cell.target),
                Subject::Device(_) => false,
                Subject::Data(target) => cell.target == target && !is_metadata,
                Subject::Metadata(target) => cell.target == target && is_metadata,
            };
            counts && self.is_selected(cell.owner)
        })
    }

    /// The waits that go in a subject's heatmap. A process's leave out what its block I/O shows.
    pub fn waits<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
        op: Op,
    ) -> impl Iterator<Item = (&'a WaitCell, &'a WaitStats)> {
        let is_target = matches!(subject, Subject::Data(_) | Subject::Metadata(_));
        self.keyed_waits(counts, subject).filter(move |(cell, _)| {
            let own_op = if cell.access == Access::Write { Op::Write } else { Op::Read };
            own_op == op && (is_target || !self.targets[&cell.target])
        })
    }

    /// With each of `waits` as an I/O.
    pub fn stats_with_waits(&self, counts: &Counts, subject: Subject, op: Op) -> IoStats {
        let mut sum = self.stats(counts, subject, op);
        for (_, waits) in self.waits(counts, subject, op) {
            sum.latency_ns.merge(&waits.wait_ns);
            sum.bytes += waits.sized_bytes;
        }
        sum
    }

    /// All the paths of the device that this path belongs to, itself included.
    pub fn siblings(&self, path: DeviceId) -> Vec<DeviceId> {
        let stacks = self.below.values().filter(|lower| lower.contains(&path));
        let above = stacks.min_by_key(|lower| lower.len());
        above.into_iter().flatten().copied().filter(|id| self.paths.contains(id)).collect()
    }

    /// A path sees only requests, so its latency is their device time.
    pub fn is_path(&self, subject: Subject) -> bool {
        matches!(subject, Subject::Device(id) if self.paths.contains(&id))
    }

    fn counts_for_owner(&self, cell: &Cell) -> bool {
        self.share(cell, Subject::Owner(cell.owner)).is_some()
    }

    fn share(&self, cell: &Cell, subject: Subject) -> Option<Share> {
        match subject {
            Subject::Device(id) => {
                let is_it = |device: DeviceId| device == id || device.disk() == id;
                let share = self.share_within(cell, is_it)?;
                Some(Share { bios: is_it(cell.device) && !self.paths.contains(&id), ..share })
            }
            Subject::Data(_) | Subject::Metadata(_) => None,
            _ if cell.top == DeviceId::NONE && cell.device != DeviceId::NONE => None,
            _ if self.is_selected(cell.owner) && self.wanted.is_empty() => {
                Some(Share { bios: !cell.nested, requests: true })
            }
            Subject::Selected if !self.is_selected(cell.owner) => None,
            _ => {
                let devices =
                    if self.is_selected(cell.owner) { &self.wanted } else { &self.devices };
                self.share_within(cell, |device| {
                    devices.contains(&device) || devices.contains(&device.disk())
                })
            }
        }
    }

    /// Counts an I/O where it first enters a set of devices on its way down.
    fn share_within(&self, cell: &Cell, is_within: impl Fn(DeviceId) -> bool) -> Option<Share> {
        if is_within(cell.top) {
            return Some(Share { bios: !cell.nested, requests: true });
        }
        let mut middle = self.below.get(&cell.top).into_iter().flatten();
        let entered_above = middle.any(|&device| {
            is_within(device)
                && device.disk() != cell.device.disk()
                && self.below.get(&device).is_some_and(|lower| lower.contains(&cell.device))
        });
        (entered_above || is_within(cell.device))
            .then_some(Share { bios: !entered_above, requests: true })
    }
}

impl Subject {
    /// The first and last owner whose cells can count for it.
    fn owners(self) -> (OwnerId, OwnerId) {
        match self {
            Self::Owner(owner) => (owner, owner),
            _ => (OwnerId(0), OwnerId(u64::MAX)),
        }
    }
}

impl Share {
    pub fn add(self, stats: &IoStats, sum: &mut IoStats) {
        if self.bios {
            sum.merge_bios(stats);
        }
        if self.requests {
            sum.merge_requests(stats);
        }
    }
}

/// From sysfs, and from where I/O was seen to go, which also covers devices that are gone.
fn below(catalog: &Catalog, counts: &Counts) -> BTreeMap<DeviceId, Devices> {
    let mut below: BTreeMap<DeviceId, Devices> = BTreeMap::new();
    for (&id, device) in &catalog.devices {
        let mut pending = device.lower.clone();
        while let Some(lower) = pending.pop() {
            if below.entry(id).or_default().insert(lower) {
                pending.extend(catalog.devices.get(&lower).iter().flat_map(|device| &device.lower));
            }
        }
    }
    for cell in counts.io.keys().filter(|cell| ![cell.device, DeviceId::NONE].contains(&cell.top)) {
        below.entry(cell.top).or_default().insert(cell.device);
    }
    below
}
