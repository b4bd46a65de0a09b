//! Keeps the samples of the code that a trainer waits for, or runs itself.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{
    paths::{Length, Moment, Sleep, Sleeps},
    tally::{Class, Doing, Site, Tally, Weight},
};
use crate::diagnose::sums::seconds;
use crate::model::{FrameId, FrameKind, RunState, StackSample, ThreadId};
use crate::store::Catalog;

/// The paths are looked at once in so long, which times a second's waits to about 2%.
const PROBE_EVERY_NS: u64 = 10_000_000;
/// A long span is looked at more sparsely.
const MOST_PROBES: u64 = 1000;

type Path = [(ThreadId, Moment)];

pub struct Join<'a> {
    pub sleeps: &'a Sleeps,
    /// Each thread that has samples, with the time of its latest.
    pub sampled: &'a FxHashMap<ThreadId, u64>,
    /// Of one job.
    pub trainers: Vec<ThreadId>,
    pub catalog: &'a Catalog,
}

/// From 0 to 1. It stands in for a random number, so that every report on a recording is the same.
fn draw(seed: u64) -> f64 {
    fastrand::Rng::with_seed(seed).f64()
}

/// What the last thread of a path does. `state` is from its sample, if it has one.
fn doing(path: &Path, state: Option<RunState>, at_ns: u64) -> Doing {
    match (path[path.len() - 1].1, state) {
        (Moment::Asleep(Sleep::Network, _), _) => Doing::Network,
        (Moment::Asleep(..), _) | (Moment::Open, None | Some(RunState::Asleep)) => Doing::Sleeping,
        (_, Some(RunState::Running)) => Doing::Running,
        (Moment::Open, _) => Doing::Storage,
        (Moment::Awake(storage), Some(_)) if storage > 0.0 => Doing::Storage,
        (Moment::Awake(storage), None) if draw(at_ns) < storage => Doing::Storage,
        (Moment::Awake(_), _) => Doing::Running,
    }
}

impl Join<'_> {
    /// `samples` are those of the job in `span`, in order of time.
    pub fn tally(&self, span: Range<u64>, samples: &[StackSample]) -> Tally {
        let (input, covered) = (self.input_seconds(&span), seconds(span.end - span.start));
        let mut tally = Tally { span, covered, input, ..Tally::default() };
        let are_together = |one: &StackSample, other: &StackSample| {
            (one.at_ns, one.thread.owner) == (other.at_ns, other.thread.owner)
        };
        for process in samples.chunk_by(are_together) {
            let weight = Weight { seconds: seconds(process[0].weight_ns), samples: 1.0 };
            for path in self.paths(process[0].at_ns) {
                let Some(site) = self.site(&path, process) else { continue };
                tally.sites.entry(site).or_default().add(weight, 1.0);
                *tally.classes.entry((site.class, path[0].0.owner)).or_default() += weight.seconds;
            }
        }
        tally
    }

    /// A path into another rank's trainer is left out, since that one has its own.
    fn paths(&self, at_ns: u64) -> impl Iterator<Item = Vec<(ThreadId, Moment)>> {
        let paths = self.trainers.iter().map(move |trainer| self.sleeps.path(*trainer, at_ns));
        paths.filter(|path| path[1..].iter().all(|(thread, _)| !self.trainers.contains(thread)))
    }

    /// A helper thread that runs no Python, such as that of a backward pass, does the trainer's work.
    fn is_for_input(&self, path: &Path, doing: Doing) -> bool {
        let is_loader =
            |id: &ThreadId| id.owner != path[0].0.owner || self.sampled.contains_key(id);
        path[1..].iter().any(|(thread, _)| is_loader(thread))
            || matches!(doing, Doing::Storage | Doing::Network)
            || matches!(path[0].1, Moment::Asleep(Sleep::For(_, false), _))
    }

    fn input_seconds(&self, span: &Range<u64>) -> f64 {
        let length_ns = span.end - span.start;
        let probes = length_ns.div_ceil(PROBE_EVERY_NS).clamp(1, MOST_PROBES);
        let step_ns = length_ns / probes;
        let starts = (0..probes).map(|index| span.start + index * step_ns);
        let times = starts.map(|start_ns| start_ns + (draw(start_ns) * step_ns as f64) as u64);
        let waits = |at_ns: &u64| {
            self.paths(*at_ns).any(|path| self.is_for_input(&path, doing(&path, None, *at_ns)))
        };
        seconds(times.filter(waits).count() as u64 * step_ns)
    }

    /// The code on `path`, if it is in this process.
    fn site(&self, path: &Path, process: &[StackSample]) -> Option<Site> {
        let sample_of = |thread: ThreadId| process.iter().find(|sample| sample.thread == thread);
        let site = |sample: &StackSample, doing: Doing, class: Class| Site {
            is_trainer: sample.thread == path[0].0,
            frame: sample.frame,
            doing,
            class: if self.is_for_input(path, doing) { Class::Input } else { class },
        };
        if let Some(holder) = process.iter().find(|sample| sample.holds_gil) {
            let before_holder = path.iter().take_while(|(thread, _)| *thread != holder.thread);
            let mut sampled =
                before_holder.filter_map(|(id, moment)| Some((sample_of(*id)?, *moment)));
            if let Some((waiter, _)) = sampled.find(|(one, moment)| self.wants_gil(one, *moment)) {
                // A thread that only passes batches on is not what anyone would change.
                return Some(if self.has_own_code(waiter.frame) {
                    site(waiter, Doing::Lock(holder.frame), Class::Python)
                } else {
                    site(holder, Doing::Running, Class::Python)
                });
            }
        }
        // A thread that is not Python works for the last one that is.
        let last = path.iter().rposition(|(thread, _)| self.sampled.contains_key(thread))?;
        let sample = sample_of(path[last].0)?;
        let doing = doing(path, (last + 1 == path.len()).then_some(sample.state), sample.at_ns);
        let class = match (doing, path[last].1) {
            _ if self.kind(sample.frame) == Some(FrameKind::Synchronize) => Class::Waiting,
            (Doing::Running, _) if sample.holds_gil => Class::Python,
            (Doing::Running, _) => Class::Native,
            (_, Moment::Asleep(Sleep::Pause, _)) => Class::Pause,
            _ => Class::Waiting,
        };
        Some(site(sample, doing, class))
    }

    /// Given that another thread holds it.
    fn wants_gil(&self, sample: &StackSample, moment: Moment) -> bool {
        match moment {
            Moment::Asleep(_, Length::SwitchInterval) => true,
            Moment::Asleep(Sleep::For(waker, _), Length::Brief) => {
                waker.owner == sample.thread.owner
                    && self.kind(sample.frame) != Some(FrameKind::Threading)
            }
            _ => false,
        }
    }

    fn kind(&self, frame: FrameId) -> Option<FrameKind> {
        self.catalog.frames.get(&frame).map(|frame| frame.kind)
    }

    fn has_own_code(&self, frame: FrameId) -> bool {
        self.catalog.stack(frame).any(|frame| frame.kind == FrameKind::Own)
    }
}
