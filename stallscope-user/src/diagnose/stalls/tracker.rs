//! Follows each job through the trace, in bounded memory.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use super::{
    judgement::Judgement,
    observe::observe,
    roles::Roles,
    slice::{RankTime, Slice},
    startups::Startups,
    threads::{self, ThreadHistories},
    timeline::{JobTimeline, Settled},
    turns::Turns,
    window::Window,
};
use crate::diagnose::{
    code::profiler::Profiler,
    lockstep::{history::RankHistory, nodes::NodeTimes, rounds::last_shares, waits::InputWait},
    replay::{credit::Credit, rhythm::Rhythm, steps::Steps, threads::Replay},
    sums::seconds,
};
use crate::model::{GpuSignal, Interval, OwnerId, SECOND_NS, Source, ThreadId};
use crate::store::{Catalog, Job, Scope, Store};

/// About one of the GPU's samples. Shorter intervals are joined.
const SHORTEST_WINDOW_NS: u64 = SECOND_NS / 5;
/// By then the GPU's samples for a window have come.
pub const SETTLED_AFTER_NS: u64 = 3 * SECOND_NS;
/// A window stays open for up to this long while a trainer's wait in it has not ended.
const LONGEST_WAIT_NS: u64 = 60 * SECOND_NS;
/// With more jobs than this, those that have ended keep only their phases and latest stalls.
const JOBS_KEPT_WHOLE: usize = 16;

#[derive(Default)]
pub struct Tracker {
    histories: ThreadHistories,
    replay: Replay,
    pub profiler: Profiler,
    /// By rank.
    trainers: BTreeMap<OwnerId, ThreadId>,
    rhythms: BTreeMap<OwnerId, Rhythm>,
    ranks: BTreeMap<OwnerId, RankHistory>,
    startups: Startups,
    recent: VecDeque<Window>,
    /// By one of the job's ranks, since a job's id can change as more ranks appear.
    settled_jobs: BTreeMap<OwnerId, Settled>,
}

impl Tracker {
    pub fn note_gpus(&mut self, interval: &Interval) {
        if !interval.gpus.is_empty() && self.startups.gpus_known_ns.is_none() {
            self.startups.gpus_known_ns = Some(interval.end_ns);
            // NVML was only slow to answer, so the jobs without a GPU were none.
            self.settled_jobs.clear();
            self.recent.iter_mut().for_each(|window| window.ranks.clear());
        }
    }

    pub fn forget_gone(&mut self, catalog: &Catalog) {
        self.settled_jobs.retain(|rank, _| catalog.holdings.contains_key(rank));
        self.ranks.retain(|rank, _| catalog.holdings.contains_key(rank));
        self.profiler.keep_only(|rank| catalog.holdings.contains_key(rank));
        self.rhythms.retain(|rank, _| catalog.holdings.contains_key(rank));
    }

    pub fn absorb(&mut self, interval: &Interval, store: &Store) {
        let (catalog, scope) = (store.catalog(), store.scope());
        self.note_gpus(interval);
        self.histories.absorb(interval, |id| scope.is_selected(id));
        let credits = self.replay(interval, store);
        self.profiler.absorb(interval, store, &self.trainers);
        self.startups.extend(&self.histories, interval, store);
        if self.recent.back().is_none_or(|last| last.end_ns - last.start_ns >= SHORTEST_WINDOW_NS) {
            self.recent.push_back(Window { start_ns: interval.start_ns, ..Window::default() });
        }
        self.recent.back_mut().expect("there is one now").end_ns = interval.end_ns;
        self.add_rank_times(interval, store);
        self.spread(credits, store);
        self.add_gpu_samples(interval, scope);
        for arrival in &interval.arrivals {
            let arrivals = &mut self.ranks.entry(arrival.owner).or_default().arrivals;
            arrivals.push(arrival.arrived_ns..arrival.released_ns);
        }
        let reached = self.trainers.values().filter_map(|trainer| self.replay.reached_ns(*trainer));
        let replayed_ns = reached.min().unwrap_or(u64::MAX);
        let is_settled = |window: &mut Window| {
            let delay_ns =
                if window.end_ns <= replayed_ns { SETTLED_AFTER_NS } else { LONGEST_WAIT_NS };
            window.end_ns + delay_ns < interval.end_ns
        };
        while let Some(window) = self.recent.pop_front_if(is_settled) {
            scope.judged().jobs.iter().for_each(|job| self.settle(job, &window, catalog, scope));
        }
    }

    /// Later intervals change no verdict on the time before this.
    pub fn settled_ns(&self) -> u64 {
        self.recent.front().map_or(0, |window| window.start_ns)
    }

    fn add_gpu_samples(&mut self, interval: &Interval, scope: &Scope) {
        for sample in &interval.gpu_samples {
            for window in &mut self.recent {
                let means = match sample.signal {
                    GpuSignal::Utilization => &mut window.utilization,
                    GpuSignal::SmActivity => &mut window.sm_activity,
                    _ => break,
                };
                means.entry(sample.gpu).or_default().add(sample, window.start_ns, window.end_ns);
                let ends_here = (window.start_ns + 1..=window.end_ns).contains(&sample.end_ns);
                if ends_here && sample.signal == GpuSignal::Utilization {
                    window.utilization_samples.push(*sample);
                }
            }
            let ranks = scope.attribution.ranks_on(sample.gpu);
            for rank in ranks.filter(|_| sample.signal == GpuSignal::SmActivity) {
                let peak = &mut self.ranks.entry(rank).or_default().peak_sm_activity;
                *peak = peak.max(sample.value as f64 / 1000.0);
            }
        }
        for (rank, own) in self.recent.iter_mut().flat_map(|window| &mut window.ranks) {
            own.peak_sm_activity = self.ranks.get(rank).map_or(0.0, |all| all.peak_sm_activity);
        }
    }

    fn replay(&mut self, interval: &Interval, store: &Store) -> Vec<Credit> {
        let ranks = store.scope().judged().ranks.keys();
        let trainer =
            |rank: &OwnerId| Some((*rank, self.histories.trainer(*rank, interval.end_ns)?.0));
        self.trainers = ranks.filter_map(trainer).collect();
        for stretch in &interval.stretches {
            for id in [Some(stretch.thread), stretch.waker].into_iter().flatten() {
                let Some(trainer) = self.trainers.get(&id.owner) else { continue };
                let rhythm = self.rhythms.entry(id.owner).or_default();
                rhythm.has_workers |=
                    stretch.waker.is_some_and(|waker| waker.owner != stretch.thread.owner);
                if *trainer == id {
                    rhythm.add(id, stretch, |other| self.histories.is_relay(other));
                }
            }
        }
        let credits = self.replay.absorb(interval, &Roles { store, trainers: &self.trainers });
        if store.header().has_stretches {
            self.histories.mark_bystanders(|id| self.replay.is_linked(id));
        }
        credits
    }

    /// Adds each to the windows that it spans.
    fn spread(&mut self, credits: Vec<Credit>, store: &Store) {
        for credit in credits {
            let job = store.scope().judged().job_of(credit.process);
            let has_others = job.is_some_and(|job| {
                job.ranks.len() > 1 || job.is_slurm || job.has_remote_ranks(store.catalog())
            });
            let wait = InputWait::of(&credit).filter(|_| has_others);
            let Credit { process, span, replayed, origins, is_collective, .. } = credit;
            if is_collective && has_others {
                self.ranks.entry(process).or_default().collective_sleeps.push(span.clone());
            }
            if wait.as_ref().is_some_and(InputWait::is_unbroken) {
                self.ranks.entry(process).or_default().waits.push(span.clone());
            }
            if let Some(startup) = self.startups.by_process.get_mut(&process)
                && !store.scope().attribution.ranks.contains_key(&process)
            {
                startup.time.replayed += replayed;
                startup.origins.merge(&origins, 1.0);
            }
            let (last_ns, length_ns) =
                (self.recent.back().map_or(0, |last| last.end_ns), span.end - span.start);
            for window in
                self.recent.iter_mut().rev().take_while(|window| window.end_ns > span.start)
            {
                // A stretch can end a moment after the interval that has it.
                let end_ns = if window.end_ns == last_ns { u64::MAX } else { window.end_ns };
                let within = span.start.max(window.start_ns)..span.end.min(end_ns);
                let within_ns = within.end.saturating_sub(within.start);
                if let Some(rank) = window.ranks.get_mut(&process).filter(|_| within_ns != 0) {
                    let share = within_ns as f64 / length_ns as f64;
                    rank.time.replayed += replayed * share;
                    rank.origins.merge(&origins, share);
                    rank.input_waits
                        .extend(wait.clone().map(|wait| InputWait { span: within, ..wait }));
                }
            }
        }
    }

    /// `found` is the job's judgement for `span`.
    pub fn steps(&self, job: &Job, span: Range<u64>, found: Option<Judgement>) -> Option<Steps> {
        let rhythms = job.ranks.iter().filter_map(|rank| self.rhythms.get(rank));
        Rhythm::steps(rhythms, &span, found.map_or(0.0, |found| 1.0 - found.idle))
    }

    /// For each of the job's ranks, the share of the collectives in `span` that it reached last.
    pub fn last_shares(&self, job: &Job, span: Range<u64>) -> Option<Vec<f64>> {
        let arrivals =
            job.ranks.iter().map(|rank| Some(self.ranks.get(rank)?.arrivals.within(&span)));
        last_shares(&arrivals.collect::<Option<Vec<_>>>()?)
    }

    pub fn node_times(&self, job: &Job, span: Range<u64>) -> NodeTimes {
        NodeTimes::new(&Vec::from_iter(job.ranks.iter().map(|rank| self.ranks.get(rank))), span)
    }

    fn add_rank_times(&mut self, interval: &Interval, store: &Store) {
        let (catalog, scope) = (store.catalog(), store.scope());
        let (attribution, length) =
            (scope.judged(), seconds(interval.end_ns - interval.start_ns).max(1e-9));
        let window = self.recent.back_mut().expect("a window is open");
        let members_of_jobs: Vec<_> = self
            .histories
            .all()
            .filter_map(|(id, history)| Some((id, history, attribution.of(id.owner)?)))
            .collect();
        for (index, job) in attribution.jobs.iter().enumerate() {
            let members =
                || members_of_jobs.iter().filter(|(.., attributed)| attributed.job == index);
            let cpu_floor = threads::cpu_floor(
                catalog,
                members().map(|(id, history, _)| (*id, *history)),
                length,
            );
            let is_alive = |rank: &&OwnerId| {
                catalog
                    .process(**rank)
                    .and_then(|facts| facts.exited_ns)
                    .is_none_or(|at_ns| at_ns > interval.end_ns)
            };
            for &rank in job.ranks.iter().filter(is_alive) {
                let own = window.ranks.entry(rank).or_default();
                own.has_remote_ranks = job.has_remote_ranks(catalog);
                if !scope.is_selected(rank) || store.header().is_off(Source::Sched) {
                    continue;
                }
                let feeds = |owner| {
                    attribution.of(owner).is_some_and(|attributed| {
                        attributed.job == index && attributed.rank.is_none_or(|own| own == rank)
                    })
                };
                let feeders = members()
                    .filter(|(.., attributed)| attributed.rank.is_none_or(|own| own == rank));
                let feeders = feeders
                    .map(|(id, history, attributed)| (*id, *history, attributed.rank.is_some()));
                let anyone = OwnerId(0)..=OwnerId(u64::MAX);
                let (time, waits) =
                    observe(store, &self.histories, rank, feeders, feeds, anyone, interval);
                own.time += RankTime { cpu_floor, ..time };
                own.waits.merge(&waits);
            }
        }
    }

    fn job_key(&self, job: &Job) -> Option<OwnerId> {
        job.ranks.iter().copied().find(|rank| self.settled_jobs.contains_key(rank))
    }

    fn settle(&mut self, job: &Job, window: &Window, catalog: &Catalog, scope: &Scope) {
        let Some(key) = self.job_key(job).or(job.ranks.first().copied()) else { return };
        let last = self.settled_jobs.get(&key).and_then(Settled::last);
        let windows = Vec::from_iter([window].into_iter().chain(&self.recent));
        let slice = self.turns(job, scope, &windows).slice(job, scope, window, &windows);
        let slices = self.startups.before(last, job, slice, catalog);
        if slices.is_empty() && self.settled_jobs.len() > JOBS_KEPT_WHOLE {
            self.settled_jobs.entry(key).and_modify(Settled::condense);
        }
        for slice in slices {
            self.settled_jobs.entry(key).or_default().add(slice);
        }
    }

    pub fn timeline(&self, job: &Job, catalog: &Catalog, scope: &Scope) -> JobTimeline<'_> {
        let settled = self.job_key(job).map(|key| &self.settled_jobs[&key]);
        let mut unsettled: Vec<Slice> = Vec::new();
        let windows = Vec::from_iter(&self.recent);
        let turns = self.turns(job, scope, &windows);
        for window in &windows {
            let last = unsettled.last().or(settled.and_then(Settled::last));
            let slice = turns.slice(job, scope, window, &windows);
            unsettled.extend(self.startups.before(last, job, slice, catalog));
        }
        let mut timeline = JobTimeline::new(settled, unsettled);
        let has_exited =
            |rank: &OwnerId| catalog.process(*rank).is_some_and(|facts| facts.exited_ns.is_some());
        if !job.gpus.is_empty() && job.ranks.iter().all(has_exited) {
            timeline.leave_out_shutdown();
        }
        timeline
    }

    fn turns(&self, job: &Job, scope: &Scope, windows: &[&Window]) -> Turns {
        Turns::new(job, scope, windows, &self.ranks).unwrap_or_default()
    }
}
