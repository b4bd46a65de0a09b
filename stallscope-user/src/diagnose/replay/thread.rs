//! One thread's state in the replay.

use super::{chain::Chain, gains::Gains};
use crate::diagnose::sums::seconds;
use crate::model::{Access, OwnerId, Stretch, ThreadId, WaitTarget};

/// Between two sleeps of one wait, a thread only checks a condition or repeats a request. That
/// takes under this long, or under `CHECKING_SHARE` of the sleeps.
const CHECKING_NS: u64 = 1_000_000;
const CHECKING_SHARE: f64 = 0.1;

/// What a process is to the jobs.
#[derive(Clone, Copy, Default)]
pub struct Role {
    /// The trainer of the rank that it feeds.
    pub trainer: Option<ThreadId>,
    /// It is a rank, a rank's descendant or their launcher, so it is no server.
    pub is_in_job: bool,
    /// It may yet turn out to be a rank that is starting up.
    pub may_be_starting: bool,
}

/// Sleeps in a row that no thread ended. What follows them tells what they were for.
#[derive(Clone, Copy, Default)]
pub struct Timeouts {
    pub since_ns: u64,
    pub count: u32,
    /// In seconds: of the sleeps that waited for something, and of the plain pauses.
    pub waiting: f64,
    pub paused: f64,
    /// The part of `waiting` that was for Python's lock, while its holder computed.
    pub for_lock: f64,
}

impl Timeouts {
    pub fn length(&self) -> f64 {
        self.waiting + self.paused
    }

    /// Whether the thread went on to something else after them.
    pub fn are_ended_by(&self, next: &Stretch) -> bool {
        next.storage_ns != 0
            || next.running_ns > CHECKING_NS
                && seconds(next.running_ns) > CHECKING_SHARE * self.length()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Thread {
    pub gains: Gains,
    /// Where its last stretch ended.
    pub reached_ns: u64,
    /// Its rank's or, outside any rank, that of the last thread that it woke.
    pub trainer: Option<ThreadId>,
    /// Wake-ups connect it with a trainer.
    pub is_linked: bool,
    pub timeouts: Timeouts,
    /// Of its last wait on storage or a peer.
    pub last_io: Option<((WaitTarget, Access), u64)>,
    /// Where most of its latest gain came from.
    pub chain: Option<Chain>,
    /// The gain that came with `chain`, less that of its own I/O since.
    pub chain_gain: f64,
    /// It reads, and last waited for another thread that does.
    pub waited_for_reader: bool,
    /// Its last wake-up began in another rank.
    pub follows_other_rank: bool,
    /// That wake-up passed only through the ranks' own processes, and through no loader or daemon.
    pub slept_in_collective: bool,
}

impl Thread {
    pub fn note_io(
        &mut self,
        owner: OwnerId,
        wait: (WaitTarget, Access),
        length: f64,
        end_ns: u64,
    ) {
        self.last_io = Some((wait, end_ns));
        let is_own = self.chain.is_some_and(|chain| !chain.is_indirect);
        self.chain_gain -= length;
        if self.chain_gain <= 0.0 || is_own && self.chain_gain <= length {
            (self.chain, self.chain_gain) = (Some(Chain::new(owner, wait)), length);
        }
    }

    pub fn has_done_io_since(&self, since_ns: u64) -> bool {
        self.last_io.is_some_and(|(_, end_ns)| end_ns >= since_ns)
    }
}
