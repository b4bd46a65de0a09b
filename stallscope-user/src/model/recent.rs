//! Which devices and mounts have been in use lately.
//!
//! Nothing tells when one is gone. So a source describes one again after it has been unused for
//! `NAMED_FOR_NS`, and whoever takes the intervals may forget it after as long.

use std::collections::BTreeMap;

use stallscope_common::DeviceId;

use super::{interval::Interval, text::SECOND_NS, wait::FilesystemId};

pub const NAMED_FOR_NS: u64 = 10 * SECOND_NS;

/// Each with the end of the last interval that used it.
pub struct Recent<K>(BTreeMap<K, u64>);

impl<K> Default for Recent<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Recent<K> {
    /// Returns true if it was not among them.
    pub fn note_use(&mut self, key: K, at_ns: u64) -> bool {
        let count = self.0.len();
        let used_ns = self.0.entry(key).or_default();
        *used_ns = at_ns.max(*used_ns);
        self.0.len() != count
    }

    pub fn is_used_since(&self, key: &K, since_ns: u64) -> bool {
        self.0.get(key).is_some_and(|used_ns| *used_ns >= since_ns)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    /// Call before noting the uses in `next`.
    pub fn forget_stale(&mut self, next: &Interval) {
        self.0.retain(|_, used_ns| used_ns.saturating_add(NAMED_FOR_NS) >= next.start_ns);
    }
}

impl Recent<DeviceId> {
    /// An NVMe device is described at each change and at its removal, so it stays until then.
    pub fn note_described(&mut self, interval: &Interval) {
        for (id, device) in &interval.devices {
            let stays = device.nvme.as_ref().is_some_and(|facts| !facts.is_removed());
            self.0.insert(*id, if stays { u64::MAX } else { interval.end_ns });
        }
    }
}

impl Interval {
    /// Each may come several times.
    pub fn devices_in_use(&self) -> impl Iterator<Item = DeviceId> {
        let hung = self.in_flight.iter().flat_map(|seen| &seen.hung).map(|io| io.device);
        let cells = self.counts.io.keys().flat_map(|cell| [cell.top, cell.device]);
        cells.chain(hung).chain(self.events.iter().map(|event| event.device))
    }

    /// Each may come several times.
    pub fn filesystems_in_use(&self) -> impl Iterator<Item = FilesystemId> {
        let blocked = self.blocked.iter().flatten().map(|blocked| &blocked.cell);
        let cells = self.counts.waits.keys().chain(self.counts.transfers.keys()).chain(blocked);
        let stretches = self.stretches.iter().filter_map(|stretch| Some(stretch.storage?.0));
        let files = self.files.keys().map(|key| key.target);
        let targets = cells.map(|cell| cell.target).chain(stretches).chain(files);
        targets.filter_map(|target| target.filesystem())
    }
}
