//! Decides whose wake-ups the kernel side sends, and how finely.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_common::{State, WakeupControl, WakeupRecord, wakeup_kind};

use super::threads::ThreadTable;
use crate::model::{OwnerId, SECOND_NS, SHORTEST_SLEEP_NS};
use crate::source::{bpf::mapped::Mapped, process::table::ProcessTable};

/// With more records a second, short sleeps are sampled more coarsely, and with fewer more finely.
const AIMED_PER_S: RangeInclusive<u64> = 500..=1500;
const ADAPTED_EVERY_NS: u64 = SECOND_NS / 4;
const COARSEST_SLEEP_NS: u64 = 256 * SHORTEST_SLEEP_NS;
/// A process that the followed ones have waited this long for is followed too.
const JOINS_AFTER_NS: u64 = SECOND_NS / 50;
/// A shell wakes its job now and then. Following it would follow all that it starts.
const WAKEUPS_BY_AN_ANCESTOR: u32 = 8;
const MOST_JOINED: usize = 64;

pub struct Followed {
    control: Mapped<WakeupControl>,
    settings: WakeupControl,
    /// Since `take_coarsest_ns`.
    coarsest_ns: u64,
    records: u64,
    adapted_ns: u64,
    /// By waker and woken process: how long, and how often, the one was waited for.
    strangers: FxHashMap<[OwnerId; 2], (u64, u32)>,
    joined: FxHashSet<OwnerId>,
}

impl Followed {
    /// At first it follows every watched thread, since nothing is known of the jobs yet.
    pub fn new(control: Mapped<WakeupControl>) -> Self {
        let followed = Self {
            control,
            settings: WakeupControl { shortest_sleep_ns: SHORTEST_SLEEP_NS, follows_all: 1 },
            coarsest_ns: SHORTEST_SLEEP_NS,
            records: 0,
            adapted_ns: 0,
            strangers: FxHashMap::default(),
            joined: FxHashSet::default(),
        };
        followed.publish();
        followed
    }

    fn publish(&self) {
        // SAFETY: the slot lies in the mapping, and the kernel side only reads it.
        unsafe { self.control.slot(0).write_volatile(self.settings) }
    }

    pub fn follow_only_marked(&mut self) {
        self.settings.follows_all = 0;
        self.publish();
    }

    pub fn note(&mut self, record: &WakeupRecord, threads: &ThreadTable) {
        self.records += 1;
        let pair = [record.waker.owner, record.woken.owner];
        // A TCP peer ends the chain, and a stranger that releases a kernel lock is no part of it.
        if record.kind == wakeup_kind::SLEEP
            && record.state == State::Idle as u8
            && record.is_by_tcp == 0
            && pair.map(|id| id.pid().map(|pid| threads.is_watched(pid)))
                == [Some(false), Some(true)]
        {
            let (waited_ns, wakeups) = self.strangers.entry(pair).or_default();
            (*waited_ns, *wakeups) = (*waited_ns + record.slept_ns, *wakeups + 1);
        }
    }

    /// The processes outside the selection that have turned out to serve it.
    pub fn take_joining(&mut self, processes: &ProcessTable) -> Vec<OwnerId> {
        self.joined.retain(|id| processes.is_alive(*id));
        self.strangers.retain(|pair, _| pair.iter().all(|id| processes.is_alive(*id)));
        let serving = self.strangers.extract_if(|&[waker, woken], &mut (waited_ns, wakeups)| {
            waited_ns >= JOINS_AFTER_NS
                && (wakeups >= WAKEUPS_BY_AN_ANCESTOR || !processes.descends_from(woken, waker))
        });
        let wakers = serving.map(|([waker, _], _)| waker);
        let others = wakers.filter(|id| id.pid() != Some(1) && !processes.is_tracers(*id));
        others.filter(|id| self.joined.len() < MOST_JOINED && self.joined.insert(*id)).collect()
    }

    /// Holds the rate of records within its budget.
    pub fn adapt(&mut self, now_ns: u64) {
        let elapsed_ns = now_ns - self.adapted_ns;
        if elapsed_ns < ADAPTED_EVERY_NS {
            return;
        }
        let per_s = std::mem::take(&mut self.records) * SECOND_NS / elapsed_ns;
        let shortest_ns = match self.settings.shortest_sleep_ns {
            now if per_s > *AIMED_PER_S.end() => 2 * now,
            now if per_s < *AIMED_PER_S.start() => now / 2,
            now => now,
        };
        self.settings.shortest_sleep_ns = shortest_ns.clamp(SHORTEST_SLEEP_NS, COARSEST_SLEEP_NS);
        self.coarsest_ns = self.coarsest_ns.max(self.settings.shortest_sleep_ns);
        self.adapted_ns = now_ns;
        self.publish();
    }

    /// The highest that the shortest sleep has been since the last call.
    pub fn take_coarsest_ns(&mut self) -> u64 {
        std::mem::replace(&mut self.coarsest_ns, self.settings.shortest_sleep_ns)
    }
}
