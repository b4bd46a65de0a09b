//! The summary of one node or many, in the shape of its JSON, and the figures that lead a report.

use serde::Serialize;

use super::{
    cost::Cost,
    figures::{Operations, Percentiles},
    rows::{
        devices::DeviceRow,
        events::EventRow,
        gpus::GpuRow,
        health::Health,
        jobs::JobRow,
        nodes::Cluster,
        nvme::{FabricRow, TargetRow},
        owners::{KernelRow, OtherRow, ProcessRow},
        quality::{HungRow, Quality},
        slowest::SlowRow,
        steps::StepsRow,
        waits::{BlockedRow, FileRow, MountRow, PeerRow, WaitKind, WaitsOn},
    },
    verdict::{Verdict, worst_first},
};
use crate::model::Op;

pub const SCHEMA: u32 = 1;

// The words of the notes that say that a report lacks some of its time or its nodes.
pub const CUT_SHORT: &str = "the recording was cut short";
pub const HAS_GAP: &str = "the recording has a gap";
pub const COVERS_ONLY: &str = "of the time that was asked for, it covers only";
pub const LEFT_OUT: &str = "is left out";

/// The note on a redacted report. store/redact.rs has the list itself.
pub const REDACTED: &str = "names and addresses are replaced by aliases. What a vendor needs is kept: models, serial numbers, firmware, NQNs, LBAs, and the kernel's version and its names for devices. So are times, PIDs and ports";

#[derive(Serialize)]
pub struct Summary {
    #[serde(skip)]
    pub traced: Traced,
    pub schema: u32,
    pub started_at: String,
    pub duration_s: f64,
    pub hosts: Vec<Host>,
    /// All the selected processes together.
    pub total: Operations,
    pub processes: Vec<ProcessRow>,
    pub other_processes: Option<OtherRow>,
    pub neighbours: Vec<ProcessRow>,
    pub other_neighbours: Option<OtherRow>,
    pub kernel_io: Vec<KernelRow>,
    pub devices: Vec<DeviceRow>,
    pub fabric: Vec<FabricRow>,
    pub target: Vec<TargetRow>,
    pub events: Vec<EventRow>,
    pub health: Health,
    pub mounts: Vec<MountRow>,
    pub peers: Vec<PeerRow>,
    pub files: Vec<FileRow>,
    pub directories: Vec<FileRow>,
    pub gpus: Vec<GpuRow>,
    /// The worst job's.
    pub verdict: Verdict,
    pub jobs: Vec<JobRow>,
    pub slowest: Vec<SlowRow>,
    pub hung: Vec<HungRow>,
    pub blocked: Vec<BlockedRow>,
    pub quality: Quality,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
}

/// What a summary covers.
pub struct Traced {
    /// The selectors, as a user would say them.
    pub description: String,
    /// By `--device`.
    pub is_narrowed: bool,
    /// A reader's selectors leave out processes that were traced.
    pub omits_recorded: bool,
}

#[derive(Serialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
}

/// Whose latency a report leads with.
pub enum LatencyOf<'a> {
    Block(Op),
    Waits { kind: WaitKind, name: &'a Option<String>, host: &'a str },
}

impl Summary {
    pub fn jobs_worst_first(&self) -> Vec<&JobRow> {
        worst_first(&self.jobs, |job| &job.verdict)
    }

    /// The notes on time or nodes that are missing from it.
    pub fn gaps(&self) -> impl Iterator<Item = &String> {
        let words = [CUT_SHORT, HAS_GAP, COVERS_ONLY, LEFT_OUT];
        self.quality.notes.iter().filter(move |note| words.iter().any(|words| note.contains(words)))
    }

    pub fn is_redacted(&self) -> bool {
        self.quality.notes.iter().any(|note| note.ends_with(REDACTED))
    }

    /// The worst job's.
    pub fn steps(&self) -> Option<&StepsRow> {
        self.jobs_worst_first().first()?.steps.as_ref()
    }

    /// Of those in use, with its idle share.
    pub fn idlest_gpu(&self) -> Option<(&GpuRow, f64)> {
        let in_use = self.gpus.iter().filter(|gpu| !gpu.pids.is_empty());
        let measured = in_use.filter_map(|gpu| Some((gpu, 1.0 - gpu.utilization?)));
        measured.max_by(|(_, one), (_, other)| one.total_cmp(other))
    }

    /// That of block I/O, with `preferred` first, unless the waits on one mount or peer took twice as long.
    pub fn leading_latency(&self, preferred: Op) -> Option<(LatencyOf<'_>, Percentiles)> {
        let timed =
            self.total.present().filter_map(|(op, figures)| Some((op, figures.latency_us?)));
        let block = timed.min_by_key(|(op, _)| *op != preferred);
        let on_mounts = self.mounts.iter().flat_map(|row| {
            row.waits.present().map(|(kind, figures)| (kind, &row.path, &row.host, figures))
        });
        let on_peers = self.peers.iter().flat_map(|row| {
            let both = [(WaitKind::Read, &row.read), (WaitKind::Write, &row.write)];
            both.map(|(kind, figures)| (kind, &row.address, &row.host, figures))
        });
        let all = on_mounts.chain(on_peers);
        let longest =
            all.max_by(|(.., one), (.., other)| one.blocked_s.total_cmp(&other.blocked_s));
        let waits = longest.filter(|(.., figures)| {
            1e6 * figures.blocked_s > 2.0 * self.total.waited_us() as f64
                && (block.is_none() || preferred == Op::Read)
        });
        let waits = waits.and_then(|(kind, name, host, figures)| {
            Some((LatencyOf::Waits { kind, name, host }, figures.latency_us?))
        });
        waits.or(block.map(|(op, times)| (LatencyOf::Block(op), times)))
    }

    /// That of what the worst job waits on: its writes, opens or reads there, or its peer.
    pub fn latency_of_cause(&self) -> Option<(LatencyOf<'_>, Percentiles)> {
        let Verdict { waits_on, host, .. } = &self.verdict;
        let WaitsOn { target, name, access: kind, .. } = waits_on.as_ref()?;
        let is_own = |own: &String| host.as_ref().is_none_or(|host| host == own);
        let mount = self.mounts.iter().find(|row| row.target == *target && is_own(&row.host));
        let peer =
            self.peers.iter().find(|row| row.address.as_ref() == Some(name) && is_own(&row.host));
        let waits = match (mount, peer, kind) {
            (Some(row), _, WaitKind::Read) => Some((&row.path, &row.host, &row.waits.read)),
            (Some(row), _, WaitKind::Write) => Some((&row.path, &row.host, &row.waits.write)),
            (Some(row), _, WaitKind::Metadata) => Some((&row.path, &row.host, &row.waits.metadata)),
            (_, Some(row), WaitKind::Write) => Some((&row.address, &row.host, &row.write)),
            (_, Some(row), _) => Some((&row.address, &row.host, &row.read)),
            (None, None, _) => None,
        };
        match (waits, kind) {
            (Some((name, host, figures)), _) => {
                Some((LatencyOf::Waits { kind: *kind, name, host }, figures.latency_us?))
            }
            // A raw device has no row of waits.
            (None, WaitKind::Read) => {
                Some((LatencyOf::Block(Op::Read), self.total.read.latency_us?))
            }
            (None, WaitKind::Write) => {
                Some((LatencyOf::Block(Op::Write), self.total.write.latency_us?))
            }
            (None, WaitKind::Metadata) => None,
        }
    }
}

/// The verdict of the worst of `jobs`.
pub fn worst_verdict<'a>(jobs: impl IntoIterator<Item = &'a JobRow>) -> Option<Verdict> {
    Some(worst_first(jobs, |job| &job.verdict).first()?.verdict.clone())
}
