//! Conclusions from intervals. Nothing here needs root, or knows where the intervals come from.

mod advice;
mod catalog;
pub mod cluster;
pub mod codes;
pub mod comparison;
pub mod cost;
mod figures;
mod identity;
mod jobs;
pub mod lanes;
pub mod limits;
pub mod profile;
mod redact;
mod scope;
mod selectors;
mod stalls;
pub mod summary;
mod ties;
mod timeline;
mod totals;

use std::{collections::BTreeSet, ops::Range};

pub use advice::Advice;
pub use catalog::Catalog;
pub use figures::{OpFigures, Operations, Percentiles};
pub use identity::Identity;
pub use redact::Aliases;
pub use scope::{Scope, Subject};
pub use stalls::{Cause, Episode, Judgement, PhaseKind, SETTLED_AFTER_NS};
pub use summary::Summary;
pub use ties::TieKind;
pub use timeline::Timeline;
pub use totals::{Mean, Reading, Totals};

use crate::model::{
    Activity, DeviceId, Event, Header, Interval, IoStats, OTHER_NEIGHBOURS, OTHER_SELECTED, Op,
    OwnerId, Selection, Selectors, WaitStats, fold_owners, rekey,
};

/// Past this many exited processes, the oldest fold into one row.
pub const EXITED_PROCESSES_KEPT: usize = 4096;

/// Everything known about a trace so far.
pub struct Analysis {
    pub header: Header,
    pub catalog: Catalog,
    pub totals: Totals,
    pub scope: Scope,
    pub timeline: Timeline,
    narrowing: Selectors,
    /// Those of `narrowing` that have fitted a traced process, which may since have been folded.
    fitted: BTreeSet<String>,
    concurrency: profile::Concurrency,
    tracker: stalls::Tracker,
    folded_processes: u64,
}

impl Analysis {
    pub fn new(header: Header) -> Self {
        Self::narrowed(header, Selectors::default())
    }

    pub fn narrowed(mut header: Header, narrowing: Selectors) -> Self {
        let (catalog, totals) = (Catalog::default(), Totals::default());
        header.selection.description = narrowing.description(None, &header.selection.description);
        Self {
            scope: Scope::new(&header, &narrowing, &catalog, &totals.counts),
            narrowing,
            fitted: BTreeSet::new(),
            concurrency: profile::Concurrency::default(),
            timeline: Timeline::new(header.interval_ns),
            header,
            catalog,
            totals,
            tracker: stalls::Tracker::default(),
            folded_processes: 0,
        }
    }

    pub fn absorb(&mut self, interval: &Interval) {
        self.fold_exited();
        self.catalog.absorb(interval);
        self.totals.absorb(interval);
        self.scope = Scope::new(&self.header, &self.narrowing, &self.catalog, &self.totals.counts);
        self.note_fitted_selectors();
        let is_shown = |device| !self.scope.is_narrowed() || self.scope.devices.contains(device);
        self.folded_processes += interval
            .folded_processes
            .iter()
            .filter(|(device, _)| is_shown(*device))
            .map(|(_, count)| count)
            .sum::<u64>();
        self.timeline.absorb(interval, &self.scope);
        self.concurrency.absorb(interval, &self.scope);
        self.tracker.absorb(interval, &self.catalog, &self.scope);
    }

    /// For an interval from before the stretch that is asked about.
    pub fn learn_names(&mut self, interval: &Interval) {
        self.catalog.absorb(interval);
        self.catalog.forget_exited(interval.end_ns);
        self.tracker.note_gpus(interval);
    }

    /// For a trace without an end: drops the totals, and the processes that had exited by then.
    pub fn forget(&mut self, exited_by_ns: u64) {
        self.totals = Totals::default();
        self.catalog.forget_exited(exited_by_ns);
        self.tracker.forget_gone(&self.catalog);
    }

    fn note_fitted_selectors(&mut self) {
        let Self { catalog, scope, fitted, .. } = self;
        for selector in self.narrowing.of_processes() {
            let mut selected = catalog.owners.keys().filter(|id| scope.is_selected(**id));
            if !fitted.contains(&selector.to_string())
                && selected.any(|id| selector.takes(catalog, &scope.ties, *id))
            {
                fitted.insert(selector.to_string());
            }
        }
    }

    /// The first selector that fits nothing, and what there is instead.
    pub fn mismatch(&self) -> Option<String> {
        self.narrowing.mismatch(&self.catalog, &self.scope.ties, &self.fitted)
    }

    /// The live processes that only a conclusion selects: their tie to a `--gpu`, or the name of
    /// their pod or job.
    pub fn selected_by_inference(&self) -> impl Iterator<Item = OwnerId> {
        let Selection { gpus, pods, jobs, .. } = &self.header.selection;
        let candidates = self
            .catalog
            .processes()
            .take_while(|_| !(gpus.is_empty() && pods.is_empty() && jobs.is_empty()));
        candidates
            .filter(|(id, facts)| {
                !facts.selected && facts.exited_ns.is_none() && self.scope.is_selected(*id)
            })
            .map(|(id, _)| id)
    }

    /// The whole trace.
    pub fn summary(&self) -> Summary {
        Summary::new(self, &self.totals, summary::Span::WholeTrace)
    }

    /// A recent stretch of it.
    pub fn summary_of(&self, totals: &Totals) -> Summary {
        Summary::new(self, totals, summary::Span::Part)
    }

    /// A recent stretch of it, without the rows of processes.
    pub fn brief_of(&self, totals: &Totals) -> Summary {
        Summary::new(self, totals, summary::Span::Brief)
    }

    /// The share of `totals` in which a device had a request. None if it takes none itself, or if
    /// over a hundredth of them were folded.
    pub fn busy(&self, totals: &Totals, device: DeviceId) -> Option<f64> {
        self.totals.counts.busy_ns.get(&device)?;
        let cells = || {
            totals
                .counts
                .io
                .iter()
                .filter(|(cell, _)| cell.device.disk() == device)
                .map(|(_, stats)| stats)
        };
        let folded: u64 = cells().map(|stats| stats.folded_requests).sum();
        if folded != 0 && 100 * folded > cells().map(IoStats::requests).sum() {
            return None;
        }
        let busy_ns = totals.counts.busy_ns.get(&device).copied().unwrap_or(0);
        Some((busy_ns as f64 / totals.duration_ns().max(1) as f64).min(1.0))
    }

    /// Whether an event concerns a device that is shown, or the controller of one.
    pub fn shows_event(&self, event: &Event) -> bool {
        let concerns = |id: &DeviceId| {
            *id == event.device || self.catalog.controller_of(*id) == Some(event.device)
        };
        self.scope.has_every_process && !self.scope.is_narrowed()
            || self.scope.devices.iter().any(concerns)
    }

    pub fn stats(&self, subject: Subject, op: Op) -> IoStats {
        self.scope.stats_with_waits(&self.totals.counts, subject, op)
    }

    /// The bytes read and written in `totals`, on mounts and peers too. None where nothing tells.
    pub fn bytes_moved(&self, totals: &Totals) -> [Option<u64>; 2] {
        let (reads, _) = self.data_reads(totals);
        let writes = self.scope.stats_with_waits(&totals.counts, Subject::Selected, Op::Write);
        [reads, writes].map(|all| (all.bytes != 0 || all.ios() == 0).then_some(all.bytes))
    }

    /// See `Scope::data_reads`.
    fn data_reads(&self, totals: &Totals) -> (IoStats, WaitStats) {
        self.scope.data_reads(
            &totals.counts,
            totals.activities.iter().map(|(id, activity)| (*id, activity)),
        )
    }

    /// The stalls that touch `span`, of the traced jobs that work on any of `gpus`.
    pub fn episodes(&self, gpus: &BTreeSet<u32>, span: Range<u64>) -> Vec<Episode> {
        let jobs = self.traced_jobs().filter(|job| !job.gpus.is_disjoint(gpus));
        jobs.flat_map(|job| self.course(job).episodes(span.clone())).collect()
    }

    /// Each traced job's ranks, and its seconds in `span`: judged, and lost to each delay.
    pub fn stalled_time(&self, span: Range<u64>) -> Vec<(&BTreeSet<OwnerId>, f64, Judgement)> {
        let judge = |job: &jobs::Job| {
            let sum = stalls::Slice::sum(self.course(job).slices(span.clone()));
            Some((sum.covered, Judgement::of(&sum)? * sum.covered))
        };
        self.traced_jobs()
            .filter_map(|job| judge(job).map(|(judged_s, lost)| (&job.ranks, judged_s, lost)))
            .collect()
    }

    /// Those that a selected process belongs to.
    fn traced_jobs(&self) -> impl Iterator<Item = &jobs::Job> {
        let ties = &self.scope.ties;
        let selected = self.catalog.processes().filter(|(id, _)| self.scope.is_selected(*id));
        let traced: BTreeSet<usize> =
            selected.filter_map(|(id, _)| Some(ties.of(id)?.job)).collect();
        traced.into_iter().map(|index| &ties.jobs[index])
    }

    fn course(&self, job: &jobs::Job) -> stalls::Course<'_> {
        self.tracker.course(job, &self.catalog, &self.scope)
    }

    fn fold_exited(&mut self) {
        let folded = self.catalog.remove_oldest_exited(EXITED_PROCESSES_KEPT);
        if folded.is_empty() {
            return;
        }
        let Totals { counts, activities, files, .. } = &mut self.totals;
        let scope = &self.scope;
        let has_row = |id: &&OwnerId| {
            let subject = Subject::Owner(**id);
            scope.is_selected(**id)
                && (scope.keyed_cells(counts, subject).next().is_some()
                    || scope.keyed_waits(counts, subject).next().is_some())
        };
        self.folded_processes += folded.iter().filter(has_row).count() as u64;
        let heir = |owner| {
            let heir = if scope.is_selected(owner) { OTHER_SELECTED } else { OTHER_NEIGHBOURS };
            folded.contains(&owner).then_some(heir)
        };
        fold_owners(counts, files, heir);
        rekey(activities, |owner| heir(*owner), Activity::merge);
    }
}

#[cfg(test)]
mod tests;
