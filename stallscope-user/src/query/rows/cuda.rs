//! A rank's calls into libcuda, libnccl and libcufile.

use serde::Serialize;

use super::waits::files;
use crate::model::{Counts, CudaCall, CudaCell, CudaStats, OwnerId};
use crate::query::figures::{Percentiles, per_second, rounded, share};
use crate::store::{Store, Subject, Totals};

/// The waits are shares of the time, summed over the rank's threads.
#[derive(Clone, Serialize)]
pub struct CudaRow {
    pub h2d_bytes_per_s: Option<u64>,
    pub d2h_bytes_per_s: Option<u64>,
    pub h2d_wait: Option<f64>,
    pub d2h_wait: Option<f64>,
    pub launches_per_s: Option<f64>,
    pub launch_wait: Option<f64>,
    pub sync_wait: Option<f64>,
    pub collectives_per_s: Option<f64>,
    pub cufile_read_bytes_per_s: Option<u64>,
    pub cufile_write_bytes_per_s: Option<u64>,
    pub cufile_read_us: Option<Percentiles>,
    /// The one that the rank waited on longest, if it reads through cuFile.
    pub cufile_file: Option<String>,
    /// The share of the time that each kind of call was counted in.
    pub watched: WatchedShares,
}

#[derive(Clone, Serialize)]
pub struct WatchedShares {
    pub copies: f64,
    pub launches: f64,
    pub syncs: f64,
    pub collectives: f64,
    pub cufile: f64,
}

impl CudaRow {
    pub fn new(store: &Store, totals: &Totals, rank: OwnerId) -> Option<Self> {
        let row = Self::of_counts(&totals.counts, totals.duration_ns(), rank)?;
        let reads = row.cufile_read_bytes_per_s > Some(0);
        let costliest = reads.then(|| files(store, totals, Subject::Owner(rank), false));
        Some(Self {
            cufile_file: costliest.into_iter().flatten().next().map(|file| file.path),
            ..row
        })
    }

    /// None unless some of its calls were watched.
    pub fn of_counts(counts: &Counts, length_ns: u64, rank: OwnerId) -> Option<Self> {
        use CudaCall::*;
        let stats = |call| {
            counts.cuda.get(&CudaCell { owner: rank, call }).filter(|stats| stats.watched_ns != 0)
        };
        CudaCall::ALL.into_iter().find_map(stats)?;
        let rate = |call, part: fn(&CudaStats) -> u64| {
            stats(call).map(|stats| per_second(part(stats), stats.undisturbed_ns()))
        };
        let bytes = |call| rate(call, |stats| stats.bytes).map(|rate| rate.round() as u64);
        let calls = |call| rate(call, |stats| stats.calls);
        let wait = |call| {
            let timed = stats(call).filter(|stats| stats.calls == 0 || stats.timed != 0)?;
            Some(rounded(share(timed.time_ns, timed.undisturbed_ns())))
        };
        let watched = |call| {
            stats(call).map_or(0.0, |stats| rounded(share(stats.watched_ns, length_ns).min(1.0)))
        };
        Some(Self {
            h2d_bytes_per_s: bytes(CopyToGpu),
            d2h_bytes_per_s: bytes(CopyToHost),
            h2d_wait: wait(CopyToGpu),
            d2h_wait: wait(CopyToHost),
            launches_per_s: calls(Launch).map(rounded),
            launch_wait: wait(Launch),
            sync_wait: wait(Synchronize),
            collectives_per_s: calls(Collective)
                .map(|all| rounded(all + calls(PointToPoint).unwrap_or(0.0))),
            cufile_read_bytes_per_s: bytes(FileRead),
            cufile_write_bytes_per_s: bytes(FileWrite),
            cufile_read_us: stats(FileRead)
                .and_then(|stats| Percentiles::in_microseconds_of(&stats.latency_ns)),
            cufile_file: None,
            watched: WatchedShares {
                copies: watched(CopyToGpu),
                launches: watched(Launch),
                syncs: watched(Synchronize),
                collectives: watched(Collective),
                cufile: watched(FileRead),
            },
        })
    }
}
