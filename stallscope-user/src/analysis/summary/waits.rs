//! The report's mounts, peers and files, and the threads that are stuck on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::seconds;
use crate::{
    analysis::{Analysis, Percentiles, Subject, Totals, figures::rounded},
    model::{Access, FileCost, Place, RpcStats, WaitStats},
};

pub const FILES_LISTED: usize = 20;

#[derive(Serialize)]
pub struct WaitFigures {
    pub waits: u64,
    pub blocked_s: f64,
    pub latency_us: Option<Percentiles>,
}

impl WaitFigures {
    pub fn new(stats: &WaitStats) -> Self {
        Self {
            waits: stats.wait_ns.count(),
            blocked_s: seconds(stats.wait_ns.sum),
            latency_us: Percentiles::in_microseconds_of(&stats.wait_ns),
        }
    }
}

#[derive(Serialize)]
pub struct Waits {
    pub read: WaitFigures,
    pub write: WaitFigures,
    pub metadata: WaitFigures,
}

impl Waits {
    fn new<'a>(cells: impl Iterator<Item = (Access, &'a WaitStats)>) -> Self {
        let mut sums: [WaitStats; 3] = Default::default();
        for (access, stats) in cells {
            let index = match access {
                Access::Write => 1,
                Access::Metadata => 2,
                Access::Read | Access::Fault | Access::AsyncRead => 0,
            };
            sums[index].merge(stats);
        }
        let [read, write, metadata] = sums.each_ref().map(WaitFigures::new);
        Self { read, write, metadata }
    }

    pub fn of(analysis: &Analysis, totals: &Totals, subject: Subject) -> Self {
        Self::new(
            analysis
                .scope
                .keyed_waits(&totals.counts, subject)
                .map(|(cell, stats)| (cell.access, stats)),
        )
    }

    /// Those that occurred.
    pub fn present(&self) -> impl Iterator<Item = (&'static str, &WaitFigures)> {
        let all = [("read", &self.read), ("write", &self.write), ("metadata", &self.metadata)];
        all.into_iter().filter(|(_, figures)| figures.waits != 0)
    }

    pub fn blocked_s(&self) -> f64 {
        self.present().map(|(_, figures)| figures.blocked_s).sum()
    }
}

#[derive(Serialize)]
pub struct MountRow {
    #[serde(skip)]
    pub place: Place,
    #[serde(skip)]
    pub is_remote: bool,
    pub path: Option<String>,
    pub filesystem: Option<String>,
    pub source: Option<String>,
    pub device: Option<String>,
    pub host: String,
    #[serde(flatten)]
    pub waits: Waits,
    /// Null but for NFS.
    pub rpc: Option<Vec<RpcRow>>,
}

#[derive(Serialize)]
pub struct RpcRow {
    pub op: String,
    pub calls: u64,
    pub retransmits: u64,
    pub timeouts: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    /// Means.
    pub queue_us: Option<u64>,
    pub round_trip_us: Option<u64>,
    pub total_us: Option<u64>,
}

impl RpcRow {
    fn new(op: &str, stats: &RpcStats) -> Self {
        let mean_us = |sum_ms: u64| sum_ms.saturating_mul(1000).checked_div(stats.calls);
        Self {
            op: op.to_owned(),
            calls: stats.calls,
            retransmits: stats.retransmits,
            timeouts: stats.timeouts,
            received_bytes: stats.received_bytes,
            sent_bytes: stats.sent_bytes,
            queue_us: mean_us(stats.queue_ms),
            round_trip_us: mean_us(stats.round_trip_ms),
            total_us: mean_us(stats.total_ms),
        }
    }
}

#[derive(Serialize)]
pub struct PeerRow {
    /// Null for those past the limit.
    pub address: Option<String>,
    pub host: String,
    pub read: WaitFigures,
}

/// Each list starts with the costliest.
pub fn places(analysis: &Analysis, totals: &Totals) -> (Vec<MountRow>, Vec<PeerRow>) {
    let Analysis { catalog, scope, header, .. } = analysis;
    let mut by_place: BTreeMap<Place, Vec<_>> = BTreeMap::new();
    for (cell, stats) in scope.keyed_waits(&totals.counts, Subject::Selected) {
        by_place.entry(cell.place).or_default().push((cell.access, stats));
    }
    for blocked in catalog.blocked.iter().filter(|blocked| scope.is_selected(blocked.cell.owner)) {
        by_place.entry(blocked.cell.place).or_default();
    }
    // A raw device has its row among the devices.
    by_place.retain(|place, _| *place != Place::Disk(0) && scope.places.contains_key(place));
    let mut all: Vec<_> =
        by_place.into_iter().map(|(place, cells)| (place, Waits::new(cells.into_iter()))).collect();
    all.sort_by(|(_, one), (_, other)| other.blocked_s().total_cmp(&one.blocked_s()));

    let (mut mounts, mut peers) = (Vec::new(), Vec::new());
    for (place, waits) in all {
        let (mount, host) = (catalog.mount(place), header.host.clone());
        if let Place::Peer(address) = place {
            peers.push(PeerRow {
                address: address.map(|address| address.to_string()),
                host,
                read: waits.read,
            });
            continue;
        }
        let own_calls =
            totals.counts.rpc.iter().filter(|((id, _), _)| Some(*id) == place.filesystem());
        mounts.push(MountRow {
            place,
            is_remote: mount.is_some_and(|mount| mount.is_remote()),
            path: mount.map(|mount| mount.path.clone()),
            filesystem: mount.map(|mount| mount.filesystem.clone()),
            source: mount.map(|mount| mount.source.clone()),
            device: mount.and_then(|mount| Some(catalog.devices.get(&mount.device?)?.name.clone())),
            host,
            waits,
            rpc: mount
                .filter(|mount| mount.filesystem.starts_with("nfs"))
                .map(|_| own_calls.map(|((_, op), stats)| RpcRow::new(op, stats)).collect()),
        });
    }
    (mounts, peers)
}

#[derive(Serialize)]
pub struct FileRow {
    pub path: String,
    pub blocked_s: f64,
    pub waits: u64,
    /// Of all the time that the selected processes were blocked on files.
    pub share: f64,
}

/// The costliest files or directories.
pub fn files(
    analysis: &Analysis,
    totals: &Totals,
    subject: Subject,
    directories: bool,
) -> Vec<FileRow> {
    let scope = &analysis.scope;
    let (mut all_ns, mut wanted) = (0, BTreeSet::new());
    for (cell, stats) in scope.keyed_waits(&totals.counts, subject) {
        all_ns += if matches!(cell.place, Place::Peer(_)) { 0 } else { stats.wait_ns.sum };
        wanted.insert((cell.owner, cell.place));
    }
    let mut costs: BTreeMap<_, FileCost> = BTreeMap::new();
    for (key, cost) in &totals.files {
        let is_device_folder = key.is_directory && key.place == Place::Disk(0);
        if key.is_directory == directories
            && !is_device_folder
            && wanted.contains(&(key.owner, key.place))
        {
            costs.entry(&key.path).or_default().merge(cost);
        }
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.blocked_ns));
    let rows = costs.into_iter().take(FILES_LISTED).map(|(path, cost)| FileRow {
        path: path.text(),
        blocked_s: seconds(cost.blocked_ns),
        waits: cost.waits,
        share: rounded((cost.blocked_ns as f64 / all_ns.max(1) as f64).min(1.0)),
    });
    rows.collect()
}

#[derive(Serialize)]
pub struct BlockedRow {
    pub host: String,
    pub pid: Option<u32>,
    pub tid: u32,
    pub comm: String,
    pub mount: Option<String>,
    pub path: Option<String>,
    pub access: Access,
    pub age_s: f64,
    /// It began before the attach, so it is older than `age_s`.
    pub before_attach: bool,
}

pub fn blocked(analysis: &Analysis) -> Vec<BlockedRow> {
    let Analysis { catalog, scope, .. } = analysis;
    let shown = catalog.blocked.iter().filter(|blocked| {
        scope.is_selected(blocked.cell.owner) && scope.places.contains_key(&blocked.cell.place)
    });
    let rows = shown.map(|blocked| BlockedRow {
        host: analysis.header.host.clone(),
        pid: blocked.cell.owner.pid(),
        tid: blocked.tid,
        comm: catalog.name(blocked.cell.owner).to_owned(),
        mount: catalog.mount(blocked.cell.place).map(|mount| mount.path.clone()),
        path: blocked.path.as_ref().map(|path| path.text()),
        access: blocked.cell.access,
        age_s: seconds(blocked.age_ns),
        before_attach: blocked.is_older,
    });
    rows.collect()
}
