//! What has been seen so far, in bounded memory. It changes only by taking in intervals.

mod attribution;
mod catalog;
mod columns;
mod concurrency;
mod heatmaps;
mod history;
mod identity;
mod jobs;
mod mean;
mod ranks;
mod reads;
mod redact;
mod scope;
mod selectors;
mod timeline;
mod totals;
mod trainers;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    attribution::GpuAttribution, concurrency::Concurrency, heatmaps::Heatmaps, timeline::Timeline,
    trainers::TrainerSearch,
};
pub use self::{
    attribution::{Attribution, AttributionKind},
    catalog::{Catalog, Holding},
    columns::Columns,
    heatmaps::{BANDS_AN_OCTAVE, Bands, LOWEST_NS, Track},
    history::History,
    identity::Identity,
    jobs::Job,
    mean::{Mean, utilization_samples},
    reads::Reads,
    redact::Aliases,
    scope::{Scope, Subject},
    totals::{SLOWEST_KEPT, Totals},
};
use crate::model::{
    Activity, DeviceId, Event, Header, Interval, IoStats, OTHER_NEIGHBOURS, OTHER_SELECTED, Op,
    OwnerId, Selection, Selectors, merge_owners, rekey,
};

/// Past this many exited processes, the oldest are merged into one row.
const EXITED_PROCESSES_KEPT: usize = 4096;

pub struct Store {
    header: Header,
    catalog: Catalog,
    totals: Totals,
    scope: Scope,
    timeline: Timeline,
    heatmaps: Option<Heatmaps>,
    concurrency: Concurrency,
    trainer_search: TrainerSearch,
    narrowing: Selectors,
    /// Those of `narrowing` that have matched a traced process, which may since have been merged.
    matched: BTreeSet<String>,
    merged_processes: u64,
    /// In a redacted store: the same recording with its real names, for the selectors to match.
    original: Option<Box<Store>>,
}

macro_rules! getters {
    ($($field:ident: $kind:ty),*) => {
        $(pub fn $field(&self) -> &$kind { &self.$field })*
    };
}

impl Store {
    getters!(header: Header, catalog: Catalog, totals: Totals, scope: Scope, timeline: Timeline);
    getters!(heatmaps: Option<Heatmaps>, concurrency: Concurrency, narrowing: Selectors);

    /// `narrowing` chooses among what was traced.
    pub fn new(mut header: Header, narrowing: Selectors) -> Self {
        let (catalog, totals) = (Catalog::default(), Totals::default());
        header.selection.description = narrowing.description(None, &header.selection.description);
        Self {
            scope: Scope::new(&header, &narrowing, &catalog, &totals.counts, None),
            timeline: Timeline::new(header.interval_ns),
            heatmaps: None,
            concurrency: Concurrency::default(),
            trainer_search: TrainerSearch::default(),
            matched: BTreeSet::new(),
            merged_processes: 0,
            original: None,
            header,
            catalog,
            totals,
            narrowing,
        }
    }

    /// A store for the redacted intervals of this one, which has absorbed nothing yet.
    pub fn redacted(self, header: Header) -> Self {
        let mut store = Self::new(header, self.narrowing.clone());
        store.header.selection.description = "the selected processes".into();
        Self { original: Some(Box::new(self)), ..store }
    }

    /// It must get each real interval before this store gets the redacted one.
    pub fn original_mut(&mut self) -> Option<&mut Self> {
        self.original.as_deref_mut()
    }

    pub fn absorb(&mut self, interval: &Interval) {
        self.merge_oldest_exited();
        self.header.sources_off.extend(interval.sources_off.iter().cloned());
        self.catalog.absorb(interval);
        self.totals.absorb(interval);
        let (counts, original) = (&self.totals.counts, self.original.as_deref().map(Self::scope));
        self.scope = Scope::new(&self.header, &self.narrowing, &self.catalog, counts, original);
        if self.header.has_stretches
            && self.header.selection.has_trees
            && self.catalog.gpus.is_empty()
        {
            self.trainer_search.absorb(interval, &self.catalog);
            let trainers = self.trainer_search.trainers(&self.catalog);
            self.scope.without_gpus = Some(GpuAttribution::without_gpus(&self.catalog, trainers));
        }
        self.note_matched_selectors();
        let scope = &self.scope;
        let is_shown = |device| !scope.is_narrowed() || scope.devices.contains(device);
        let merged = interval.merged_processes.iter().filter(|(device, _)| is_shown(*device));
        self.merged_processes += merged.map(|(_, count)| count).sum::<u64>();
        self.timeline.absorb(interval, Reads::in_interval(scope, interval));
        self.heatmaps.iter_mut().for_each(|heatmaps| heatmaps.absorb(interval, scope));
        self.concurrency.absorb(interval, scope);
    }

    /// For an interval from before the time range that is asked about.
    pub fn learn_names(&mut self, interval: &Interval) {
        self.header.sources_off.extend(interval.sources_off.iter().cloned());
        self.catalog.absorb(interval);
        self.catalog.forget_exited(interval.end_ns);
    }

    /// For a trace without an end: drops the totals, and the processes that had exited by then.
    pub fn forget(&mut self, exited_by_ns: u64) {
        self.totals = Totals::default();
        self.catalog.forget_exited(exited_by_ns);
    }

    /// See `Catalog::forget_unused`.
    pub fn forget_unused(&mut self, by_ns: u64, removed_by_ns: u64) {
        self.catalog.forget_unused(by_ns, removed_by_ns);
    }

    /// Moves the origin of the time axis. Call it before the first interval.
    pub fn start_at(&mut self, unix_ns: u64) {
        self.header.started_unix_ns = unix_ns;
    }

    /// Only the HTML report needs them. Call it before the first interval.
    pub fn keep_heatmaps(&mut self, most_columns: usize, most_tracks: usize) {
        self.heatmaps = Some(Heatmaps::new(self.header.interval_ns, most_columns, most_tracks));
    }

    pub fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        self.catalog.notes.extend(notes);
    }

    /// The selected processes' reads in the whole trace.
    pub fn reads(&self) -> Reads {
        Reads::in_totals(&self.scope, &self.totals)
    }

    /// In the whole trace, with each wait that no block I/O shows as an I/O.
    pub fn stats_with_waits(&self, subject: Subject, op: Op) -> IoStats {
        self.scope.stats_with_waits(&self.totals.counts, subject, op)
    }

    /// The number of selected processes that are counted under `OTHER_SELECTED`.
    pub fn merged_processes(&self) -> u64 {
        self.merged_processes
    }

    /// The first selector that matches nothing, and what there is instead.
    pub fn mismatch(&self) -> Option<String> {
        let real = self.original.as_deref().unwrap_or(self);
        real.narrowing.mismatch(&real.catalog, &real.scope.attribution, &real.matched)
    }

    /// The live processes that are selected only by their GPU, or by the name of their pod or job.
    /// Where every process is selected, those that feed a GPU.
    pub fn selected_by_inference(&self) -> impl Iterator<Item = OwnerId> {
        let Selection { gpus, pods, jobs, every_process, .. } = &self.header.selection;
        let infers = *every_process || !(gpus.is_empty() && pods.is_empty() && jobs.is_empty());
        let candidates = self.catalog.processes().take_while(move |_| infers);
        let live = candidates.filter(|(_, facts)| !facts.selected && facts.exited_ns.is_none());
        let matters = |id: &OwnerId| !*every_process || self.scope.attribution.of(*id).is_some();
        live.map(|(id, _)| id).filter(|id| self.scope.is_selected(*id)).filter(matters)
    }

    /// The selected ranks that have not exited, and whether each holds a GPU.
    pub fn live_ranks(&self) -> BTreeMap<OwnerId, bool> {
        let is_alive = |id| self.catalog.process(id).is_some_and(|facts| facts.exited_ns.is_none());
        let ranks = self.scope.judged().ranks.iter().map(|(id, gpus)| (*id, !gpus.is_empty()));
        ranks.filter(|(id, _)| self.scope.is_selected(*id) && is_alive(*id)).collect()
    }

    /// Those that a selected process belongs to.
    pub fn traced_jobs(&self) -> impl Iterator<Item = &Job> {
        let attribution = self.scope.judged();
        let selected = self.catalog.processes().filter(|(id, _)| self.scope.is_selected(*id));
        let traced =
            BTreeSet::from_iter(selected.filter_map(|(id, _)| Some(attribution.of(id)?.job)));
        traced.into_iter().map(|index| &attribution.jobs[index])
    }

    /// Whether an event concerns a device that is shown, or the controller of one.
    pub fn shows_event(&self, event: &Event) -> bool {
        let concerns = |id: &DeviceId| {
            *id == event.device || self.catalog.controller_of(*id) == Some(event.device)
        };
        self.scope.has_every_process && !self.scope.is_narrowed()
            || self.scope.devices.iter().any(concerns)
    }

    fn note_matched_selectors(&mut self) {
        let Self { catalog, scope, matched, .. } = self;
        for selector in self.narrowing.of_processes() {
            let mut selected = catalog.owners.keys().filter(|id| scope.is_selected(**id));
            if !matched.contains(&selector.to_string())
                && selected.any(|id| selector.takes(catalog, &scope.attribution, *id))
            {
                matched.insert(selector.to_string());
            }
        }
    }

    fn merge_oldest_exited(&mut self) {
        let removed = self.catalog.remove_oldest_exited(EXITED_PROCESSES_KEPT);
        if removed.is_empty() {
            return;
        }
        let (Totals { counts, activities, files, .. }, scope) = (&mut self.totals, &self.scope);
        let has_row = |id: &&OwnerId| scope.is_selected(**id) && scope.has_io(counts, **id);
        self.merged_processes += removed.iter().filter(has_row).count() as u64;
        let merged_into = |owner| {
            let other = if scope.is_selected(owner) { OTHER_SELECTED } else { OTHER_NEIGHBOURS };
            removed.contains(&owner).then_some(other)
        };
        merge_owners(counts, files, merged_into);
        rekey(activities, |owner| merged_into(*owner), Activity::merge);
    }
}
