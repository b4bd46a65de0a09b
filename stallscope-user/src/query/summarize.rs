//! Builds the summary of one node.

use super::{
    bytes::{read_bytes_per_s, written_bytes_per_s},
    evidence::advice_for,
    figures::{Operations, rounded, seconds},
    rows::{
        code::StackRow,
        devices, events, gpus,
        health::Health,
        jobs::{self, JUDGED_NS},
        nvme, owners,
        quality::{self, Quality},
        slowest,
        steps::StepsRow,
        waits,
    },
    summary::{Host, SCHEMA, Summary, Traced, worst_verdict},
    trace::Trace,
    verdict::Verdict,
};
use crate::diagnose::{Judged, PhaseKind};
use crate::model::{OTHER_NEIGHBOURS, OTHER_SELECTED, timestamp};
use crate::store::{Reads, Subject, Totals};

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    WholeTrace,
    /// Lists only what was active, and has no phases and no advice.
    Recent,
    /// Lists no processes or files either.
    Overview,
}

/// For the line that is printed each second.
pub struct Progress {
    pub summary: Summary,
    pub end_ns: u64,
    pub read_bytes_per_s: Option<f64>,
    pub written_bytes_per_s: Option<f64>,
}

impl Trace {
    pub fn summary(&self) -> Summary {
        self.summarize(self.store.totals(), Detail::WholeTrace)
    }

    pub fn summary_of(&self, recent: &Totals) -> Summary {
        self.summarize(recent, Detail::Recent)
    }

    pub fn progress(&self, recent: &Totals) -> Progress {
        let scope = self.store.scope();
        Progress {
            summary: self.overview_of(recent),
            end_ns: recent.end_ns,
            read_bytes_per_s: read_bytes_per_s(scope, &Reads::in_totals(scope, recent)),
            written_bytes_per_s: written_bytes_per_s(scope, recent),
        }
    }

    pub(super) fn overview_of(&self, totals: &Totals) -> Summary {
        self.summarize(totals, Detail::Overview)
    }

    fn summarize(&self, totals: &Totals, detail: Detail) -> Summary {
        let (store, header, has_lists) = (&self.store, self.header(), detail != Detail::Overview);
        let is_whole = detail == Detail::WholeTrace;
        let (processes, neighbours) =
            if has_lists { owners::processes(store, totals, is_whole) } else { Default::default() };
        let (mounts, peers) = waits::targets(store, totals);
        let files = |directories| {
            has_lists.then(|| waits::files(store, totals, Subject::Selected, directories))
        };
        let merged = Some(store.merged_processes());
        let mut summary = Summary {
            traced: Traced {
                description: header.selection.description.clone(),
                is_narrowed: store.scope().is_narrowed(),
                omits_recorded: !store.narrowing().takes_every_process(),
            },
            schema: SCHEMA,
            started_at: timestamp(header.started_unix_ns + totals.start_ns),
            duration_s: seconds(totals.duration_ns()),
            hosts: vec![Host { name: header.host.clone(), kernel: header.kernel.clone() }],
            total: Operations::new(store, totals, Subject::Selected),
            processes,
            other_processes: owners::others(store, totals, OTHER_SELECTED, merged),
            neighbours,
            other_neighbours: owners::others(store, totals, OTHER_NEIGHBOURS, None),
            kernel_io: owners::kernel_work(store, totals),
            devices: devices::rows(store, totals),
            fabric: nvme::fabric(store, totals),
            target: nvme::target(store, totals),
            events: events::rows(store, totals),
            health: Health::new(totals),
            mounts,
            peers,
            files: files(false).unwrap_or_default(),
            directories: files(true).unwrap_or_default(),
            gpus: gpus::rows(store, totals),
            verdict: Verdict::default(),
            jobs: Vec::new(),
            slowest: if has_lists { slowest::rows(store, totals) } else { Vec::new() },
            hung: quality::hung(store),
            blocked: waits::blocked(store),
            quality: Quality::new(store, totals),
            cost: None,
            cluster: None,
        };
        for job in store.traced_jobs() {
            let (timeline, Totals { start_ns, end_ns, .. }) = (self.timeline(job), totals);
            let judged_from_ns = end_ns.saturating_sub(JUDGED_NS).min(*start_ns);
            let judged = Judged::new(&timeline.slices(judged_from_ns..*end_ns));
            let episodes = timeline.episodes(*start_ns..*end_ns);
            let mut row = jobs::row(store, totals, job, &judged, &episodes);
            let last = self.tracker.last_shares(job, judged_from_ns..*end_ns);
            for (rank, share) in row.ranks.iter_mut().zip(last.into_iter().flatten()) {
                rank.last = Some(rounded(share));
            }
            let steps =
                self.tracker.steps(job, judged.sum.start_ns..judged.sum.end_ns, judged.judgement);
            let known = judged.judgement.filter(|_| row.verdict.judged_stall().is_some());
            row.steps = steps.and_then(|steps| StepsRow::new(&steps, known, !job.gpus.is_empty()));
            if let Some(costs) = self.tracker.profiler.costs(job, &judged, store) {
                row.add_code(&costs, judged.sum.length, store);
                if is_whole {
                    row.stacks = StackRow::all(&costs, judged.sum.length, store.catalog());
                }
            }
            if is_whole {
                row.phases =
                    judged.phases.iter().map(|one| jobs::phase_row(store, job, one)).collect();
                let startup = row.phases.iter().find(|phase| phase.kind == PhaseKind::Startup);
                row.verdict.startup_lost_s = startup
                    .filter(|_| row.phases.len() > 1)
                    .map(|phase| rounded(phase.stalled_s()));
                row.advice = advice_for(store, &summary, job, &row, &judged);
            }
            summary.jobs.push(row);
        }
        for gpu in &mut summary.gpus {
            gpu.verdict =
                worst_verdict(summary.jobs.iter().filter(|job| job.gpus.contains(&gpu.index)));
        }
        Summary { verdict: worst_verdict(&summary.jobs).unwrap_or_default(), ..summary }
    }
}
