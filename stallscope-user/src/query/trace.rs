//! One node's trace so far: what was seen, and what follows from it. Every query starts here.

use std::{collections::BTreeSet, ops::Range};

use crate::diagnose::{Cause, JobTimeline, Tracker};
use crate::model::{
    Device, DeviceId, Gpu, Header, Interval, Mount, OwnerId, ProcessFacts, Selectors, WaitTarget,
};
use crate::store::{Attribution, Identity, Job, Store, Subject};

pub struct Trace {
    pub(super) store: Store,
    pub(super) tracker: Tracker,
}

impl Trace {
    pub fn new(header: Header) -> Self {
        Self::of(Store::new(header, Selectors::default()))
    }

    /// `store` has absorbed nothing yet.
    pub fn of(store: Store) -> Self {
        Self { store, tracker: Tracker::default() }
    }

    /// For the commands. `render` asks the queries instead.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    pub fn absorb(&mut self, interval: &Interval) {
        self.store.absorb(interval);
        self.tracker.absorb(interval, &self.store);
    }

    /// See `Store::learn_names`.
    pub fn learn_names(&mut self, interval: &Interval) {
        self.store.learn_names(interval);
        self.tracker.note_gpus(interval);
    }

    /// For `learn_names`: the Python frames that are known, and nothing else.
    pub fn frames(&self) -> Interval {
        Interval { frames: self.store.catalog().frames.clone(), ..Interval::default() }
    }

    /// See `Store::forget`.
    pub fn forget(&mut self, exited_by_ns: u64) {
        self.store.forget(exited_by_ns);
        self.tracker.forget_gone(self.store.catalog());
    }

    pub(super) fn timeline(&self, job: &Job) -> JobTimeline<'_> {
        self.tracker.timeline(job, self.store.catalog(), self.store.scope())
    }

    /// The time and the cause of each stall that touches `span`, of the jobs on any of `gpus`.
    pub fn stalls(&self, gpus: &BTreeSet<u32>, span: Range<u64>) -> Vec<(Range<u64>, Cause)> {
        let jobs = self.store.traced_jobs().filter(|job| !job.gpus.is_disjoint(gpus));
        let episodes = jobs.flat_map(|job| self.timeline(job).episodes(span.clone()));
        episodes.map(|one| (one.start_ns..one.end_ns, one.judgement.cause())).collect()
    }

    pub fn header(&self) -> &Header {
        self.store.header()
    }

    pub fn end_ns(&self) -> u64 {
        self.store.totals().end_ns
    }

    pub fn is_selected(&self, id: OwnerId) -> bool {
        self.store.scope().is_selected(id)
    }

    /// The selected processes that belong to a job, and have not exited.
    pub fn live_job_processes(&self) -> impl Iterator<Item = OwnerId> {
        let live = self.store.catalog().processes().filter(|(_, facts)| facts.exited_ns.is_none());
        let is_in_job = |id: &OwnerId| self.store.scope().judged().of(*id).is_some();
        live.map(|(id, _)| id).filter(|id| self.is_selected(*id)).filter(is_in_job)
    }

    pub fn attribution(&self, id: OwnerId) -> Option<&Attribution> {
        self.store.scope().attribution.of(id)
    }

    pub fn shown_gpus(&self) -> &BTreeSet<u32> {
        &self.store.scope().gpus
    }

    pub fn shown_devices(&self) -> &BTreeSet<DeviceId> {
        &self.store.scope().devices
    }

    /// The GPUs that go with a subject.
    pub fn gpus_of(&self, subject: Subject) -> BTreeSet<u32> {
        match subject {
            Subject::Owner(id) => self.store.scope().attribution.gpus_of(id).collect(),
            _ => self.store.scope().gpus_in_use(),
        }
    }

    /// Its latest selected rank, and whether unrelated ranks share it.
    pub fn gpu_user(&self, gpu: u32) -> (Option<OwnerId>, bool) {
        let attribution = &self.store.scope().attribution;
        let rank = attribution.ranks_on(gpu).rfind(|rank| self.is_selected(*rank));
        (rank, attribution.shared_gpus.contains(&gpu))
    }
}

/// Passes lookups of names and descriptions on to the catalog.
macro_rules! lookups {
    ($($name:ident($key:ty) -> $found:ty;)*) => {
        impl Trace {$(
            pub fn $name(&self, key: $key) -> $found {
                self.store.catalog().$name(key)
            }
        )*}
    };
}

lookups! {
    name(OwnerId) -> &str;
    process(OwnerId) -> Option<&ProcessFacts>;
    cgroup(OwnerId) -> Option<&str>;
    identity(OwnerId) -> Identity;
    device(DeviceId) -> Option<&Device>;
    device_name(DeviceId) -> &str;
    gpu(u32) -> Option<&Gpu>;
    mount(WaitTarget) -> Option<&Mount>;
    target_name(WaitTarget) -> String;
}
