//! Turns the kernel side's wake-ups, which carry running sums, into stretches.

use rustc_hash::FxHashMap;
use stallscope_common::{Access, Progress, State, WakeupRecord, wakeup_kind};

use super::waits::target;
use crate::model::{
    Interval, STRETCH_RESOLUTION_NS, STRETCHES_KEPT, SleepEnd, Stretch, ThreadId, WaitTarget,
    filesystem_id,
};
use crate::source::clock::Clock;

/// A waker that has done less since its last stretch gets no new one.
const LEAST_WORK_NS: u64 = 200_000;

#[derive(Default)]
pub struct StretchAggregator {
    /// Each with the key of its peer, whose name may come later.
    stretches: Vec<(Stretch, u64)>,
    /// The sums of each thread's stretches: running, queued and on storage. What rounding takes
    /// off one stretch goes to the next.
    sums_ns: FxHashMap<ThreadId, [u64; 3]>,
    lost: u64,
}

fn id(progress: &Progress) -> ThreadId {
    ThreadId { owner: progress.owner, tid: progress.tid }
}

fn rounded(ns: u64) -> u64 {
    (ns + STRETCH_RESOLUTION_NS / 2) / STRETCH_RESOLUTION_NS * STRETCH_RESOLUTION_NS
}

fn ending(record: &WakeupRecord) -> SleepEnd {
    match record {
        _ if record.kind == wakeup_kind::START => SleepEnd::Start,
        _ if record.kind == wakeup_kind::PROGRESS => SleepEnd::Awake,
        _ if record.state == State::Paused as u8 => SleepEnd::Pause,
        _ if record.is_by_tcp != 0 => SleepEnd::Tcp,
        _ if record.waker.tid != 0 && record.was_helped != 0 => SleepEnd::Helped,
        _ if record.waker.tid != 0 => SleepEnd::Woken,
        _ if record.state == State::Unknown as u8 => SleepEnd::Unknown,
        _ => SleepEnd::Interrupt,
    }
}

impl StretchAggregator {
    pub fn add(&mut self, record: &WakeupRecord, clock: Clock) {
        let end_ns = rounded(clock.since_start(record.at_ns));
        let peer = (WaitTarget::Peer(None), Access::from_code(record.access));
        let peer = (record.peer != 0).then_some(peer);
        if record.kind == wakeup_kind::PEER {
            // It follows its sleep within moments.
            let mut latest = self.stretches.iter_mut().rev().take(1024);
            let is_its = |own: &Stretch| own.thread == id(&record.woken) && own.sleep_ns != 0;
            if let Some((stretch, key)) = latest.find(|(stretch, _)| is_its(stretch)) {
                (stretch.peer, *key) = (peer, record.peer);
            }
            return;
        }
        if self.stretches.len() >= STRETCHES_KEPT {
            self.lost += 1;
            return;
        }
        if record.waker.has_sums != 0 {
            let work = self.work_since(&record.waker, end_ns);
            if work.storage_ns != 0 || work.running_ns + work.queued_ns >= LEAST_WORK_NS {
                self.push(work, 0);
            }
        }
        let stretch = Stretch {
            sleep_ns: rounded(record.slept_ns).max(record.slept_ns.min(1) * STRETCH_RESOLUTION_NS),
            ending: ending(record),
            waker: (record.waker.tid != 0).then(|| id(&record.waker)),
            peer,
            ..self.work_since(&record.woken, end_ns)
        };
        self.push(stretch, record.peer);
    }

    fn work_since(&self, progress: &Progress, end_ns: u64) -> Stretch {
        let before = self.sums_ns.get(&id(progress)).copied().unwrap_or_default();
        let now = [progress.running_ns, progress.queued_ns, progress.storage_ns];
        let [running_ns, queued_ns, storage_ns] =
            [0, 1, 2].map(|index| rounded(now[index].saturating_sub(before[index])));
        let storage = (storage_ns != 0).then(|| {
            let filesystem = filesystem_id(progress.filesystem, progress.instance);
            (target(progress.state, filesystem), Access::from_code(progress.access))
        });
        let thread = id(progress);
        Stretch { thread, end_ns, running_ns, queued_ns, storage_ns, storage, ..Stretch::default() }
    }

    fn push(&mut self, stretch: Stretch, peer: u64) {
        let sums = self.sums_ns.entry(stretch.thread).or_default();
        let more = [stretch.running_ns, stretch.queued_ns, stretch.storage_ns];
        *sums = [0, 1, 2].map(|index| sums[index] + more[index]);
        self.stretches.push((stretch, peer));
    }

    /// Call once `interval` has its threads.
    pub fn move_into(&mut self, interval: &mut Interval, peer_named: impl Fn(u64) -> WaitTarget) {
        let named = |(stretch, key): (Stretch, u64)| Stretch {
            peer: stretch.peer.map(|(_, access)| (peer_named(key), access)),
            ..stretch
        };
        interval.stretches = std::mem::take(&mut self.stretches).into_iter().map(named).collect();
        interval.counts.losses.wakeups += std::mem::take(&mut self.lost);
        for (id, _) in interval.threads.iter().filter(|(_, activity)| activity.exits != 0) {
            self.sums_ns.remove(id);
        }
    }
}
