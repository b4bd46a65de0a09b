//! The shape of the selected processes' I/O, for a load generator to repeat.

use std::collections::{BTreeMap, BTreeSet};

use stallscope_common::bucket;

use super::{Analysis, Scope, Subject};
use crate::model::{Histogram, Interval, IoStats, Op, Place, SECOND_NS, ThreadId};

/// fio takes at most 64 sizes, each with a whole percentage.
const SIZE_PARTS: u64 = 50;

/// Workers take turns, so a shorter stretch misses some.
const WINDOW_NS: u64 = 2 * SECOND_NS;

/// For how long each number of threads used storage at once.
#[derive(Clone, Default)]
pub(super) struct Concurrency {
    length_ns: BTreeMap<u64, u64>,
    /// From the first interval with any I/O to the last.
    active_ns: Option<(u64, u64)>,
    /// Of the open window: its length, each live thread's waiting, and the most processes with I/O.
    window_ns: u64,
    waited_ns: BTreeMap<ThreadId, u64>,
    ended: Vec<ThreadId>,
    processes: usize,
}

impl Concurrency {
    pub fn absorb(&mut self, interval: &Interval, scope: &Scope) {
        let cells =
            scope.keyed_cells(&interval.counts, Subject::Selected).map(|(cell, ..)| cell.owner);
        let waits =
            scope.keyed_waits(&interval.counts, Subject::Selected).map(|(cell, _)| cell.owner);
        let owners: BTreeSet<_> = cells.chain(waits).collect();
        if !owners.is_empty() {
            // Each epoch's workers take the place of the last one's.
            self.ended.drain(..).for_each(|id| _ = self.waited_ns.remove(&id));
        }
        for (id, activity) in &interval.threads {
            if owners.contains(&id.owner) {
                *self.waited_ns.entry(*id).or_default() +=
                    activity.device_ns + activity.filesystem_ns + activity.socket_ns;
            }
            self.ended
                .extend((activity.exits != 0 && self.waited_ns.contains_key(id)).then_some(*id));
        }
        if !owners.is_empty() {
            self.active_ns.get_or_insert((interval.start_ns, 0)).1 = interval.end_ns;
            self.processes = self.processes.max(owners.len());
            self.window_ns += interval.end_ns - interval.start_ns;
        }
        if self.window_ns >= WINDOW_NS {
            self.close_window();
        }
    }

    fn close_window(&mut self) {
        // A thread that only faults a page in now and then is no reader.
        let least_ns = self.waited_ns.values().max().map_or(0, |most_ns| most_ns / 10);
        let threads = if least_ns == 0 {
            self.processes
        } else {
            self.waited_ns.values().filter(|ns| **ns >= least_ns).count()
        };
        *self.length_ns.entry(threads as u64).or_default() += std::mem::take(&mut self.window_ns);
        (self.waited_ns, self.processes) = Default::default();
    }

    /// What is reached a quarter of the time: workers that are ahead pause, and old ones overlap new.
    fn threads(mut self) -> Option<u64> {
        self.close_window();
        let (all_ns, mut passed_ns) = (self.length_ns.values().sum::<u64>(), 0);
        let mut counts = self.length_ns.iter().rev().map(|(threads, ns)| {
            passed_ns += ns;
            (*threads, passed_ns)
        });
        counts.find(|(_, passed_ns)| 4 * passed_ns >= all_ns).map(|(threads, _)| threads)
    }
}

pub struct Profile {
    pub active_s: f64,
    pub threads: u64,
    /// The mean number of reads and writes in flight.
    pub in_flight: f64,
    pub is_direct: bool,
    pub read: Option<Flow>,
    pub write: Option<Flow>,
}

pub struct Flow {
    pub ios: u64,
    pub bytes: u64,
    /// The mean size of each equal part of the I/Os, from the smallest up.
    pub sizes: Vec<u64>,
    /// All its I/O was in whole blocks of 4 KiB.
    pub is_aligned: bool,
    /// None where no sector is known, as on a network filesystem.
    pub sequential: Option<f64>,
}

impl Flow {
    pub fn mean_bytes(&self) -> u64 {
        self.bytes / self.ios
    }

    fn new(block: &IoStats, all: &IoStats) -> Option<Self> {
        let (ios, bytes) = (all.ios(), all.bytes);
        if ios == 0 || bytes == 0 {
            return None;
        }
        // Splits and merges are this disk's doing, and only requests have a histogram of sizes.
        let is_one_for_one = block.requests().abs_diff(ios) <= ios / 20;
        Some(Self {
            ios,
            bytes,
            is_aligned: is_one_for_one && block.unaligned <= ios / 100,
            sizes: if is_one_for_one {
                in_equal_parts(&block.request_bytes)
            } else {
                vec![bytes / ios]
            },
            sequential: (2 * block.placed_ios() > ios)
                .then(|| (block.sequential as f64 / block.placed_ios() as f64).min(1.0)),
        })
    }
}

/// Unlike the commonest sizes, these keep the weight of rare large ones.
fn in_equal_parts(sizes: &Histogram) -> Vec<u64> {
    let (all, mut parts, mut passed) = (sizes.count(), vec![0.0; SIZE_PARTS as usize], 0);
    for &(index, count) in &sizes.buckets {
        let [from, to] =
            [passed, passed + count].map(|rank| rank as f64 * SIZE_PARTS as f64 / all as f64);
        for (start, part) in (0u32..).map(f64::from).zip(&mut parts) {
            *part +=
                bucket::lowest(index) as f64 * (to.min(start + 1.0) - from.max(start)).max(0.0);
        }
        passed += count;
    }
    parts.into_iter().map(|bytes| bytes.round() as u64).collect()
}

impl Profile {
    /// None if there was no I/O.
    pub fn of(analysis: &Analysis) -> Option<Self> {
        let Analysis { scope, totals, concurrency, .. } = analysis;
        let (start_ns, end_ns) = concurrency.active_ns?;
        let active_s = (end_ns - start_ns).max(1) as f64 / 1e9;
        let ((reads, remote), writes) =
            (analysis.data_reads(totals), analysis.stats(Subject::Selected, Op::Write));
        let flow = |op, all| Flow::new(&scope.stats(&totals.counts, Subject::Selected, op), all);
        let activities = totals.activities.iter().filter(|(id, _)| scope.is_selected(**id));
        let cached_bytes: u64 = activities.map(|(_, activity)| activity.filled_bytes).sum();
        let is_from_peers = scope.places.keys().all(|place| matches!(place, Place::Peer(_)))
            && scope.devices.is_empty();
        Some(Self {
            active_s,
            threads: concurrency.clone().threads()?,
            in_flight: (reads.latency_ns.sum as f64 + writes.latency_ns.sum as f64)
                / 1e9
                / active_s,
            is_direct: !is_from_peers && cached_bytes <= reads.bytes / 2,
            // Where most reads are remote, the calls' own sizes are all that is known.
            read: flow(Op::Read, &reads).map(|flow| {
                match remote.sized_bytes.checked_div(remote.sized) {
                    Some(bytes @ 1..) if 2 * remote.sized > flow.ios => {
                        Flow { sizes: vec![bytes], ios: (flow.bytes / bytes).max(1), ..flow }
                    }
                    _ => flow,
                }
            }),
            write: flow(Op::Write, &writes),
        })
    }

    /// For each thread.
    pub fn depth(&self) -> u64 {
        // A deep queue runs a little short of full, and read-ahead is the kernel's own.
        if self.is_direct {
            (self.in_flight / self.threads as f64 - 0.2).ceil().max(1.0) as u64
        } else {
            1
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DISK, Scene, id};

    #[test]
    fn workers_that_take_turns_all_count_and_replaced_ones_count_once() {
        let mut scene = Scene::new(Default::default());
        for tick in 0..48 {
            let pids = [0, 1].map(|index| 200 + 10 * (tick / 6) + 2 * (tick % 3) + index);
            scene.step(100, &pids, 0, 0.5);
            for pid in pids {
                scene.process(pid, 100, "worker");
                scene.read(pid, &[DISK], 20, 1_000_000);
                scene.open.threads.get_mut(&ThreadId { owner: id(pid), tid: pid }).unwrap().exits =
                    u64::from(tick % 6 == 5);
            }
            if tick % 6 == 5 {
                let ended = (0..4)
                    .map(|index| 200 + 10 * (tick / 6) + index)
                    .map(|pid| ThreadId { owner: id(pid), tid: pid });
                scene.open.threads.extend(
                    ended.map(|id| (id, crate::model::Activity { exits: 1, ..Default::default() })),
                );
            }
            scene.close();
        }
        assert_eq!(Profile::of(&scene.analysis).unwrap().threads, 6);
    }
}
