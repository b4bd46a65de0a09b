//! Which processes and devices are shown, and which cells count for each.

use std::collections::{BTreeMap, BTreeSet};

use super::{Catalog, OTHER_SELECTED, ties::Ties};
use crate::model::{Cell, Counts, DeviceId, DeviceKind, IoStats, Op, Owner, OwnerId, Selection};

type Devices = BTreeSet<DeviceId>;

pub struct Scope {
    pub ties: Ties,
    selected: BTreeSet<OwnerId>,
    /// Owners outside the selection that used a shown device.
    pub neighbours: BTreeSet<OwnerId>,
    /// What the selected processes used, and what lies below that.
    pub devices: Devices,
    pub gpus: BTreeSet<u32>,
    /// From `--device`; empty for all.
    wanted: Devices,
    /// Everything under each stacked device, however deep.
    below: BTreeMap<DeviceId, Devices>,
    /// Devices that are given requests but no bios.
    paths: Devices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// All the selected processes together.
    Selected,
    Owner(OwnerId),
    Device(DeviceId),
}

/// Which halves of a cell count for a subject. An I/O has bios at each layer, and counts at one.
#[derive(Clone, Copy)]
pub struct Share {
    pub bios: bool,
    pub requests: bool,
}

impl Scope {
    pub(super) fn new(selection: &Selection, catalog: &Catalog, counts: &Counts) -> Self {
        let ties = Ties::new(catalog);
        let feeds_wanted_gpu =
            |id| ties.of(id).is_some_and(|tie| !tie.gpus.is_disjoint(&selection.gpus));
        let is_selected = |(id, owner): &(&OwnerId, &Owner)| match owner {
            Owner::Process(facts) => {
                selection.every_process || facts.selected || feeds_wanted_gpu(**id)
            }
            Owner::Kernel { selected, .. } => selection.every_process || *selected,
        };
        let selected: BTreeSet<OwnerId> = catalog
            .owners
            .iter()
            .filter(is_selected)
            .map(|(id, _)| *id)
            .chain([OTHER_SELECTED])
            .collect();
        let mut gpus = selection.gpus.clone();
        gpus.extend(selected.iter().filter_map(|id| ties.of(*id)).flat_map(|tie| &tie.gpus));
        gpus.extend(catalog.gpus.keys().filter(|_| selection.every_process));
        let paths = catalog
            .devices
            .iter()
            .filter(|(_, device)| device.kind == DeviceKind::Path)
            .map(|(id, _)| *id);
        let copied_to =
            counts.io.keys().filter(|cell| cell.top == DeviceId::NONE).map(|cell| cell.device);

        let mut scope = Self {
            ties,
            selected,
            neighbours: BTreeSet::new(),
            devices: Devices::new(),
            gpus,
            wanted: selection.devices.clone(),
            below: below(catalog, counts),
            paths: paths.chain(copied_to).collect(),
        };
        let is_used = |cell: &&Cell| selection.every_process || scope.is_selected(cell.owner);
        let used = counts.io.keys().filter(is_used).filter(|cell| {
            scope.share(cell, Subject::Owner(cell.owner)).is_some() || scope.wanted.is_empty()
        });
        let hung = catalog
            .in_flight
            .hung
            .iter()
            .filter(|io| scope.wanted.is_empty() && scope.is_selected(io.owner));
        let mut devices: Devices =
            used.flat_map(|cell| [cell.top, cell.device]).chain(hung.map(|io| io.device)).collect();
        devices.extend(&scope.wanted);
        devices.extend(devices.clone().iter().filter_map(|id| scope.below.get(id)).flatten());
        devices.remove(&DeviceId::NONE);
        scope.devices = devices;
        let is_neighbour = |cell: &&Cell| {
            !scope.is_selected(cell.owner)
                && scope.share(cell, Subject::Owner(cell.owner)).is_some()
        };
        scope.neighbours = counts.io.keys().filter(is_neighbour).map(|cell| cell.owner).collect();
        scope
    }

    pub fn is_selected(&self, owner: OwnerId) -> bool {
        self.selected.contains(&owner)
    }

    /// The cells of one operation that count for `subject`.
    pub fn cells<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
        op: Op,
    ) -> impl Iterator<Item = (&'a IoStats, Share)> {
        self.keyed_cells(counts, subject)
            .filter(move |(cell, ..)| cell.op == op)
            .map(|(_, stats, share)| (stats, share))
    }

    pub fn keyed_cells<'a>(
        &'a self,
        counts: &'a Counts,
        subject: Subject,
    ) -> impl Iterator<Item = (&'a Cell, &'a IoStats, Share)> {
        let (first, last) = match subject {
            Subject::Owner(owner) => (owner, owner),
            _ => (OwnerId(0), OwnerId(u64::MAX)),
        };
        let from = Cell {
            owner: first,
            top: DeviceId::NONE,
            device: DeviceId::NONE,
            op: Op::Read,
            nested: false,
        };
        let candidates = counts.io.range(from..).take_while(move |(cell, _)| cell.owner <= last);
        candidates.filter_map(move |(cell, stats)| Some((cell, stats, self.share(cell, subject)?)))
    }

    pub fn stats(&self, counts: &Counts, subject: Subject, op: Op) -> IoStats {
        let mut sum = IoStats::default();
        self.cells(counts, subject, op).for_each(|(stats, share)| share.add(stats, &mut sum));
        if self.is_path(subject) {
            sum.bytes = sum.request_bytes.sum;
            sum.latency_ns = sum.device_ns.clone();
        }
        sum
    }

    /// All the paths of the device that this path belongs to, itself included.
    pub fn siblings(&self, path: DeviceId) -> Vec<DeviceId> {
        let above = self
            .below
            .values()
            .filter(|lower| lower.contains(&path))
            .min_by_key(|lower| lower.len());
        above.into_iter().flatten().copied().filter(|id| self.paths.contains(id)).collect()
    }

    /// A path sees only requests, so its latency is their device time.
    pub fn is_path(&self, subject: Subject) -> bool {
        matches!(subject, Subject::Device(id) if self.paths.contains(&id))
    }

    fn share(&self, cell: &Cell, subject: Subject) -> Option<Share> {
        match subject {
            Subject::Device(id) => {
                let is_it = |device: DeviceId| device == id || device.disk() == id;
                let share = self.share_within(cell, is_it)?;
                Some(Share { bios: is_it(cell.device) && !self.paths.contains(&id), ..share })
            }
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
    for cell in
        counts.io.keys().filter(|cell| cell.top != cell.device && cell.top != DeviceId::NONE)
    {
        below.entry(cell.top).or_default().insert(cell.device);
    }
    below
}
