//! Matches Python's threads with the kernel's.

use procfs::process::{Stat, Status};
use py_spy::StackTrace;
use rustc_hash::FxHashMap;

use super::{names, protocol::ThreadStack};
use crate::model::{DEEPEST_STACK, RunState};
use crate::source::sysfs::{children, file_name, of_process};

/// Of one process. It bounds the size of a reply.
const MOST_THREADS: usize = 256;

/// The host's id for each that Python has, which is of the process's own PID namespace.
#[derive(Default)]
pub struct ThreadIds(FxHashMap<u64, Option<u32>>);

impl ThreadIds {
    /// `traces` has the oldest thread last.
    pub fn describe(&mut self, pid: u32, traces: &[StackTrace]) -> Vec<ThreadStack> {
        if self.0.len() > 16 * MOST_THREADS {
            self.0.clear();
        }
        let stack = |(age, trace): (usize, &StackTrace)| {
            let known = trace.os_thread_id.and_then(|native| self.find(pid, native));
            // After a fork, the only thread can still have the id that it had in the parent.
            let (tid, state) = match known.or((age == 0).then_some(pid)) {
                Some(tid) => (tid, self.state(pid, tid)?),
                None => trace.owns_gil.then_some((0, RunState::Running))?,
            };
            let frames = trace.frames.iter().take(DEEPEST_STACK).rev().map(names::frame).collect();
            Some(ThreadStack { tid, state, holds_gil: trace.owns_gil, frames })
        };
        let started = traces.iter().rev().enumerate().filter(|(_, trace)| !trace.frames.is_empty());
        started.take(MOST_THREADS).filter_map(stack).collect()
    }

    fn find(&mut self, pid: u32, native: u64) -> Option<u32> {
        let is_it = |tid: &u32| {
            let status = of_process::<Status>(format!("{pid}/task/{tid}"), "status").ok();
            status.and_then(|status| status.nspid?.pop()).is_some_and(|own| own as u64 == native)
        };
        *self.0.entry(native).or_insert_with(|| {
            // Outside a namespace the two are equal. Inside, a new thread is among the last.
            u32::try_from(native).ok().filter(is_it).or_else(|| {
                let tasks = children(format!("/proc/{pid}/task")).rev();
                tasks.filter_map(|task| file_name(&task).parse().ok()).find(is_it)
            })
        })
    }

    fn state(&mut self, pid: u32, tid: u32) -> Option<RunState> {
        let Ok(stat) = of_process::<Stat>(format!("{pid}/task/{tid}"), "stat") else {
            self.0.retain(|_, known| *known != Some(tid));
            return None;
        };
        Some(match stat.state {
            'R' => RunState::Running,
            'D' => RunState::Uninterruptible,
            _ => RunState::Asleep,
        })
    }
}
