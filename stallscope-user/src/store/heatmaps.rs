//! Latency over a whole recording, for each track of the HTML report.

use std::{collections::BTreeMap, ops::AddAssign};

use stallscope_common::bucket;

use super::{
    columns::Columns,
    scope::{Scope, Subject},
};
use crate::model::{Access, DeviceId, Histogram, Interval, Op, WaitTarget};

pub const BANDS_AN_OCTAVE: u16 = 4;
pub const LOWEST_NS: u64 = 1 << 10;
/// Up to about a minute. The ends take whatever lies beyond them.
const BANDS: usize = 26 * BANDS_AN_OCTAVE as usize;

/// The number of I/Os in each band of latency.
#[derive(Clone)]
pub struct Bands(pub [u32; BANDS]);

impl Default for Bands {
    fn default() -> Self {
        Self([0; BANDS])
    }
}

impl Bands {
    /// The time of all its I/Os, each taken at the lower edge of its band.
    pub fn total_ns(&self) -> f64 {
        let edge_ns = |band: u16| {
            let (octave, step) = (band / BANDS_AN_OCTAVE, band % BANDS_AN_OCTAVE);
            (LOWEST_NS << octave) as f64 * (1.0 + f64::from(step) / f64::from(BANDS_AN_OCTAVE))
        };
        (0..).zip(self.0).map(|(band, count)| f64::from(count) * edge_ns(band)).sum()
    }
}

impl AddAssign<&Self> for Bands {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum = sum.saturating_add(count));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Reads,
    Writes,
    /// The threads' own waits, which can be long while block I/O is fast, or is the kernel's.
    ReadWaits,
    WriteWaits,
    MetadataWaits,
    /// The reads of the processes that feed it.
    Gpu(u32),
    Device(DeviceId),
    Target(WaitTarget),
}

pub struct Heatmaps {
    pub tracks: BTreeMap<Track, Columns<Bands>>,
    pub most_columns: usize,
    interval_ns: u64,
    most_tracks: usize,
}

impl Heatmaps {
    /// The reads and the three kinds of wait are always kept. With one track, nothing else is.
    pub(super) fn new(interval_ns: u64, most_columns: usize, most_tracks: usize) -> Self {
        let tracks = [Track::Reads, Track::ReadWaits, Track::WriteWaits, Track::MetadataWaits];
        let tracks = tracks.map(|track| (track, Columns::new(interval_ns, most_columns))).into();
        Self { tracks, most_columns, interval_ns, most_tracks }
    }

    pub(super) fn absorb(&mut self, interval: &Interval, scope: &Scope) {
        let (counts, at_ns) = (&interval.counts, interval.start_ns.midpoint(interval.end_ns));
        for (op, track) in [(Op::Read, Track::Reads), (Op::Write, Track::Writes)] {
            let cells = scope.cells(counts, Subject::Selected, op).filter(|(.., share)| share.bios);
            let ios = cells.map(|(cell, stats, _)| (cell.owner, &stats.latency_ns));
            let waits = scope.waits(counts, Subject::Selected, op);
            for (owner, times) in ios.chain(waits.map(|(cell, stats)| (cell.owner, &stats.wait_ns)))
            {
                self.add(track, at_ns, times);
                let fed = scope.attribution.of(owner).filter(|own| own.gpus.len() == 1);
                if op == Op::Read
                    && let Some(gpu) = fed.and_then(|own| own.gpus.first())
                {
                    self.add(Track::Gpu(*gpu), at_ns, times);
                }
            }
        }
        for (cell, stats) in scope.keyed_waits(counts, Subject::Selected) {
            let track = match cell.access {
                Access::Read | Access::Fault | Access::AsyncRead => Track::ReadWaits,
                Access::Write => Track::WriteWaits,
                Access::Metadata => Track::MetadataWaits,
            };
            self.add(track, at_ns, &stats.wait_ns);
        }
        if self.most_tracks > 1 {
            let devices = scope.devices.iter().map(|id| (Track::Device(*id), Subject::Device(*id)));
            let remote = scope.targets.iter().filter(|(_, is_on_disk)| !**is_on_disk);
            let remote = remote.map(|(target, _)| (Track::Target(*target), Subject::Data(*target)));
            for (track, subject) in devices.chain(remote) {
                let reads = scope.stats_with_waits(counts, subject, Op::Read);
                self.add(track, at_ns, &reads.latency_ns);
            }
        }
    }

    fn add(&mut self, track: Track, at_ns: u64, times: &Histogram) {
        let has_room = self.tracks.len() < self.most_tracks || self.tracks.contains_key(&track);
        if times.buckets.is_empty() || !has_room {
            return;
        }
        let new = || Columns::new(self.interval_ns, self.most_columns);
        let bands = self.tracks.entry(track).or_insert_with(new).at(at_ns);
        for (index, count) in &times.buckets {
            let band = index.saturating_sub(bucket::index(LOWEST_NS)) / (32 / BANDS_AN_OCTAVE);
            let sum = &mut bands.0[usize::from(band).min(BANDS - 1)];
            *sum = sum.saturating_add(u32::try_from(*count).unwrap_or(u32::MAX));
        }
    }
}
