//! A trace for Perfetto's viewer: counters for GPUs, devices and processes, and slices for the
//! stalls and for each I/O that the recording has whole.

mod proto;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use self::proto::{Annotation, Counter, Descriptor, EventKind, Packet, TrackEvent};
use super::units;
use crate::model::{DeviceId, Interval, Op, OwnerId, SlowIo, timestamp};
use crate::query::{Subject, Trace, codes};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Verdict,
    Gpu(u32),
    Device(DeviceId),
    Owner(OwnerId),
}

/// A group, a name within it, and an index: slices that overlap need a track each.
type Track = (Group, &'static str, usize);

pub struct Exporter<W> {
    output: W,
    ids: BTreeMap<Track, u64>,
    track_ends_ns: BTreeMap<(Group, &'static str), Vec<u64>>,
    /// The rates that the last interval set, which have to return to zero.
    rates: BTreeSet<Track>,
}

impl<W: Write> Exporter<W> {
    pub fn new(output: W) -> Self {
        let (ids, track_ends_ns, rates) = Default::default();
        Self { output, ids, track_ends_ns, rates }
    }

    /// `trace` has absorbed `interval`.
    pub fn add(&mut self, trace: &Trace, interval: &Interval) -> io::Result<()> {
        for (gpu, at_ns, percent) in trace.utilization_percent(interval) {
            self.count(trace, (Group::Gpu(gpu), "busy, %", 0), at_ns, percent)?;
        }
        let (start_ns, mut stale) = (interval.start_ns, std::mem::take(&mut self.rates));
        for (subject, op, figures) in trace.flows(interval) {
            let (group, times) = match (subject, figures.latency_us) {
                (Subject::Device(id), Some(times)) => (Group::Device(id), times),
                (Subject::Owner(id), Some(times)) => (Group::Owner(id), times),
                _ => continue,
            };
            let (rate, tail) = match op {
                Op::Read => ("read, bytes/s", "read p99, µs"),
                _ => ("written, bytes/s", "write p99, µs"),
            };
            self.count(trace, (group, rate, 0), start_ns, figures.bytes_per_s as f64)?;
            self.count(trace, (group, tail, 0), start_ns, times.p99 as f64)?;
            stale.remove(&(group, rate, 0));
            self.rates.insert((group, rate, 0));
        }
        stale.into_iter().try_for_each(|track| self.count(trace, track, start_ns, 0.0))?;
        for (is_slowest, cell, io) in trace.single_ios(interval) {
            let track =
                (Group::Owner(cell.owner), if is_slowest { "slowest I/O" } else { "sampled I/O" });
            let span = [io.started_ns(), io.ended_ns];
            self.slice(trace, track, span, units::op(cell.op).into(), details(trace, io))?;
        }
        self.add_cuda(trace, interval)?;
        for (event, row) in trace.events(interval) {
            let id = self.id(trace, (Group::Device(event.device), "events", 0), false)?;
            let instant = TrackEvent::new(EventKind::Instant, id);
            self.write(event.at_ns, TrackEvent { name: Some(row.description), ..instant })?;
        }
        Ok(())
    }

    fn add_cuda(&mut self, trace: &Trace, interval: &Interval) -> io::Result<()> {
        for (rank, cuda) in trace.cuda_rows(interval) {
            let rate = |bytes_per_s: Option<u64>| bytes_per_s.map(|rate| rate as f64);
            let percent = |share: Option<f64>| share.map(|share| 100.0 * share);
            for (name, value) in [
                ("to the GPU, bytes/s", rate(cuda.h2d_bytes_per_s)),
                ("to the host, bytes/s", rate(cuda.d2h_bytes_per_s)),
                ("launches/s", cuda.launches_per_s),
                ("in launches, %", percent(cuda.launch_wait)),
                ("in synchronize, %", percent(cuda.sync_wait)),
                ("collectives/s", cuda.collectives_per_s),
                ("cuFile reads, bytes/s", rate(cuda.cufile_read_bytes_per_s)),
            ] {
                let track = (Group::Owner(rank), name, 0);
                // A track begins with its first call.
                if let Some(value) =
                    value.filter(|value| *value > 0.0 || self.ids.contains_key(&track))
                {
                    self.count(trace, track, interval.start_ns, value)?;
                }
            }
        }
        for arrival in trace.arrivals(interval) {
            let (track, span) = (
                (Group::Owner(arrival.owner), "collectives"),
                [arrival.arrived_ns, arrival.released_ns],
            );
            self.slice(trace, track, span, "from arrival to release".into(), Vec::new())?;
        }
        Ok(())
    }

    pub fn finish(mut self, trace: &Trace) -> io::Result<()> {
        let summary = trace.summary();
        let ns = |seconds: f64| (seconds * 1e9) as u64;
        let (whole, verdict) = ([0, trace.end_ns()], summary.verdict.to_string());
        self.slice(trace, (Group::Verdict, "verdict"), whole, verdict, Vec::new())?;
        for job in &summary.jobs {
            for episode in &job.episodes {
                let details = vec![
                    Annotation::text("job", &job.name),
                    Annotation::text("gpu_idle", &units::percent(episode.gpu_idle)),
                ];
                let span = [ns(episode.offset_s), ns(episode.offset_s + episode.duration_s)];
                let name = format!("stall: {}", episode.cause);
                self.slice(trace, (Group::Verdict, "stalls"), span, name, details)?;
            }
        }
        self.output.flush()
    }

    fn slice(
        &mut self,
        trace: &Trace,
        key: (Group, &'static str),
        [start_ns, end_ns]: [u64; 2],
        name: String,
        annotations: Vec<Annotation>,
    ) -> io::Result<()> {
        let ends_ns = self.track_ends_ns.entry(key).or_default();
        let index =
            ends_ns.iter().position(|taken_ns| *taken_ns < start_ns).unwrap_or(ends_ns.len());
        ends_ns.resize(ends_ns.len().max(index + 1), 0);
        ends_ns[index] = end_ns;
        let id = self.id(trace, (key.0, key.1, index), false)?;
        let begin = TrackEvent::new(EventKind::Begin, id);
        self.write(start_ns, TrackEvent { name: Some(name), annotations, ..begin })?;
        self.write(end_ns, TrackEvent::new(EventKind::End, id))
    }

    fn count(&mut self, trace: &Trace, track: Track, at_ns: u64, value: f64) -> io::Result<()> {
        let counter = TrackEvent::new(EventKind::Counter, self.id(trace, track, true)?);
        self.write(at_ns, TrackEvent { value: Some(value), ..counter })
    }

    /// Describes a track, and its group, before the first use. A group is the track with no name.
    fn id(&mut self, trace: &Trace, track: Track, is_counter: bool) -> io::Result<u64> {
        if let Some(id) = self.ids.get(&track) {
            return Ok(*id);
        }
        let (group, name, _) = track;
        let parent =
            (!name.is_empty()).then(|| self.id(trace, (group, "", 0), false)).transpose()?;
        let (id, header) = (self.ids.len() as u64 + 1, trace.header());
        let name = match group {
            _ if !name.is_empty() => name.to_owned(),
            Group::Verdict => {
                format!("{} from {}", header.host, timestamp(header.started_unix_ns))
            }
            Group::Gpu(index) => format!("GPU {index}"),
            Group::Device(id) => trace.device_name(id).to_owned(),
            Group::Owner(id) => {
                let named = format!("{} {}", trace.name(id), units::list(id.pid()));
                [vec![named], trace.identity(id).phrases()].concat().join(", ")
            }
        };
        self.ids.insert(track, id);
        let descriptor = Descriptor { id, name, parent, counter: is_counter.then_some(Counter {}) };
        let packet = Packet { descriptor: Some(descriptor), ..Packet::default() };
        self.output.write_all(&packet.in_a_trace())?;
        Ok(id)
    }

    fn write(&mut self, at_ns: u64, event: TrackEvent) -> io::Result<()> {
        let packet = Packet { timestamp: Some(at_ns), event: Some(event), ..Packet::default() };
        self.output.write_all(&packet.in_a_trace())
    }
}

fn details(trace: &Trace, io: &SlowIo) -> Vec<Annotation> {
    let mut details = vec![
        Annotation::text("device", trace.device_name(io.served_on())),
        Annotation::number("sector", io.sector),
        Annotation::number("bytes", io.bytes.into()),
    ];
    details.extend(io.device_ns.map(|ns| Annotation::number("device_ns", ns)));
    details.extend(codes::block_error(io.status).map(|error| Annotation::text("error", error)));
    details
}
