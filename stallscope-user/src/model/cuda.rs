//! The ranks' calls into libcuda, libnccl and libcufile.

use stallscope_common::{CudaCall, OwnerId};

use super::histogram::Histogram;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaCell {
    pub owner: OwnerId,
    pub call: CudaCall,
}

/// Costly probes are attached only in windows. The sums are of those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CudaStats {
    pub watched_ns: u64,
    pub calls: u64,
    /// As the calls asked for them.
    pub bytes: u64,
    /// The calls whose return was seen, and their time.
    pub timed: u64,
    pub time_ns: u64,
    /// The main thread's part of that. A synchronize right after a copy to the GPU counts for the
    /// copy. For launches, it is the time of those that had to wait, in any thread.
    pub blocking_ns: u64,
    /// What the probes cost the rank. Only launches are so frequent that it matters.
    pub probe_ns: u64,
    /// Only of cuFile's reads.
    pub latency_ns: Histogram,
}

impl CudaStats {
    pub fn merge(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.watched_ns, other.watched_ns),
            (&mut self.calls, other.calls),
            (&mut self.bytes, other.bytes),
            (&mut self.timed, other.timed),
            (&mut self.time_ns, other.time_ns),
            (&mut self.blocking_ns, other.blocking_ns),
            (&mut self.probe_ns, other.probe_ns),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.latency_ns.merge(&other.latency_ns);
    }

    /// What the watched time would have been without the probes. They cost a rank nothing while it
    /// has to wait for its GPU anyway.
    pub fn undisturbed_ns(&self) -> u64 {
        let delay_ns = self.probe_ns.saturating_sub(self.blocking_ns);
        self.watched_ns.saturating_sub(delay_ns).max(self.watched_ns / 8)
    }
}

/// A rank's last call of a collective before a synchronize, which ends once all ranks have made theirs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub owner: OwnerId,
    pub arrived_ns: u64,
    pub released_ns: u64,
}
