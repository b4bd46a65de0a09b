//! Bounds what grows with time or with the number of processes, and keeps every total.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_common::{DeviceId, OwnerId};

use super::{
    counts::Counts,
    gpu::{GpuContext, GpuSample},
    interval::Interval,
    io::{Cell, IoStats, SampledIo},
    maps::rekey,
    python::{FRAMES_IN_USE, Frame, FrameId},
    text::SECOND_NS,
    thread::{Activity, ThreadId},
    wait::{FileCost, FileKey, Files, Transfers, WaitCell, WaitStats, trim_files},
};

/// What merged processes are counted under. No process has PID 0.
pub const OTHER_SELECTED: OwnerId = OwnerId::process(0, 1 << 10);
pub const OTHER_NEIGHBOURS: OwnerId = OwnerId::process(0, 2 << 10);

/// Of each list.
const KEPT: usize = 4096;
/// Over a minute's at the usual rate, in 20 MiB.
pub const STRETCHES_KEPT: usize = 1 << 17;
/// I/O can end after its process has. If it does so later than this, the process counts twice.
const LATE_IO_NS: u64 = SECOND_NS;

/// Counts each owner under the one that `merged_into` gives for it, if it gives one.
pub fn merge_owners(
    counts: &mut Counts,
    files: &mut Files,
    merged_into: impl Fn(OwnerId) -> Option<OwnerId>,
) {
    let io = |cell: &Cell| Some(Cell { owner: merged_into(cell.owner)?, ..*cell });
    let wait = |cell: &WaitCell| Some(WaitCell { owner: merged_into(cell.owner)?, ..*cell });
    let file = |key: &FileKey| Some(FileKey { owner: merged_into(key.owner)?, ..key.clone() });
    rekey(&mut counts.io, io, IoStats::merge);
    rekey(&mut counts.waits, wait, WaitStats::merge);
    rekey(&mut counts.transfers, wait, Transfers::merge);
    rekey(files, file, FileCost::merge);
}

/// Keeps those that new samples can refer to, and as many before them.
pub fn trim_frames(frames: &mut BTreeMap<FrameId, Frame>) {
    while frames.len() > 2 * FRAMES_IN_USE {
        frames.pop_first();
    }
}

impl Interval {
    pub fn shrink_stacks(&mut self) {
        self.stacks.truncate(STRETCHES_KEPT);
        trim_frames(&mut self.frames);
    }

    /// For one that others keep being merged into. `start_unix_ns` is its start on the wall clock.
    pub fn shrink(&mut self, start_unix_ns: u64) {
        self.events.drain(..self.events.len().saturating_sub(KEPT));
        self.counts.losses.wakeups += self.stretches.len().saturating_sub(STRETCHES_KEPT) as u64;
        self.stretches.truncate(STRETCHES_KEPT);
        self.arrivals.truncate(STRETCHES_KEPT);
        self.shrink_stacks();
        if self.sampled.len() > KEPT {
            let doubled =
                |sampled: &SampledIo| SampledIo { weight: 2 * sampled.weight, ..*sampled };
            self.sampled = self.sampled.iter().step_by(2).map(doubled).collect();
        }
        if self.files.len() > 4 * KEPT {
            trim_files(&mut self.files, KEPT);
        }
        if self.gpu_contexts.len() > KEPT {
            self.join_gpu_contexts();
        }
        if self.gpu_samples.len() > 4 * KEPT {
            self.halve_gpu_samples();
        }
        if self.owners.len() > KEPT {
            self.merge_short_lived(start_unix_ns);
        }
        if self.threads.len() > 4 * KEPT {
            let has_ended = |id: &ThreadId, activity: &mut Activity| {
                activity.exits != 0 && id.tid != 0 && !id.is_main()
            };
            for (id, activity) in Vec::from_iter(self.threads.extract_if(.., has_ended)) {
                self.threads.entry(ThreadId { tid: 0, ..id }).or_default().merge(&activity);
            }
        }
    }

    /// Leaves the first and the last of each context.
    fn join_gpu_contexts(&mut self) {
        let mut ends: BTreeMap<_, [GpuContext; 2]> = BTreeMap::new();
        for context in self.gpu_contexts.drain(..) {
            let [_, last] = ends.entry((context.owner, context.gpu)).or_insert([context; 2]);
            *last = GpuContext {
                memory_bytes: last.memory_bytes.max(context.memory_bytes),
                seen_working: last.seen_working || context.seen_working,
                ..context
            };
        }
        self.gpu_contexts = ends.into_values().flatten().collect();
    }

    fn halve_gpu_samples(&mut self) {
        let length_ns = |sample: &GpuSample| sample.end_ns - sample.start_ns;
        self.gpu_samples.sort_by_key(|sample| (sample.gpu, sample.signal, sample.start_ns));
        let key = |sample: &GpuSample| (sample.gpu, sample.signal);
        let series = self.gpu_samples.chunk_by(|one, other| key(one) == key(other));
        let joined = series.flat_map(|series| series.chunks(2)).map(|pair| {
            let covered_ns: u64 = pair.iter().map(length_ns).sum();
            let weighted: f64 =
                pair.iter().map(|sample| sample.value as f64 * length_ns(sample) as f64).sum();
            let value = (weighted / covered_ns as f64).round() as u64;
            GpuSample { end_ns: pair[0].start_ns + covered_ns, value, ..pair[0] }
        });
        self.gpu_samples = joined.collect();
    }

    /// Those that nothing outside this interval knows of.
    fn merge_short_lived(&mut self, start_unix_ns: u64) {
        let processes =
            || self.owners.iter().filter_map(|(id, owner)| Some((*id, owner.process()?)));
        let holders = self.gpu_contexts.iter().map(|context| context.owner);
        let needed: BTreeSet<OwnerId> =
            processes().map(|(_, facts)| facts.parent).chain(holders).collect();
        // Under `--gpu`, or with no selector, being watched is all that shows a selection here.
        let watched: BTreeSet<OwnerId> = self.threads.keys().map(|id| id.owner).collect();
        let mut merged = BTreeMap::new();
        for (id, facts) in processes().filter(|(id, _)| !needed.contains(id)) {
            let is_over = facts.exited_ns.is_some_and(|at_ns| at_ns + LATE_IO_NS < self.end_ns);
            if is_over && facts.started_unix_ns > start_unix_ns {
                let is_selected = facts.selected || watched.contains(&id);
                merged.insert(id, if is_selected { OTHER_SELECTED } else { OTHER_NEIGHBOURS });
            }
        }
        let in_io =
            self.counts.io.iter().map(|(cell, stats)| (cell.owner, (stats.ios(), cell.top)));
        let in_waits = self.counts.waits.keys().map(|cell| (cell.owner, (0, DeviceId::NONE)));
        let mut most_used: BTreeMap<OwnerId, (u64, DeviceId)> = BTreeMap::new();
        let is_selected = |id: &OwnerId| merged.get(id) == Some(&OTHER_SELECTED);
        for (id, used) in in_io.chain(in_waits).filter(|(id, _)| is_selected(id)) {
            let most = most_used.entry(id).or_default();
            *most = used.max(*most);
        }
        for (_, device) in most_used.into_values() {
            *self.merged_processes.entry(device).or_default() += 1;
        }
        self.owners.retain(|id, _| !merged.contains_key(id));
        merge_owners(&mut self.counts, &mut self.files, |id| merged.get(&id).copied());
        let thread = |id: &ThreadId| Some(ThreadId { owner: *merged.get(&id.owner)?, tid: 0 });
        rekey(&mut self.threads, thread, Activity::merge);
        // The replay can do nothing with a process that it does not know.
        let unknown = self.stretches.extract_if(.., |one| merged.contains_key(&one.thread.owner));
        self.counts.losses.wakeups += unknown.count() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::*,
        query::Trace,
        testing::{DISK, Scene, id},
    };

    #[test]
    fn a_backlog_of_short_lived_processes_shrinks_and_keeps_its_totals() {
        let (mut scene, mut backlog) = (Scene::new(Selection::default()), Interval::default());
        scene.process(100, 1, "python");
        for tick in 0..20_000 {
            let end_ns = scene.open.end_ns;
            let facts = scene.process(1000 + tick, 100, "cat");
            (facts.started_unix_ns, facts.exited_ns) = (end_ns, Some(end_ns));
            scene.read(1000 + tick, &[DISK], 1, 1000);
            let thread = ThreadId { owner: id(1000 + tick), tid: 1000 + tick };
            scene.open.stretches.push(Stretch { thread, end_ns, ..Stretch::default() });
            scene.hold(100, 0, 30_000);
            scene.busy(0, if tick % 4 == 0 { 20 } else { 60 });
            let (start_ns, end_ns) = (end_ns, end_ns + SECOND_NS / 4);
            let next = Interval { start_ns, end_ns, ..Interval::default() };
            backlog.merge(std::mem::replace(&mut scene.open, next));
            backlog.shrink(0);
        }
        let Interval { counts, gpu_contexts, gpu_samples, .. } = &backlog;
        assert!(counts.io.len().max(gpu_contexts.len()).max(gpu_samples.len() / 4) <= KEPT + 1);
        let kept = backlog.stretches.len();
        assert!(kept <= KEPT && kept as u64 + counts.losses.wakeups == 20_000, "{kept}");
        let mut trace = Trace::new(scene.trace.header().clone());
        trace.absorb(&backlog);
        let summary = trace.summary();
        let (listed, others) =
            (summary.processes.len() as u64 - 1, summary.other_processes.unwrap());
        assert_eq!((listed + others.count.unwrap(), summary.total.read.requests), (20_000, 20_000));
        assert_eq!(others.io.read.requests, others.count.unwrap());
        assert_eq!(summary.gpus[0].utilization, Some(0.5));
    }
}
