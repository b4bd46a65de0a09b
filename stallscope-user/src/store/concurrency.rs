//! How many threads use storage at once.

use std::collections::BTreeMap;

use super::scope::Scope;
use crate::model::{Interval, SECOND_NS, ThreadId};

/// Workers take turns, so a shorter window misses some.
const WINDOW_NS: u64 = 2 * SECOND_NS;

/// For how long each number of threads used storage at once.
#[derive(Clone, Default)]
pub struct Concurrency {
    length_ns: BTreeMap<u64, u64>,
    /// From the first interval with any I/O to the last.
    pub active_ns: Option<(u64, u64)>,
    /// Of the open window: its length, each live thread's waiting, and the most processes with I/O.
    window_ns: u64,
    waited_ns: BTreeMap<ThreadId, u64>,
    ended: Vec<ThreadId>,
    processes: usize,
}

impl Concurrency {
    pub fn absorb(&mut self, interval: &Interval, scope: &Scope) {
        let owners = scope.active_owners(&interval.counts);
        if !owners.is_empty() {
            // Each epoch's workers take the place of the last one's.
            self.ended.drain(..).for_each(|id| _ = self.waited_ns.remove(&id));
        }
        for (id, activity) in &interval.threads {
            if owners.contains(&id.owner) {
                *self.waited_ns.entry(*id).or_default() +=
                    activity.device_ns + activity.filesystem_ns + activity.socket_ns;
            }
            if activity.exits != 0 && self.waited_ns.contains_key(id) {
                self.ended.push(*id);
            }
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
    pub fn threads(mut self) -> Option<u64> {
        self.close_window();
        let (all_ns, mut passed_ns) = (self.length_ns.values().sum::<u64>(), 0);
        self.length_ns.iter().rev().find_map(|(threads, ns)| {
            passed_ns += ns;
            (4 * passed_ns >= all_ns).then_some(*threads)
        })
    }
}
