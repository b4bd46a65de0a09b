//! What the report could not see, and what has not ended.

use serde::Serialize;

use super::seconds;
use crate::{
    analysis::{Analysis, Subject, Totals},
    model::{Op, OwnerId, PendingIo, Stage},
};

#[derive(Serialize)]
pub struct Quality {
    /// On the devices shown.
    pub unattributed_requests: u64,
    /// Counted, but with no times: in flight at the attach, or missed by a probe.
    pub untimed_requests: u64,
    /// Counted and timed in the kernel, since a ring buffer was full.
    pub folded_requests: u64,
    /// The rest are for the whole node, since what is lost has no device.
    pub lost_requests: u64,
    pub lost_ios: u64,
    pub lost_waits: u64,
    pub lost_switches: u64,
    pub skipped_probe_runs: u64,
    pub notes: Vec<String>,
}

impl Quality {
    pub fn new(analysis: &Analysis, totals: &Totals) -> Self {
        let unattributed =
            analysis.scope.keyed_cells(&totals.counts, Subject::Owner(OwnerId::UNKNOWN));
        let on_shown_devices = totals
            .counts
            .io
            .iter()
            .filter(|(cell, _)| analysis.scope.devices.contains(&cell.device));
        let losses = totals.counts.losses;
        Self {
            unattributed_requests: unattributed.map(|(_, stats, _)| stats.requests()).sum(),
            folded_requests: on_shown_devices.clone().map(|(_, stats)| stats.folded_requests).sum(),
            untimed_requests: on_shown_devices
                .map(|(_, stats)| stats.requests().saturating_sub(stats.device_ns.count()))
                .sum(),
            lost_requests: losses.requests,
            lost_ios: losses.bios,
            lost_waits: losses.waits,
            lost_switches: losses.switches,
            skipped_probe_runs: losses.skipped_probe_runs,
            notes: analysis.catalog.notes.clone(),
        }
    }
}

#[derive(Serialize)]
pub struct HungRow {
    pub host: String,
    pub pid: Option<u32>,
    pub comm: String,
    pub device: String,
    pub op: Op,
    pub sector: u64,
    pub bytes: u32,
    pub age_s: f64,
    pub stage: &'static str,
    /// The disk or path whose driver has it.
    pub issued_to: Option<String>,
}

pub fn hung(analysis: &Analysis) -> Vec<HungRow> {
    let Analysis { catalog, scope, .. } = analysis;
    let row = |io: &PendingIo| {
        let (stage, issued_to) = match io.stage {
            Stage::Throttled => ("throttled", None),
            Stage::Queued => ("queued", None),
            Stage::Issued(disk) => ("issued", Some(catalog.device_name(disk).to_owned())),
        };
        HungRow {
            host: analysis.header.host.clone(),
            pid: io.owner.pid(),
            comm: catalog.name(io.owner).to_owned(),
            device: catalog.device_name(io.device).to_owned(),
            op: io.op,
            sector: io.sector,
            bytes: io.bytes,
            age_s: seconds(io.age_ns),
            stage,
            issued_to,
        }
    };
    let is_shown = |io: &&PendingIo| {
        scope.devices.contains(&io.device) || scope.devices.contains(&io.device.disk())
    };
    catalog.in_flight.hung.iter().filter(is_shown).map(row).collect()
}
