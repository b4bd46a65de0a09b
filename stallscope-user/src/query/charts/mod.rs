//! The whole trace in columns, for the text's timeline and the page's charts.

pub mod flame;

use std::ops::Range;

use serde::Serialize;

use super::{rows::waits::WaitKind, trace::Trace};
use crate::model::{Histogram, SECOND_NS};
use crate::store::{Bands, Columns, Mean, Track};

/// Waits that add up to less of a stall cannot be its cause, and would crowd the first charts.
const LEAST_OF_A_STALL: f64 = 0.1;

pub struct Overview {
    pub column_ns: u64,
    pub read_latency_ns: Vec<Histogram>,
    /// The utilization of each GPU that is shown.
    pub gpus: Vec<(u32, Vec<Option<f64>>)>,
}

pub struct Chart {
    pub of: ChartOf,
    pub column_s: f64,
    pub content: Content,
}

pub enum ChartOf {
    Reads,
    /// The idlest of so many GPUs.
    Gpus(usize),
    Writes,
    /// The threads' own waits, and whether they take up a good part of any stall.
    Waits {
        kind: WaitKind,
        in_stall: bool,
    },
    Device(String),
    Target(String),
    GpuReads {
        gpu: u32,
        rank: Option<u32>,
    },
    Gpu(u32),
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Content {
    /// Each column is empty, or its first band and the counts from there up.
    Heat { columns: Vec<Vec<u32>> },
    /// In percent.
    Busy { busy: Vec<Option<u8>> },
}

impl Trace {
    pub fn overview(&self, most_columns: usize) -> Overview {
        let timeline = self.store.timeline();
        let joined = timeline.reads.values.len().div_ceil(most_columns).next_power_of_two();
        let Columns { column_ns, values, .. } =
            timeline.reads.widened(joined as u64 * timeline.reads.column_ns);
        let of_gpu = |&gpu: &u32| {
            let mut shares = self.utilization(gpu, column_ns);
            shares.resize(values.len(), None);
            (gpu, shares)
        };
        let gpus = self.shown_gpus().iter().map(of_gpu).collect();
        let read_latency_ns = values.into_iter().map(|reads| reads.latency_ns).collect();
        Overview { column_ns, gpus, read_latency_ns }
    }

    /// Empty unless the store keeps heatmaps.
    pub fn charts(&self) -> Vec<Chart> {
        let Some(heatmaps) = self.store.heatmaps() else { return Vec::new() };
        let interval_ns = self.header().interval_ns;
        let joined =
            (self.end_ns() / interval_ns / heatmaps.most_columns as u64 + 1).next_power_of_two();
        let column_ns = joined * interval_ns;
        let heat = |track: Track| {
            let columns = heatmaps.tracks.get(&track)?.widened(column_ns).values;
            (!columns.is_empty())
                .then(|| Content::Heat { columns: columns.iter().map(trimmed).collect() })
        };
        let gpus = Vec::from_iter(self.store.scope().gpus_in_use());
        let mut charts = vec![(ChartOf::Reads, heat(Track::Reads))];
        let stalls = self.stall_spans();
        for (kind, track) in [
            (WaitKind::Read, Track::ReadWaits),
            (WaitKind::Write, Track::WriteWaits),
            (WaitKind::Metadata, Track::MetadataWaits),
        ] {
            let in_stall = stalls.iter().any(|span| {
                let time_ns = |track| heatmaps.tracks[&track].sum_touching(span.clone()).total_ns();
                // The chart of reads shows most waits for a read already.
                let shown_ns = if track == Track::ReadWaits { time_ns(Track::Reads) } else { 0.0 };
                let least_ns = LEAST_OF_A_STALL * (span.end - span.start) as f64;
                time_ns(track) > least_ns.max(2.0 * shown_ns)
            });
            charts.push((ChartOf::Waits { kind, in_stall }, heat(track)));
        }
        charts.push((ChartOf::Gpus(gpus.len()), self.idlest(&gpus, column_ns)));
        for &gpu in gpus.iter().filter(|_| gpus.len() > 1) {
            let holder = self.store.scope().attribution.ranks_on(gpu).next();
            let rank = holder.and_then(|id| self.store.catalog().rank(id));
            charts.push((ChartOf::GpuReads { gpu, rank }, heat(Track::Gpu(gpu))));
            charts.push((ChartOf::Gpu(gpu), self.idlest(&[gpu], column_ns)));
        }
        for &track in heatmaps.tracks.keys() {
            let of = match track {
                Track::Writes => ChartOf::Writes,
                Track::Device(id) => ChartOf::Device(self.device_name(id).to_owned()),
                Track::Target(target) => ChartOf::Target(self.target_name(target)),
                _ => continue,
            };
            charts.push((of, heat(track)));
        }
        let column_s = column_ns as f64 / 1e9;
        let chart = |(of, content): (_, Option<_>)| Some(Chart { of, column_s, content: content? });
        charts.into_iter().filter_map(chart).collect()
    }

    /// Of every job's stalls. The whole trace is one too, for a job that loses a little throughout.
    fn stall_spans(&self) -> Vec<Range<u64>> {
        let whole = self.store.totals().start_ns..self.end_ns();
        let episodes =
            self.store.traced_jobs().flat_map(|job| self.timeline(job).episodes(whole.clone()));
        episodes.map(|one| one.start_ns..one.end_ns).chain([whole.clone()]).collect()
    }

    fn utilization(&self, gpu: u32, column_ns: u64) -> Vec<Option<f64>> {
        let means = self.store.timeline().utilization.get(&gpu).into_iter();
        means.flat_map(|means| means.widened(column_ns).values).map(Mean::share).collect()
    }

    /// A GPU counts only while a rank holds it: otherwise it is idle, but waits for nothing.
    fn idlest(&self, gpus: &[u32], column_ns: u64) -> Option<Content> {
        let while_held = |&gpu: &u32| {
            let holders = self.store.scope().attribution.ranks_on(gpu);
            let spans = Vec::from_iter(holders.map(|rank| {
                let held = self.store.catalog().holdings[&rank][&gpu];
                // NVML lists the holders about once a second.
                held.first_seen_ns.saturating_sub(SECOND_NS) / column_ns
                    ..=(held.last_seen_ns + SECOND_NS) / column_ns
            }));
            let is_held = |index| spans.iter().any(|span| span.contains(&index));
            let shares = (0..).zip(self.utilization(gpu, column_ns));
            shares.map(|(index, share)| share.filter(|_| is_held(index))).collect()
        };
        let shares = idlest_in_each_column(gpus.iter().map(while_held));
        let percent = |share: f64| (100.0 * share).round() as u8;
        let busy = Vec::from_iter(shares.iter().map(|share| share.map(percent)));
        (!busy.is_empty()).then_some(Content::Busy { busy })
    }
}

/// Takes each GPU's utilization by column, and gives the lowest that is known in each.
pub fn idlest_in_each_column(gpus: impl Iterator<Item = Vec<Option<f64>>>) -> Vec<Option<f64>> {
    let mut idlest = Vec::new();
    for shares in gpus {
        idlest.resize(idlest.len().max(shares.len()), None);
        for (lowest, share) in idlest.iter_mut().zip(shares) {
            *lowest = [*lowest, share].into_iter().flatten().reduce(f64::min);
        }
    }
    idlest
}

fn trimmed(Bands(bands): &Bands) -> Vec<u32> {
    let is_used = |count: &u32| *count != 0;
    let ends = bands.iter().position(is_used).zip(bands.iter().rposition(is_used));
    ends.map_or(Vec::new(), |(first, last)| [&[first as u32], &bands[first..=last]].concat())
}
