//! What the report could not see, and what has not ended.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::{Counts, Op, OwnerId, PendingIo, SHORTEST_SLEEP_NS, Source, Stage};
use crate::query::figures::seconds;
use crate::store::{Scope, Store, Subject, Totals};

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
    pub lost_wakeups: u64,
    pub lost_processes: u64,
    pub skipped_probe_runs: u64,
    /// Only where wake-ups were so frequent that the replay got a sample of the sleeps under this.
    pub sampled_sleeps_us: Option<u64>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sources_off: BTreeSet<String>,
    pub notes: Vec<String>,
}

pub fn unattributed_requests(scope: &Scope, counts: &Counts) -> u64 {
    let cells = scope.keyed_cells(counts, Subject::Owner(OwnerId::UNKNOWN));
    cells.map(|(_, stats, _)| stats.requests()).sum()
}

impl Quality {
    pub fn new(store: &Store, totals: &Totals) -> Self {
        let (mut folded_requests, mut untimed_requests) = (0, 0);
        for (cell, stats) in &totals.counts.io {
            if store.scope().devices.contains(&cell.device) {
                folded_requests += stats.aggregated_requests;
                untimed_requests += stats.requests().saturating_sub(stats.device_ns.count());
            }
        }
        let losses = totals.counts.losses;
        Self {
            unattributed_requests: unattributed_requests(store.scope(), &totals.counts),
            folded_requests,
            untimed_requests,
            lost_requests: losses.requests,
            lost_ios: losses.bios,
            lost_waits: losses.waits,
            lost_switches: losses.switches,
            lost_wakeups: losses.wakeups,
            lost_processes: losses.processes,
            sampled_sleeps_us: (totals.shortest_sleep_ns > SHORTEST_SLEEP_NS)
                .then_some(totals.shortest_sleep_ns / 1000),
            skipped_probe_runs: losses.skipped_probe_runs,
            sources_off: store.header().sources_off.clone(),
            notes: store.catalog().notes.clone(),
        }
    }

    /// Adds another node's, without its notes.
    pub fn add(&mut self, other: Self) {
        macro_rules! add {
            ($($count:ident),*) => { $(self.$count += other.$count;)* };
        }
        add!(unattributed_requests, untimed_requests, folded_requests, skipped_probe_runs);
        add!(lost_requests, lost_ios, lost_waits, lost_switches, lost_wakeups, lost_processes);
        self.sampled_sleeps_us = self.sampled_sleeps_us.max(other.sampled_sleeps_us);
        self.sources_off.extend(other.sources_off);
    }

    /// A loss takes a request, its I/O, or both.
    pub fn unrecorded_requests(&self) -> u64 {
        self.lost_requests.max(self.lost_ios)
    }

    /// Those of the two main sources that were off.
    pub fn main_sources_off(&self) -> impl Iterator<Item = Source> {
        let is_off = |source: &Source| self.sources_off.contains(<&str>::from(source));
        [Source::Block, Source::Sched].into_iter().filter(is_off)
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

pub fn hung(store: &Store) -> Vec<HungRow> {
    let (catalog, scope) = (store.catalog(), store.scope());
    let row = |io: &PendingIo| {
        let (stage, issued_to) = match io.stage {
            Stage::Throttled => ("throttled", None),
            Stage::Queued => ("queued", None),
            Stage::Issued(disk) => ("issued", Some(catalog.device_name(disk).to_owned())),
        };
        HungRow {
            host: store.header().host.clone(),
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
