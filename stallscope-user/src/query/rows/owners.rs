//! The report's processes, and the kernel's own I/O.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    time::{Caching, ProcessTime},
    waits::Waits,
};
use crate::model::{KernelWork, OwnerId, Source, timestamp};
use crate::query::figures::Operations;
use crate::store::{AttributionKind, Identity, Store, Subject, Totals};

#[derive(Serialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub namespace_pid: Option<u32>,
    pub ppid: Option<u32>,
    pub comm: String,
    pub host: String,
    pub started_at: Option<String>,
    pub exited: bool,
    pub cgroup: Option<String>,
    pub gpus: Vec<u32>,
    pub gpu_tie: Option<AttributionKind>,
    pub job: Option<String>,
    #[serde(flatten)]
    pub identity: Identity,
    pub devices: Vec<String>,
    /// These are null for a neighbour, whose threads may not be watched, and without `sched`.
    pub waits: Option<Waits>,
    pub time: Option<ProcessTime>,
    pub page_cache: Option<Caching>,
    #[serde(flatten)]
    pub io: Operations,
}

#[derive(Serialize)]
pub struct OtherRow {
    pub count: Option<u64>,
    pub waits: Waits,
    #[serde(flatten)]
    pub io: Operations,
}

#[derive(Serialize)]
pub struct KernelRow {
    #[serde(skip)]
    pub name: String,
    pub kind: KernelWork,
    /// Why no process is named.
    pub reason: &'static str,
    pub cgroup: Option<String>,
    pub host: String,
    pub devices: Vec<String>,
    #[serde(flatten)]
    pub io: Operations,
}

/// The devices that an owner submitted to; none if it did no I/O that is shown.
fn devices_used(store: &Store, totals: &Totals, owner: OwnerId) -> Vec<String> {
    let cells = store.scope().keyed_cells(&totals.counts, Subject::Owner(owner));
    let names: BTreeSet<&str> =
        cells.map(|(cell, ..)| store.catalog().device_name(cell.top)).collect();
    names.into_iter().map(str::to_owned).collect()
}

/// The selected processes, and their neighbours.
pub fn processes(
    store: &Store,
    totals: &Totals,
    is_whole_trace: bool,
) -> (Vec<ProcessRow>, Vec<ProcessRow>) {
    let (catalog, scope, header) = (store.catalog(), store.scope(), store.header());
    let (mut selected, mut neighbours) = (Vec::new(), Vec::new());
    for (id, facts) in catalog.processes() {
        let devices = devices_used(store, totals, id);
        let holds_gpu =
            catalog.holdings.contains_key(&id) && (is_whole_trace || facts.exited_ns.is_none());
        let waits = || scope.keyed_waits(&totals.counts, Subject::Owner(id));
        let blocked = catalog.blocked.iter().filter(|blocked| blocked.cell.owner == id);
        let is_stuck = || blocked.clone().any(|blocked| scope.shows_wait(&blocked.cell));
        let is_active = || holds_gpu || waits().next().is_some() || is_stuck();
        if devices.is_empty() && !(scope.is_selected(id) && is_active()) {
            continue;
        }
        let is_watched = scope.is_selected(id) && !header.is_off(Source::Sched);
        let activity = is_watched.then(|| totals.activities.get(&id).copied().unwrap_or_default());
        let rows = if scope.is_selected(id) { &mut selected } else { &mut neighbours };
        rows.push(ProcessRow {
            pid: facts.pid,
            namespace_pid: facts.namespace_pid,
            ppid: facts.parent.pid(),
            comm: facts.comm.clone(),
            host: header.host.clone(),
            started_at: (facts.started_unix_ns != 0).then(|| timestamp(facts.started_unix_ns)),
            exited: facts.exited_ns.is_some(),
            cgroup: catalog.cgroup(id).map(str::to_owned),
            gpus: scope.attribution.gpus_of(id).collect(),
            gpu_tie: scope.attribution.of(id).map(|own| own.kind),
            job: scope.attribution.job_of(id).map(|job| job.id.clone()),
            identity: catalog.identity(id),
            devices,
            waits: activity.map(|_| Waits::of(store, totals, Subject::Owner(id))),
            time: activity.as_ref().map(ProcessTime::new),
            page_cache: activity.map(|own| {
                Caching::new(store, [own.asked_bytes, own.fetched_bytes, own.filled_bytes], waits())
            }),
            io: Operations::new(store, totals, Subject::Owner(id)),
        });
    }
    (selected, neighbours)
}

pub fn others(store: &Store, totals: &Totals, id: OwnerId, count: Option<u64>) -> Option<OtherRow> {
    let io = Operations::new(store, totals, Subject::Owner(id));
    let waits = Waits::of(store, totals, Subject::Owner(id));
    let any = io.present().next().is_some() || waits.present().next().is_some();
    any.then_some(OtherRow { count, waits, io })
}

pub fn kernel_work(store: &Store, totals: &Totals) -> Vec<KernelRow> {
    let row = |&id: &OwnerId| {
        let (kind, _) = id.kernel_work()?;
        let devices =
            Some(devices_used(store, totals, id)).filter(|devices| !devices.is_empty())?;
        Some(KernelRow {
            name: store.catalog().name(id).to_owned(),
            kind,
            reason: reason(kind),
            cgroup: store.catalog().cgroup(id).map(str::to_owned),
            host: store.header().host.clone(),
            devices,
            io: Operations::new(store, totals, Subject::Owner(id)),
        })
    };
    store.catalog().owners.keys().filter_map(row).collect()
}

fn reason(work: KernelWork) -> &'static str {
    match work {
        KernelWork::Writeback => {
            "the page cache writes buffered data later, and remembers only the cgroup"
        }
        KernelWork::Journal => "a filesystem's journal commits for all its writers at once",
        KernelWork::Reclaim => "the kernel swaps or writes pages out to free memory",
        KernelWork::LoopBacking => "a loop device's worker reads and writes its backing file",
        KernelWork::StackedDriver => {
            "device-mapper or md does I/O of its own: metadata, parity or a resync"
        }
        KernelWork::NvmeTarget => "the NVMe target serves a remote host",
        KernelWork::Throttled => {
            "a cgroup limit held it back, and its submission before that was not seen"
        }
        KernelWork::Other => "a kernel thread submitted it",
    }
}
