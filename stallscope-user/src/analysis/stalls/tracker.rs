//! Follows each job through the trace, in bounded memory.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
};

use super::{
    episodes::{Episode, Episodes},
    moment::Moment,
    phases,
    slice::{Delays, Leaders, Load, Slice, seconds},
    threads::{self, Habits},
};
use crate::{
    analysis::{Catalog, Scope, jobs::Job},
    model::{Access, GpuSignal, Interval, OwnerId, Place, SECOND_NS, WaitCell},
};

/// About one of the GPU's samples. Shorter intervals are joined.
const SHORTEST_MOMENT_NS: u64 = SECOND_NS / 5;
/// By then the GPU's samples for a moment have come.
pub const SETTLED_AFTER_NS: u64 = 3 * SECOND_NS;
/// Past this many, the older half are joined in pairs.
const SLICES_KEPT: usize = 2048;
/// About what a loader's queue of batches lasts.
const LONG_WAIT_NS: u64 = SECOND_NS / 10;
/// With more jobs than this, those that have ended keep only their phases and latest stalls.
const JOBS_KEPT_WHOLE: usize = 16;
/// A GPU that is this busy has begun its work.
const WORKING: f64 = 0.1;

#[derive(Default)]
pub struct Tracker {
    habits: Habits,
    /// What processes did before they held a GPU, from their first wait on.
    preludes: BTreeMap<OwnerId, Slice>,
    recent: VecDeque<Moment>,
    /// By one of the job's ranks, since a job's id can change as more ranks appear.
    tracks: BTreeMap<OwnerId, Track>,
    gpus_known_ns: Option<u64>,
}

#[derive(Default)]
struct Track {
    slices: Vec<Slice>,
    episodes: Episodes,
}

impl Track {
    fn condense(&mut self) {
        const KEPT: usize = 32;
        if self.slices.len() > KEPT {
            let phases: Vec<Slice> = phases(&Vec::from_iter(&self.slices))
                .into_iter()
                .map(|phase| phase.slice)
                .collect();
            self.slices = phases.chunks(phases.len().div_ceil(KEPT)).map(Slice::sum).collect();
            self.episodes.ended =
                self.episodes.ended.split_off(self.episodes.ended.len().saturating_sub(KEPT));
        }
    }
}

/// A job's whole course so far.
pub struct Course<'a> {
    track: Option<&'a Track>,
    unsettled: Vec<Slice>,
}

impl Course<'_> {
    /// Those whose middle lies in `span`.
    pub fn slices(&self, span: Range<u64>) -> Vec<&Slice> {
        let all = self.track.iter().flat_map(|track| &track.slices).chain(&self.unsettled);
        all.filter(|slice| span.contains(&slice.start_ns.midpoint(slice.end_ns))).collect()
    }

    /// Those that touch `span`, and one that is still going on.
    pub fn episodes(&self, span: Range<u64>) -> Vec<Episode> {
        let open = self.track.and_then(|track| track.episodes.open.clone());
        let mut latest = Episodes { open, ..Episodes::default() };
        self.unsettled.iter().for_each(|slice| latest.add(slice));
        latest.end();
        let all = self.track.iter().flat_map(|track| &track.episodes.ended).chain(&latest.ended);
        all.filter(|episode| episode.start_ns < span.end && span.start < episode.end_ns)
            .copied()
            .collect()
    }
}

impl Tracker {
    pub fn note_gpus(&mut self, interval: &Interval) {
        if !interval.gpus.is_empty() {
            self.gpus_known_ns.get_or_insert(interval.end_ns);
        }
    }

    pub fn forget_gone(&mut self, catalog: &Catalog) {
        self.tracks.retain(|rank, _| catalog.holdings.contains_key(rank));
    }

    pub fn absorb(&mut self, interval: &Interval, catalog: &Catalog, scope: &Scope) {
        self.note_gpus(interval);
        self.habits.absorb(interval, |id| scope.is_selected(id));
        self.extend_preludes(interval, catalog, scope);
        if self.recent.back().is_none_or(|last| last.end_ns - last.start_ns >= SHORTEST_MOMENT_NS) {
            self.recent.push_back(Moment { start_ns: interval.start_ns, ..Moment::default() });
        }
        self.recent.back_mut().expect("there is one now").end_ns = interval.end_ns;
        self.add_loads(interval, catalog, scope);
        for sample in
            interval.gpu_samples.iter().filter(|sample| sample.signal == GpuSignal::Utilization)
        {
            for moment in &mut self.recent {
                moment.utilization.entry(sample.gpu).or_default().add(
                    sample,
                    moment.start_ns,
                    moment.end_ns,
                );
            }
        }
        while let Some(moment) =
            self.recent.pop_front_if(|moment| moment.end_ns + SETTLED_AFTER_NS < interval.end_ns)
        {
            scope.ties.jobs.iter().for_each(|job| self.settle(job, &moment, catalog, scope));
        }
    }

    fn extend_preludes(&mut self, interval: &Interval, catalog: &Catalog, scope: &Scope) {
        let is_untied = |id: &OwnerId| {
            scope.is_selected(*id) && scope.ties.of(*id).is_none_or(|tie| tie.rank.is_none())
        };
        let waiters: BTreeSet<OwnerId> =
            interval.counts.waits.keys().map(|cell| cell.owner).filter(is_untied).collect();
        // One that has exited, or become a rank's worker, will not turn into a rank.
        self.preludes.retain(|id, _| {
            scope.ties.ranks.contains_key(id)
                || is_untied(id)
                    && catalog.process(*id).is_some_and(|facts| facts.exited_ns.is_none())
        });
        for id in waiters {
            let (waits, long_waits) = waits_of(interval, |owner| owner == id, id..=id);
            let length = seconds(interval.end_ns - interval.start_ns);
            self.preludes.entry(id).or_default().merge(&Slice {
                start_ns: interval.start_ns,
                end_ns: interval.end_ns,
                length,
                covered: length,
                loading: length,
                load: threads::load(
                    &self.habits,
                    id,
                    self.habits.of(id).map(|(id, habit)| (id, habit, true)),
                    long_waits,
                    interval,
                ),
                waits,
                is_startup: true,
                ..Slice::default()
            });
        }
    }

    fn add_loads(&mut self, interval: &Interval, catalog: &Catalog, scope: &Scope) {
        let (ties, length) = (&scope.ties, seconds(interval.end_ns - interval.start_ns).max(1e-9));
        let moment = self.recent.back_mut().expect("a moment is open");
        let tied: Vec<_> = self
            .habits
            .all()
            .filter_map(|(id, habit)| Some((id, habit, ties.of(id.owner)?)))
            .collect();
        for (index, job) in ties.jobs.iter().enumerate() {
            let members = || tied.iter().filter(|(.., tie)| tie.job == index);
            let cpu_floor =
                threads::cpu_floor(catalog, members().map(|(id, habit, _)| (*id, *habit)), length);
            let is_alive = |rank: &&OwnerId| {
                catalog
                    .process(**rank)
                    .and_then(|facts| facts.exited_ns)
                    .is_none_or(|at_ns| at_ns > interval.end_ns)
            };
            for &rank in job.ranks.iter().filter(is_alive) {
                let (load, waits) = moment.ranks.entry(rank).or_default();
                if !scope.is_selected(rank) {
                    continue;
                }
                let feeds = |owner| {
                    ties.of(owner).is_some_and(|tie| {
                        tie.job == index && tie.rank.is_none_or(|own| own == rank)
                    })
                };
                let feeders = members().filter(|(.., tie)| tie.rank.is_none_or(|own| own == rank));
                let (new_waits, long_waits) =
                    waits_of(interval, feeds, OwnerId(0)..=OwnerId(u64::MAX));
                let feeders = feeders.map(|(id, habit, tie)| (*id, *habit, tie.rank.is_some()));
                *load += Load {
                    cpu_floor,
                    ..threads::load(&self.habits, rank, feeders, long_waits, interval)
                };
                waits.merge(&new_waits);
            }
        }
    }

    fn track_key(&self, job: &Job) -> Option<OwnerId> {
        job.ranks.iter().copied().find(|rank| self.tracks.contains_key(rank))
    }

    fn settle(&mut self, job: &Job, moment: &Moment, catalog: &Catalog, scope: &Scope) {
        let Some(key) = self.track_key(job).or(job.ranks.first().copied()) else { return };
        let last = self.tracks.get(&key).and_then(|track| track.slices.last());
        let slices = self.following(last, job, moment, catalog, scope);
        if slices.is_empty() && self.tracks.len() > JOBS_KEPT_WHOLE {
            self.tracks.entry(key).and_modify(Track::condense);
        }
        for slice in slices {
            let track = self.tracks.entry(key).or_default();
            track.episodes.add(&slice);
            track.slices.push(slice);
            if track.slices.len() > SLICES_KEPT {
                coarsen(&mut track.slices);
            }
        }
    }

    pub fn course(&self, job: &Job, catalog: &Catalog, scope: &Scope) -> Course<'_> {
        let track = self.track_key(job).map(|key| &self.tracks[&key]);
        let mut unsettled: Vec<Slice> = Vec::new();
        for moment in &self.recent {
            let last = unsettled.last().or(track.and_then(|track| track.slices.last()));
            unsettled.extend(self.following(last, job, moment, catalog, scope));
        }
        Course { track, unsettled }
    }

    /// What a process did before it held a GPU.
    pub fn prelude(&self, rank: OwnerId) -> Option<&Slice> {
        self.preludes.get(&rank)
    }

    /// The job's slice of `moment`. If that is its first, and it was seen to start, its prelude
    /// comes before.
    fn following(
        &self,
        last: Option<&Slice>,
        job: &Job,
        moment: &Moment,
        catalog: &Catalog,
        scope: &Scope,
    ) -> Vec<Slice> {
        let Some(mut slice) = moment.slice(job, scope, &self.recent) else { return Vec::new() };
        let came_late = |rank: &OwnerId| {
            let first_seen_ns =
                catalog.holdings[rank].values().map(|held| held.first_seen_ns).min();
            // NVML's first look at the contexts follows its list of GPUs at once.
            first_seen_ns > self.gpus_known_ns.map(|known_ns| known_ns + SECOND_NS / 5)
        };
        let was_starting =
            last.map_or_else(|| job.ranks.iter().all(came_late), |last| last.is_startup);
        slice.is_startup =
            was_starting && slice.idle_share().is_none_or(|idle| idle > 1.0 - WORKING);
        let preludes = job
            .ranks
            .iter()
            .filter(|_| last.is_none() && was_starting)
            .filter_map(|rank| self.prelude(*rank));
        let prelude =
            preludes.max_by(|one, other| one.length.total_cmp(&other.length)).map(|prelude| {
                // Between its waits it was watched too, but only the waits are kept.
                let length =
                    seconds(moment.start_ns.saturating_sub(prelude.start_ns)).max(prelude.length);
                let load = Load { watched: length, ..prelude.load };
                Slice {
                    end_ns: moment.start_ns.max(prelude.end_ns),
                    length,
                    covered: length,
                    load,
                    ..prelude.clone()
                }
            });
        prelude.into_iter().chain([slice]).collect()
    }
}

/// The waits of some processes by place, and their time in long ones.
fn waits_of(
    interval: &Interval,
    is_wanted: impl Fn(OwnerId) -> bool,
    owners: std::ops::RangeInclusive<OwnerId>,
) -> (Leaders<(Place, Access)>, Delays) {
    let (mut waits, mut long) = (Leaders::default(), Delays::default());
    let cells = interval.counts.waits.range(WaitCell::first_of(*owners.start())..);
    for (cell, stats) in cells
        .take_while(|(cell, _)| owners.contains(&cell.owner))
        .filter(|(cell, _)| is_wanted(cell.owner))
    {
        waits.add((cell.place, cell.access), seconds(stats.wait_ns.sum));
        let values = stats.wait_ns.values().filter(|(ns, _)| *ns >= LONG_WAIT_NS);
        let sum = if matches!(cell.place, Place::Peer(_)) {
            &mut long.network
        } else {
            &mut long.storage
        };
        *sum += values.map(|(ns, count)| seconds(ns) * count as f64).sum::<f64>();
    }
    for blocked in interval.blocked.iter().flatten().filter(|blocked| is_wanted(blocked.cell.owner))
    {
        waits.add(
            (blocked.cell.place, blocked.cell.access),
            seconds(interval.end_ns - interval.start_ns),
        );
    }
    (waits, long)
}

/// Joins the shortest neighbours in the older half, so that the past fades evenly.
fn coarsen(slices: &mut Vec<Slice>) {
    let newer = slices.split_off(slices.len() / 2);
    let longest = 3.0 * slices.iter().map(|slice| slice.length).sum::<f64>() / slices.len() as f64;
    slices.dedup_by(|next, kept| {
        let joins = kept.is_startup == next.is_startup && kept.length + next.length <= longest;
        if joins {
            kept.merge(next);
        }
        joins
    });
    slices.extend(newer);
}
