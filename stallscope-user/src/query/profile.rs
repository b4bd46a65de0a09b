//! The shape of the selected processes' I/O, for a load generator to repeat.

use stallscope_common::bucket;

use super::{bytes::bytes_read, figures::share, trace::Trace};
use crate::model::{Histogram, IoStats, Op, WaitTarget};
use crate::store::Subject;

/// fio takes at most 64 sizes, each with a whole percentage.
const SIZE_PARTS: u64 = 50;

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

    fn new(block: &IoStats, ios: u64, bytes: u64) -> Option<Self> {
        if ios == 0 || bytes == 0 {
            return None;
        }
        // Splits and merges are this disk's doing, and only requests have a histogram of sizes.
        let is_one_for_one = block.requests().abs_diff(ios) <= ios / 20;
        let sizes =
            if is_one_for_one { in_equal_parts(&block.request_bytes) } else { vec![bytes / ios] };
        Some(Self {
            ios,
            bytes,
            is_aligned: is_one_for_one && block.unaligned <= ios / 100,
            sizes,
            sequential: (2 * block.ios_with_sector() > ios)
                .then(|| share(block.sequential, block.ios_with_sector()).min(1.0)),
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
    pub fn of(trace: &Trace) -> Option<Self> {
        let (scope, totals, concurrency) =
            (trace.store.scope(), trace.store.totals(), trace.store.concurrency());
        let (start_ns, end_ns) = concurrency.active_ns?;
        let active_s = (end_ns - start_ns).max(1) as f64 / 1e9;
        let reads = trace.store.reads();
        let writes = trace.store.stats_with_waits(Subject::Selected, Op::Write);
        let read_bytes = bytes_read(scope, &reads).unwrap_or(0);
        let flow = |op, ios, bytes| {
            Flow::new(&scope.stats(&totals.counts, Subject::Selected, op), ios, bytes)
        };
        let activities = totals.activities.iter().filter(|(id, _)| scope.is_selected(**id));
        let cached_bytes: u64 = activities.map(|(_, activity)| activity.filled_bytes).sum();
        let is_from_peers =
            scope.targets.keys().all(|target| matches!(target, WaitTarget::Peer(_)))
                && scope.devices.is_empty();
        let mut read = flow(Op::Read, reads.disk_ios + reads.waits, read_bytes);
        // Where most reads are remote, the calls' own sizes are all that is known.
        if let Some(flow) = read.as_mut().filter(|flow| 2 * reads.sized > flow.ios)
            && let Some(bytes @ 1..) = reads.sized_bytes.checked_div(reads.sized)
        {
            (flow.sizes, flow.ios) = (vec![bytes], (flow.bytes / bytes).max(1));
        }
        Some(Self {
            active_s,
            threads: concurrency.clone().threads()?,
            in_flight: (reads.data_ns + writes.latency_ns.sum) as f64 / 1e9 / active_s,
            is_direct: !is_from_peers && cached_bytes <= read_bytes / 2,
            read,
            write: flow(Op::Write, writes.ios(), writes.bytes),
        })
    }

    pub fn bytes_per_s_of_each_thread(&self, flow: &Flow) -> f64 {
        flow.bytes as f64 / self.active_s / self.threads as f64
    }

    /// Of the I/Os. None unless it both reads and writes.
    pub fn read_share(&self) -> Option<f64> {
        let (read, write) = (self.read.as_ref()?, self.write.as_ref()?);
        Some(read.ios as f64 / (read.ios + write.ios) as f64)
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
    use crate::model::Activity;
    use crate::testing::{DISK, Scene};

    #[test]
    fn workers_that_take_turns_all_count_and_replaced_ones_count_once() {
        let mut scene = Scene::new(Default::default());
        for tick in 0..48 {
            let pids = [0, 1].map(|index| 200 + 10 * (tick / 6) + 2 * (tick % 3) + index);
            scene.step(100, &pids, 0, 0.5);
            for pid in pids {
                scene.process(pid, 100, "worker");
                scene.read(pid, &[DISK], 20, 1_000_000);
                scene.thread(pid).exits = u64::from(tick % 6 == 5);
            }
            if tick % 6 == 5 {
                for index in 0..4 {
                    *scene.thread(200 + 10 * (tick / 6) + index) =
                        Activity { exits: 1, ..Default::default() };
                }
            }
            scene.close();
        }
        assert_eq!(Profile::of(&scene.trace).unwrap().threads, 6);
    }
}
