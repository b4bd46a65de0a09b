//! The report's NVMe details, on the host and on the target.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Device, DeviceId, DeviceKind, Histogram, NvmeFacts, Op, Signal, TargetStats};
use crate::query::{
    codes,
    figures::{Percentiles, microseconds, rounded, share},
};
use crate::store::{Store, Subject, Totals};

/// A path stands out if it takes twice as long as a sibling, and this much longer.
const SLOW_PATH_MARGIN_NS: u64 = 50_000;
const FEWEST_TO_COMPARE: u64 = 5;

#[derive(Serialize)]
pub struct NvmeRow {
    #[serde(flatten)]
    pub facts: NvmeFacts,
    pub temperature_c: Option<f64>,
    pub rtt_us: Option<u64>,
    pub min_rtt_us: Option<u64>,
    /// Of its namespace's requests.
    pub share: Option<f64>,
    /// Its mean device time over that of its fastest sibling, if it stands out.
    pub slower_by: Option<f64>,
    /// Null without the NVMe probes, like `commands`.
    pub queues: Option<Vec<QueueRow>>,
    pub commands: Option<BTreeMap<String, u64>>,
}

#[derive(Serialize)]
pub struct QueueRow {
    pub queue: u16,
    pub requests: u64,
    pub device_us: Option<Percentiles>,
    pub queue_depth: f64,
}

fn device_ns(store: &Store, totals: &Totals, id: DeviceId, op: Op) -> Histogram {
    store.scope().stats(&totals.counts, Subject::Device(id), op).device_ns
}

pub fn row(store: &Store, totals: &Totals, id: DeviceId, device: &Device) -> Option<NvmeRow> {
    let facts = device.nvme.clone()?;
    let controller = store.catalog().controller_of(id);
    let mean = |signal: fn(DeviceId) -> Signal| totals.reading(&signal(controller?))?.mean();
    // Temperatures are read too seldom for a short time range to have one.
    let millikelvin = controller
        .and_then(|id| store.totals().reading(&Signal::TemperatureMillikelvin(id)))
        .map(|reading| reading.last)
        // A controller with no sensor, such as Linux's target, reports 0 K.
        .filter(|millikelvin| *millikelvin != 0);
    // A namespace's queues are its paths', and those are listed with them.
    let was_probed = store.totals().counts.queue_device_ns.keys().any(|(device, _)| *device == id);
    let queues = totals.counts.queue_device_ns.range((id, 0)..=(id, u16::MAX));
    let queues = queues.map(|(&(_, queue), times)| QueueRow {
        queue,
        requests: times.count(),
        device_us: Percentiles::in_microseconds_of(times),
        queue_depth: rounded(share(times.sum, totals.duration_ns())),
    });
    let commands = totals.counts.commands.range((id, 0)..=(id, u8::MAX));
    let (mut named, is_admin) = (BTreeMap::new(), device.kind == DeviceKind::Controller);
    for (&(_, opcode), count) in commands {
        *named.entry(codes::command(opcode, is_admin)).or_default() += count;
    }
    let siblings =
        if device.kind == DeviceKind::Path { store.scope().siblings(id) } else { Vec::new() };
    let requests = |path: DeviceId| {
        Op::ALL.map(|op| device_ns(store, totals, path, op).count()).iter().sum::<u64>() as f64
    };
    let all_requests: f64 = siblings.iter().map(|path| requests(*path)).sum();
    let slower_by = |op| {
        let mean_ns = |path: &DeviceId| {
            let times = device_ns(store, totals, *path, op);
            times.mean().filter(|_| times.count() >= FEWEST_TO_COMPARE)
        };
        let (fastest_ns, own_ns) =
            (siblings.iter().filter_map(mean_ns).min()?.max(1), mean_ns(&id)?);
        (own_ns >= (2 * fastest_ns).max(fastest_ns + SLOW_PATH_MARGIN_NS))
            .then(|| rounded(share(own_ns, fastest_ns)))
    };
    Some(NvmeRow {
        facts,
        temperature_c: millikelvin.map(|last| (last as f64 / 100.0 - 2731.5).round() / 10.0),
        rtt_us: mean(Signal::RoundTripUs),
        min_rtt_us: mean(Signal::MinRoundTripUs),
        share: (all_requests > 0.0).then(|| rounded(requests(id) / all_requests)),
        slower_by: slower_by(Op::Read).or_else(|| slower_by(Op::Write)),
        queues: was_probed.then(|| queues.collect()),
        commands: was_probed.then_some(named),
    })
}

#[derive(Serialize)]
pub struct TargetRow {
    pub host: String,
    pub nqn: String,
    pub nsid: u32,
    pub host_nqn: String,
    pub controller_id: u16,
    pub op: Op,
    pub commands: u64,
    pub bytes: u64,
    pub errors: u64,
    pub service_us: Option<Percentiles>,
}

/// By subsystem, namespace, host, controller and operation.
fn served<'a>(
    store: &'a Store,
    totals: &Totals,
) -> BTreeMap<(&'a str, u32, &'a str, u16, Op), TargetStats> {
    let mut served: BTreeMap<_, TargetStats> = BTreeMap::new();
    for (cell, stats) in &totals.counts.target {
        let names = store.catalog().target_controllers.get(&cell.controller);
        let (nqn, host_nqn, id) =
            names.map_or(("?", "?", 0), |names| (&names.nqn, &names.host_nqn, names.controller_id));
        served.entry((nqn, cell.nsid, host_nqn, id, cell.op)).or_default().merge(stats);
    }
    served
}

pub fn target(store: &Store, totals: &Totals) -> Vec<TargetRow> {
    let served = served(store, totals).into_iter();
    let rows = served.map(|((nqn, nsid, host_nqn, controller_id, op), stats)| TargetRow {
        host: store.header().host.clone(),
        nqn: nqn.to_owned(),
        nsid,
        host_nqn: host_nqn.to_owned(),
        controller_id,
        op,
        commands: stats.service_ns.count(),
        bytes: stats.bytes,
        errors: stats.errors,
        service_us: Percentiles::in_microseconds_of(&stats.service_ns),
    });
    rows.collect()
}

/// Means only: percentiles of two ends cannot be subtracted.
#[derive(Serialize)]
pub struct FabricRow {
    pub host: String,
    pub device: String,
    pub controller: Option<String>,
    pub nsid: Option<u32>,
    pub op: Op,
    pub host_us: u64,
    pub target_us: Option<u64>,
    pub fabric_us: Option<u64>,
    /// Why the two are null.
    pub reason: Option<&'static str>,
}

pub fn fabric(store: &Store, totals: &Totals) -> Vec<FabricRow> {
    let (served, mut rows) = (served(store, totals), Vec::new());
    for &id in &store.scope().devices {
        let device = store.catalog().device(id).filter(|device| device.is_over_fabric());
        let Some(Device { name, nvme: Some(facts), .. }) = device else { continue };
        for op in [Op::Read, Op::Write, Op::Flush, Op::Discard] {
            let host = device_ns(store, totals, id, op);
            let Some(host_ns) = host.mean() else { continue };
            let at_target = || {
                let (nqn, host_nqn) = (facts.nqn.as_deref()?, facts.host_nqn.as_deref()?);
                served.get(&(nqn, facts.nsid?, host_nqn, facts.controller_id?, op))
            };
            let target_ns = match at_target().map(|stats| &stats.service_ns) {
                None => Err("a host alone cannot tell the fabric's time from the target's"),
                Some(target) if target.count().abs_diff(host.count()) > host.count() / 10 + 1 => {
                    Err("the two ends saw different commands")
                }
                Some(target) => Ok(target.mean().unwrap_or(0)),
            };
            rows.push(FabricRow {
                host: store.header().host.clone(),
                device: name.clone(),
                controller: facts.controller.clone(),
                nsid: facts.nsid,
                op,
                host_us: microseconds(host_ns),
                target_us: target_ns.ok().map(microseconds),
                fabric_us: target_ns.ok().map(|ns| microseconds(host_ns.saturating_sub(ns))),
                reason: target_ns.err(),
            });
        }
    }
    rows
}
