//! The report's mounts, peers and files, and the threads that are stuck on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{
    Access, FileCost, RpcStats, Transfers, WaitCell, WaitStats, WaitTarget, device_number,
};
use crate::query::figures::{Percentiles, per_second, rounded, seconds, share};
use crate::store::{Job, Store, Subject, Totals};

pub const FILES_LISTED: usize = 20;

/// In reports and metrics, every way of reading is one.
#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WaitKind {
    Read,
    Write,
    Metadata,
}

impl From<Access> for WaitKind {
    fn from(access: Access) -> Self {
        match access {
            Access::Read | Access::Fault | Access::AsyncRead => Self::Read,
            Access::Write => Self::Write,
            Access::Metadata => Self::Metadata,
        }
    }
}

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
            sums[WaitKind::from(access) as usize].merge(stats);
        }
        let [read, write, metadata] = sums.each_ref().map(WaitFigures::new);
        Self { read, write, metadata }
    }

    pub fn of(store: &Store, totals: &Totals, subject: Subject) -> Self {
        let waits = store.scope().keyed_waits(&totals.counts, subject);
        Self::new(waits.map(|(cell, stats)| (cell.access, stats)))
    }

    /// Those that occurred.
    pub fn present(&self) -> impl Iterator<Item = (WaitKind, &WaitFigures)> {
        let kinds = [WaitKind::Read, WaitKind::Write, WaitKind::Metadata];
        let all = kinds.into_iter().zip([&self.read, &self.write, &self.metadata]);
        all.filter(|(_, figures)| figures.waits != 0)
    }

    pub fn blocked_s(&self) -> f64 {
        self.present().map(|(_, figures)| figures.blocked_s).sum()
    }
}

#[derive(Serialize)]
pub struct MountRow {
    #[serde(skip)]
    pub target: WaitTarget,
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
    /// For uploads.
    pub write: WaitFigures,
    /// Null if its connections were not followed.
    pub received: Option<TransferFigures>,
    pub sent: Option<TransferFigures>,
}

#[derive(Clone, Copy, Serialize)]
pub struct TransferFigures {
    pub bytes: u64,
    pub bytes_per_s: u64,
    pub requests: u64,
    /// The mean time from the end of a request to the start of its answer.
    pub first_byte_us: Option<u64>,
}

impl TransferFigures {
    pub fn new(totals: &Totals, is_wanted: impl Fn(&WaitCell) -> bool) -> Option<Self> {
        let sums = sum_transfers(totals, is_wanted);
        (sums.bytes != 0).then(|| Self {
            bytes: sums.bytes,
            bytes_per_s: per_second(sums.bytes, totals.duration_ns()) as u64,
            requests: sums.requests,
            first_byte_us: (sums.first_byte_ns / 1000).checked_div(sums.requests),
        })
    }
}

pub fn sum_transfers(totals: &Totals, is_wanted: impl Fn(&WaitCell) -> bool) -> Transfers {
    let mut sums = Transfers::default();
    let wanted = totals.counts.transfers.iter().filter(|(cell, _)| is_wanted(cell));
    wanted.for_each(|(_, more)| sums.merge(more));
    sums
}

/// Each list starts with the costliest.
pub fn targets(store: &Store, totals: &Totals) -> (Vec<MountRow>, Vec<PeerRow>) {
    let (catalog, scope, header) = (store.catalog(), store.scope(), store.header());
    let mut by_target: BTreeMap<WaitTarget, Vec<_>> = BTreeMap::new();
    for (cell, stats) in scope.keyed_waits(&totals.counts, Subject::Selected) {
        by_target.entry(cell.target).or_default().push((cell.access, stats));
    }
    for blocked in catalog.blocked.iter().filter(|blocked| scope.is_selected(blocked.cell.owner)) {
        by_target.entry(blocked.cell.target).or_default();
    }
    // A raw device has its row among the devices.
    by_target
        .retain(|target, _| *target != WaitTarget::Disk(0) && scope.targets.contains_key(target));
    let sum = |(target, cells): (_, Vec<_>)| (target, Waits::new(cells.into_iter()));
    let mut all = Vec::from_iter(by_target.into_iter().map(sum));
    all.sort_by(|(_, one), (_, other)| other.blocked_s().total_cmp(&one.blocked_s()));

    let (mut mounts, mut peers) = (Vec::new(), Vec::new());
    for (target, waits) in all {
        let (mount, host) = (catalog.mount(target), header.host.clone());
        if let WaitTarget::Peer(address) = target {
            let address = address.map(|address| address.to_string());
            let [received, sent] = [Access::Read, Access::Write].map(|access| {
                TransferFigures::new(totals, |cell| {
                    (cell.target, cell.access) == (target, access) && scope.is_selected(cell.owner)
                })
            });
            let Waits { read, write, .. } = waits;
            peers.push(PeerRow { address, host, read, write, received, sent });
            continue;
        }
        let own_calls = totals
            .counts
            .rpc
            .iter()
            .filter(|((id, _), _)| Some(*id) == target.filesystem().map(device_number));
        let is_nfs = mount.is_some_and(|mount| mount.filesystem.starts_with("nfs"));
        mounts.push(MountRow {
            target,
            is_remote: mount.is_some_and(|mount| mount.is_remote()),
            path: mount.map(|mount| mount.path.clone()),
            filesystem: mount.map(|mount| mount.filesystem.clone()),
            source: mount.map(|mount| mount.source.clone()),
            device: mount.and_then(|mount| Some(catalog.device(mount.device?)?.name.clone())),
            host,
            waits,
            rpc: is_nfs.then(|| own_calls.map(|((_, op), stats)| RpcRow::new(op, stats)).collect()),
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
pub fn files(store: &Store, totals: &Totals, subject: Subject, directories: bool) -> Vec<FileRow> {
    let scope = store.scope();
    let (mut all_ns, mut wanted) = (0, BTreeSet::new());
    for (cell, stats) in scope.keyed_waits(&totals.counts, subject) {
        all_ns += if matches!(cell.target, WaitTarget::Peer(_)) { 0 } else { stats.wait_ns.sum };
        wanted.insert((cell.owner, cell.target));
    }
    let mut costs: BTreeMap<_, FileCost> = BTreeMap::new();
    for (key, cost) in &totals.files {
        let is_device_folder = key.is_directory && key.target == WaitTarget::Disk(0);
        if key.is_directory == directories
            && !is_device_folder
            && wanted.contains(&(key.owner, key.target))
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
        share: rounded(share(cost.blocked_ns, all_ns).min(1.0)),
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

pub fn blocked(store: &Store) -> Vec<BlockedRow> {
    let (catalog, scope) = (store.catalog(), store.scope());
    let shown = catalog.blocked.iter().filter(|blocked| scope.shows_wait(&blocked.cell));
    let rows = shown.map(|blocked| BlockedRow {
        host: store.header().host.clone(),
        pid: blocked.cell.owner.pid(),
        tid: blocked.tid,
        comm: catalog.name(blocked.cell.owner).to_owned(),
        mount: catalog.mount(blocked.cell.target).map(|mount| mount.path.clone()),
        path: blocked.path.as_ref().map(|path| path.text()),
        access: blocked.cell.access,
        age_s: seconds(blocked.age_ns),
        before_attach: blocked.is_older,
    });
    rows.collect()
}

#[derive(Clone, Serialize)]
pub struct WaitsOn {
    #[serde(skip)]
    pub target: WaitTarget,
    /// `device`, `mount` or `peer`.
    pub kind: &'static str,
    pub name: String,
    pub access: WaitKind,
}

impl WaitsOn {
    pub fn new(store: &Store, job: &Job, (target, access): (WaitTarget, Access)) -> Self {
        let (catalog, scope) = (store.catalog(), store.scope());
        // A wait on a raw device names none, but the block probes do.
        let busiest_device = || {
            let cells = scope.keyed_cells(&store.totals().counts, Subject::Selected);
            let own = cells.filter(|(cell, ..)| scope.judged().is_in(cell.owner, job));
            let (cell, ..) = own.max_by_key(|(_, stats, _)| stats.latency_ns.sum)?;
            Some(catalog.device_name(cell.top).to_owned())
        };
        let (kind, name) = match target {
            WaitTarget::Disk(0) => ("device", busiest_device()),
            WaitTarget::Peer(_) => ("peer", None),
            _ => ("mount", None),
        };
        let name = name.unwrap_or_else(|| catalog.target_name(target));
        Self { target, kind, name, access: access.into() }
    }
}
