//! Leaves a process that cannot be read out for a while, and says so once for all like it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::protocol::Failure;
use crate::model::OwnerId;

/// A stack that changes as it is read fails once or twice, and is tried again at once.
const FREE_FAILURES: u32 = 2;
/// By then about a second has passed, in which a new process has become Python if it ever will.
const NOTED_AFTER: u32 = 5;
/// A rest doubles with each failure in a row. None is for good: a process can load Python late,
/// and one that waits on storage can block a read of its memory.
const RESTS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];
/// After a failure that cost the child its life, and the other processes their samples.
const LONG_RESTS: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(128)];
/// A process whose sample took longer than any honest one rests so many times as long.
const COSTLY: Duration = Duration::from_millis(250);
const REST_FOR_COST: u32 = 50;

#[derive(Default)]
pub struct Setbacks {
    /// The failures in a row, and the end of the rest.
    by_process: BTreeMap<OwnerId, (u32, Instant)>,
    noted: BTreeSet<Failure>,
}

impl Setbacks {
    /// Those of `all` that are not resting.
    pub fn ready(&mut self, all: &BTreeSet<OwnerId>, now: Instant) -> Vec<OwnerId> {
        self.by_process.retain(|id, _| all.contains(id));
        let is_ready = |id: &OwnerId| self.by_process.get(id).is_none_or(|(_, end)| *end <= now);
        all.iter().copied().filter(is_ready).collect()
    }

    /// Returns a note, if it is time for one.
    pub fn add(
        &mut self,
        id: OwnerId,
        failure: Option<Failure>,
        cost: Duration,
        now: Instant,
    ) -> Option<String> {
        let (count, rest_end) = self.by_process.entry(id).or_insert((0, now));
        *count = if failure.is_some() { *count + 1 } else { 0 };
        let is_grave = matches!(failure, Some(Failure::Crashed | Failure::TimedOut));
        let ([first, longest], free) =
            if is_grave { (LONG_RESTS, 0) } else { (RESTS, FREE_FAILURES) };
        let doubled = |times: u32| longest.min(first * (1 << times.min(16)));
        let rest = count.checked_sub(free + 1).map_or(Duration::ZERO, doubled);
        *rest_end =
            now + rest.max(if cost > COSTLY { cost * REST_FOR_COST } else { Duration::ZERO });
        let failure = failure.filter(|_| is_grave || *count >= NOTED_AFTER)?;
        self.noted.insert(failure).then(|| note(id.pid()?, failure))?
    }
}

fn note(pid: u32, failure: Failure) -> Option<String> {
    let reason = match failure {
        Failure::Gone => return None,
        Failure::NotPython => "it is not Python",
        Failure::Denied => "its memory may not be read. Use sudo, or add CAP_SYS_PTRACE",
        Failure::Unreadable => "its Python stacks cannot be read. CPython 3.9 to 3.14 is supported",
        Failure::Crashed => "the reader of its Python stacks died. It is tried again later",
        Failure::TimedOut => "reading its Python stacks took too long. It is tried again later",
    };
    Some(format!("no code is shown for PID {pid}, or any process like it: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::id;

    #[test]
    fn a_hundred_processes_that_are_not_python_get_one_note() {
        let (mut setbacks, now) = (Setbacks::default(), Instant::now());
        let fail = |turn: u32| {
            setbacks.add(id(1 + turn % 100), Some(Failure::NotPython), Duration::ZERO, now)
        };
        let notes = Vec::from_iter((0..1000).filter_map(fail));
        assert_eq!(notes, ["no code is shown for PID 1, or any process like it: it is not Python"]);
    }

    #[test]
    fn a_process_that_keeps_timing_out_is_never_left_out_for_good() {
        let (mut setbacks, now) = (Setbacks::default(), Instant::now());
        let all = BTreeSet::from([id(1), id(2)]);
        (0..100)
            .for_each(|_| _ = setbacks.add(id(1), Some(Failure::TimedOut), Duration::ZERO, now));
        assert_eq!(setbacks.ready(&all, now + LONG_RESTS[0]), [id(2)]);
        assert_eq!(setbacks.ready(&all, now + LONG_RESTS[1]), [id(1), id(2)]);
    }
}
