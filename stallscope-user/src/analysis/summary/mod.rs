//! The report, in the shape of its JSON. docs/json.md describes each field.

mod devices;
mod events;
mod gpus;
mod health;
mod jobs;
mod nvme;
mod owners;
mod quality;
mod sentence;
mod slowest;
mod time;
mod verdict;
mod waits;

pub use devices::DeviceRow;
pub use events::EventRow;
pub use gpus::GpuRow;
pub use health::Health;
pub use jobs::{EpisodeRow, JUDGED_NS, JobRow, PhaseRow, RankRow, worst};
pub use nvme::{FabricRow, QueueRow};
pub use owners::{KernelRow, OtherRow, ProcessRow};
pub use quality::{HungRow, Quality};
use serde::Serialize;
pub use slowest::SlowRow;
pub use time::{Breakdown, Caching};
pub use verdict::{Verdict, fills_world};
pub use waits::{BlockedRow, FILES_LISTED, FileRow, MountRow, PeerRow, WaitFigures, Waits, files};

use super::{
    Analysis, OTHER_NEIGHBOURS, OTHER_SELECTED, Operations, Subject, Totals, cluster::Cluster,
    cost::Cost, figures::rounded,
};
use crate::units::timestamp;

const SCHEMA: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Span {
    WholeTrace,
    /// Lists only what was active in it.
    Part,
    /// Lists no processes or files.
    Brief,
}

#[derive(Serialize)]
pub struct Summary {
    /// By `--device`.
    #[serde(skip)]
    pub is_narrowed: bool,
    /// A reader's selectors leave out processes that were traced.
    #[serde(skip)]
    pub omits_recorded: bool,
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
    pub fabric: Vec<nvme::FabricRow>,
    pub target: Vec<nvme::TargetRow>,
    pub events: Vec<EventRow>,
    pub health: health::Health,
    pub mounts: Vec<MountRow>,
    pub peers: Vec<PeerRow>,
    pub files: Vec<FileRow>,
    pub directories: Vec<FileRow>,
    pub gpus: Vec<GpuRow>,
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

#[derive(Serialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
}

impl Summary {
    pub(super) fn new(analysis: &Analysis, totals: &Totals, span: Span) -> Self {
        let header = &analysis.header;
        let (processes, neighbours) = owners::processes(analysis, totals, span);
        let (mounts, peers) = waits::places(analysis, totals);
        let [files, directories] = [false, true].map(|directories| {
            if span == Span::Brief {
                Vec::new()
            } else {
                files(analysis, totals, Subject::Selected, directories)
            }
        });
        let mut summary = Self {
            is_narrowed: analysis.scope.is_narrowed(),
            omits_recorded: !analysis.narrowing.takes_every_process(),
            cost: None,
            cluster: None,
            slowest: if span == Span::Brief { Vec::new() } else { slowest::rows(analysis, totals) },
            schema: SCHEMA,
            started_at: timestamp(header.started_unix_ns + totals.start_ns),
            duration_s: seconds(totals.duration_ns()),
            hosts: vec![Host { name: header.host.clone(), kernel: header.kernel.clone() }],
            total: Operations::new(analysis, totals, Subject::Selected),
            processes,
            other_processes: owners::others(
                analysis,
                totals,
                OTHER_SELECTED,
                Some(analysis.folded_processes),
            ),
            neighbours,
            other_neighbours: owners::others(analysis, totals, OTHER_NEIGHBOURS, None),
            kernel_io: owners::kernel_work(analysis, totals),
            devices: devices::rows(analysis, totals),
            fabric: nvme::fabric(analysis, totals),
            target: nvme::target(analysis, totals),
            events: events::rows(analysis, totals),
            health: health::Health::new(totals),
            mounts,
            peers,
            files,
            directories,
            gpus: gpus::rows(analysis, totals),
            verdict: Verdict::without_a_job(),
            jobs: Vec::new(),
            hung: quality::hung(analysis),
            blocked: waits::blocked(analysis),
            quality: Quality::new(analysis, totals),
        };
        summary.jobs = jobs::rows(analysis, totals, span, &summary);
        for gpu in &mut summary.gpus {
            gpu.verdict =
                jobs::worst(summary.jobs.iter().filter(|job| job.gpus.contains(&gpu.index)));
        }
        summary.verdict = jobs::worst(summary.jobs.iter()).unwrap_or(summary.verdict);
        summary
    }
}

fn seconds(ns: u64) -> f64 {
    rounded(ns as f64 / 1e9)
}
