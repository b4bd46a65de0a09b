//! How many traces users may run at once, and how often they may start one.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A start costs the agent some tenths of a second of CPU time, so these hold it to a part of a core.
const STARTS_A_MINUTE_EACH: usize = 20;
const STARTS_A_MINUTE_IN_ALL: usize = 60;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("you run as many traces as it allows each user: {0}. End one first")]
    UsersTraces(usize),
    #[error(
        "the node runs as many traces as it allows: {0}. Try again later, or ask the operator to raise --user-max-total"
    )]
    NodesTraces(usize),
    #[error(
        "you have started {STARTS_A_MINUTE_EACH} traces within a minute. Try again in a minute"
    )]
    UsersStarts,
    #[error(
        "the node has started {STARTS_A_MINUTE_IN_ALL} traces within a minute. Try again in a minute"
    )]
    NodesStarts,
}

pub struct Quota {
    most_each: usize,
    most_in_all: usize,
    /// The user of each trace.
    running: Vec<u32>,
    /// Of the last minute.
    starts: VecDeque<(Instant, u32)>,
}

impl Quota {
    pub fn new(most_each: usize, most_in_all: usize) -> Self {
        Self { most_each, most_in_all, running: Vec::new(), starts: VecDeque::new() }
    }

    /// A refusal counts against nobody, so that one user cannot use up the node's starts.
    pub fn admit(&mut self, uid: u32, now: Instant) -> Result<(), Refusal> {
        self.starts.retain(|(at, _)| now - *at < Duration::from_mins(1));
        if self.running.iter().filter(|own| **own == uid).count() >= self.most_each {
            return Err(Refusal::UsersTraces(self.most_each));
        } else if self.starts.iter().filter(|(_, own)| *own == uid).count() >= STARTS_A_MINUTE_EACH
        {
            return Err(Refusal::UsersStarts);
        } else if self.running.len() >= self.most_in_all {
            return Err(Refusal::NodesTraces(self.most_in_all));
        } else if self.starts.len() >= STARTS_A_MINUTE_IN_ALL {
            return Err(Refusal::NodesStarts);
        }
        self.running.push(uid);
        self.starts.push_back((now, uid));
        Ok(())
    }

    pub fn release(&mut self, uid: u32) {
        if let Some(place) = self.running.iter().position(|own| *own == uid) {
            self.running.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_keeps_starting_traces_leaves_room_for_others_and_recovers() {
        let (mut quota, now) = (Quota::new(1, 1), Instant::now());
        let mut start = |uid, at| quota.admit(uid, at).map(|()| quota.release(uid));
        for uid in 1..=3 {
            assert_eq!((0..1000).filter(|_| start(uid, now).is_ok()).count(), STARTS_A_MINUTE_EACH);
        }
        assert_eq!(
            [start(1, now), start(4, now)],
            [Err(Refusal::UsersStarts), Err(Refusal::NodesStarts)]
        );
        assert_eq!(start(1, now + Duration::from_mins(1)), Ok(()));
    }
}
