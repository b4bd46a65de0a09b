//! What a rank's CUDA calls say about its trainer's time.

use crate::diagnose::sums::{additive, seconds};
use crate::model::{CudaCall, CudaCell, CudaStats, Interval, OwnerId};

/// In bytes a second. Copies from pageable memory are the slowest, and reach several times this.
const SLOWEST_COPY: f64 = 2e9;
/// A call that copies from pinned memory only enqueues, in some microseconds.
const SLOWEST_ENQUEUE: f64 = 1e-4;
/// PyTorch needs 10 to 25 µs of the CPU for each kernel. A trainer that takes more than twice that
/// spends its time on something else.
const SLOWEST_LAUNCH: f64 = 5e-5;

additive! {
    /// A sum over the time in which its probes were attached.
    Watched {
        sum: f64,
        seconds: f64,
    }
}

impl Watched {
    fn per_s(self) -> f64 {
        if self.seconds > 0.0 { self.sum / self.seconds } else { 0.0 }
    }
}

additive! {
    CudaTime {
        launches: Watched,
        /// The trainer's time in each kind of call.
        blocked_launching: Watched,
        copying: Watched,
        reading_back: Watched,
        copying_otherwise: Watched,
        synchronizing: Watched,
        /// Of the copies to the GPU.
        bytes: Watched,
        copies: Watched,
        in_copy_calls: Watched,
    }
}

impl CudaTime {
    pub fn of(rank: OwnerId, interval: &Interval) -> Self {
        let watched = |call, part: fn(&CudaStats) -> f64| {
            let stats = interval.counts.cuda.get(&CudaCell { owner: rank, call });
            stats.map_or(Watched::default(), |stats| Watched {
                sum: part(stats),
                seconds: seconds(stats.undisturbed_ns()),
            })
        };
        let blocking = |call| watched(call, |stats| seconds(stats.blocking_ns));
        Self {
            launches: watched(CudaCall::Launch, |stats| stats.calls as f64),
            blocked_launching: blocking(CudaCall::Launch),
            copying: blocking(CudaCall::CopyToGpu),
            reading_back: blocking(CudaCall::CopyToHost),
            copying_otherwise: blocking(CudaCall::OtherCopy),
            synchronizing: blocking(CudaCall::Synchronize),
            bytes: watched(CudaCall::CopyToGpu, |stats| stats.bytes as f64),
            copies: watched(CudaCall::CopyToGpu, |stats| stats.timed as f64),
            in_copy_calls: watched(CudaCall::CopyToGpu, |stats| seconds(stats.time_ns)),
        }
    }

    pub fn is_measured(&self) -> bool {
        self.copying.seconds > 0.0
    }

    /// The share of its time in which the trainer waits for its GPU.
    pub fn waiting(&self) -> f64 {
        let parts = [
            self.blocked_launching,
            self.copying,
            self.reading_back,
            self.copying_otherwise,
            self.synchronizing,
        ];
        parts.map(Watched::per_s).iter().sum::<f64>().min(1.0)
    }

    /// The share in which the GPU idles for copies, which is part of `other`.
    ///
    /// A copy also waits for the kernels before it, so its time is only an upper bound. What the
    /// trainer waits beyond the GPU's busy time is a lower one. Between those, the bytes decide.
    pub fn copy_share(&self, busy: f64, other: f64) -> f64 {
        let likely = (self.bytes.per_s() / SLOWEST_COPY).max(self.waiting() - busy);
        likely.min(self.copying.per_s()).min(other).max(0.0)
    }

    /// Whether the calls take their time themselves, and not in a synchronize afterwards.
    pub fn copies_are_pageable(&self, copy_share: f64) -> bool {
        self.in_copy_calls.per_s() >= (copy_share / 2.0).max(SLOWEST_ENQUEUE * self.copies.per_s())
    }

    /// Whether launches account for the share of its time that the trainer works.
    pub fn launches_explain(&self, working: f64) -> bool {
        self.launches.per_s() * SLOWEST_LAUNCH >= working - self.waiting()
            && self.launches.sum > 0.0
    }

    pub fn launches_per_s(&self) -> f64 {
        self.launches.per_s()
    }

    pub fn copied_bytes_per_s(&self) -> f64 {
        self.bytes.per_s()
    }
}
