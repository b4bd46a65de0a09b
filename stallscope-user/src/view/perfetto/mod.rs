//! A trace for Perfetto's viewer: counters for GPUs, devices and processes, and slices for the
//! stalls and for each I/O that the recording has whole.

mod proto;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use self::proto::{Annotation, Counter, Descriptor, EventKind, Packet, TrackEvent};
use crate::{
    analysis::{Analysis, Percentiles, Subject, codes, summary::EventRow},
    model::{Cell, DeviceId, GpuSignal, Interval, Op, OwnerId, SlowIo},
    units,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Verdict,
    Gpu(u32),
    Device(DeviceId),
    Owner(OwnerId),
}

/// A group, a name within it, and a lane: slices that overlap need a track each.
type Track = (Group, &'static str, usize);

pub struct Exporter<W> {
    output: W,
    ids: BTreeMap<Track, u64>,
    lane_ends_ns: BTreeMap<(Group, &'static str), Vec<u64>>,
    /// The rates that the last interval set, which have to return to zero.
    rates: BTreeSet<Track>,
}

impl<W: Write> Exporter<W> {
    pub fn new(output: W) -> Self {
        Self { output, ids: BTreeMap::new(), lane_ends_ns: BTreeMap::new(), rates: BTreeSet::new() }
    }

    /// `analysis` has absorbed `interval`.
    pub fn add(&mut self, analysis: &Analysis, interval: &Interval) -> io::Result<()> {
        let (scope, counts) = (&analysis.scope, &interval.counts);
        let samples = interval.gpu_samples.iter().filter(|sample| {
            sample.signal == GpuSignal::Utilization && scope.gpus.contains(&sample.gpu)
        });
        for sample in samples {
            self.count(
                analysis,
                (Group::Gpu(sample.gpu), "busy, %", 0),
                sample.start_ns,
                sample.value as f64 / 10.0,
            )?;
        }

        let cells = || scope.keyed_cells(counts, Subject::Selected).map(|(cell, ..)| cell.owner);
        let owners: BTreeSet<OwnerId> = cells()
            .chain(scope.keyed_waits(counts, Subject::Selected).map(|(cell, _)| cell.owner))
            .collect();
        let subjects = scope.devices.iter().map(|id| (Group::Device(*id), Subject::Device(*id)));
        let (seconds, mut stale) = (
            (interval.end_ns - interval.start_ns).max(1) as f64 / 1e9,
            std::mem::take(&mut self.rates),
        );
        for (group, subject) in
            subjects.chain(owners.into_iter().map(|id| (Group::Owner(id), Subject::Owner(id))))
        {
            for (op, rate, tail) in [
                (Op::Read, "read, bytes/s", "read p99, µs"),
                (Op::Write, "written, bytes/s", "write p99, µs"),
            ] {
                let stats = scope.stats_with_waits(counts, subject, op);
                let Some(times) = Percentiles::in_microseconds_of(&stats.latency_ns) else {
                    continue;
                };
                self.count(
                    analysis,
                    (group, rate, 0),
                    interval.start_ns,
                    stats.bytes as f64 / seconds,
                )?;
                self.count(analysis, (group, tail, 0), interval.start_ns, times.p99 as f64)?;
                stale.remove(&(group, rate, 0));
                self.rates.insert((group, rate, 0));
            }
        }
        stale
            .into_iter()
            .try_for_each(|track| self.count(analysis, track, interval.start_ns, 0.0))?;

        let slowest = counts.io.iter().flat_map(|(cell, stats)| {
            stats.slowest.iter().map(move |io| ("slowest I/O", cell, io))
        });
        let sampled =
            interval.sampled.iter().map(|sampled| ("sampled I/O", &sampled.cell, &sampled.io));
        let is_shown = |cell: &Cell| !cell.nested && scope.devices.contains(&cell.device);
        let mut ios: Vec<_> =
            slowest.chain(sampled).filter(|(_, cell, _)| is_shown(cell)).collect();
        ios.sort_by_key(|(.., io)| io.ended_ns.saturating_sub(io.latency_ns));
        ios.into_iter().try_for_each(|(track, cell, io)| self.add_io(analysis, track, cell, io))?;

        for event in interval.events.iter().filter(|event| analysis.shows_event(event)) {
            let id = self.id(analysis, (Group::Device(event.device), "events", 0), false)?;
            let name = Some(EventRow::new(analysis, event).description);
            self.write(
                event.at_ns,
                TrackEvent { name, ..TrackEvent::new(EventKind::Instant, id) },
            )?;
        }
        Ok(())
    }

    pub fn finish(mut self, analysis: &Analysis) -> io::Result<()> {
        let summary = analysis.summary();
        let ns = |seconds: f64| (seconds * 1e9) as u64;
        self.slice(
            analysis,
            (Group::Verdict, "verdict"),
            [0, analysis.totals.end_ns],
            summary.verdict.sentence,
            Vec::new(),
        )?;
        for job in &summary.jobs {
            for episode in &job.episodes {
                let details = vec![
                    Annotation::text("job", &job.name),
                    Annotation::text("gpu_idle", &units::percent(Some(episode.gpu_idle))),
                ];
                let span = [ns(episode.offset_s), ns(episode.offset_s + episode.duration_s)];
                self.slice(
                    analysis,
                    (Group::Verdict, "stalls"),
                    span,
                    format!("stall: {}", episode.cause.name()),
                    details,
                )?;
            }
        }
        self.output.flush()
    }

    fn add_io(
        &mut self,
        analysis: &Analysis,
        track: &'static str,
        cell: &Cell,
        io: &SlowIo,
    ) -> io::Result<()> {
        let mut details = vec![
            Annotation::text(
                "device",
                analysis
                    .catalog
                    .device_name(io.request.map_or(io.device, |request| request.device)),
            ),
            Annotation::number("sector", io.sector),
            Annotation::number("bytes", io.bytes.into()),
        ];
        details.extend(io.device_ns.map(|ns| Annotation::number("device_ns", ns)));
        details.extend(codes::block_error(io.status).map(|error| Annotation::text("error", error)));
        let span = [io.ended_ns.saturating_sub(io.latency_ns), io.ended_ns];
        self.slice(
            analysis,
            (Group::Owner(cell.owner), track),
            span,
            units::op(cell.op).into(),
            details,
        )
    }

    fn slice(
        &mut self,
        analysis: &Analysis,
        key: (Group, &'static str),
        [start_ns, end_ns]: [u64; 2],
        name: String,
        annotations: Vec<Annotation>,
    ) -> io::Result<()> {
        let ends_ns = self.lane_ends_ns.entry(key).or_default();
        let lane =
            ends_ns.iter().position(|taken_ns| *taken_ns < start_ns).unwrap_or(ends_ns.len());
        ends_ns.resize(ends_ns.len().max(lane + 1), 0);
        ends_ns[lane] = end_ns;
        let id = self.id(analysis, (key.0, key.1, lane), false)?;
        self.write(
            start_ns,
            TrackEvent { name: Some(name), annotations, ..TrackEvent::new(EventKind::Begin, id) },
        )?;
        self.write(end_ns, TrackEvent::new(EventKind::End, id))
    }

    fn count(
        &mut self,
        analysis: &Analysis,
        track: Track,
        at_ns: u64,
        value: f64,
    ) -> io::Result<()> {
        let id = self.id(analysis, track, true)?;
        self.write(
            at_ns,
            TrackEvent { value: Some(value), ..TrackEvent::new(EventKind::Counter, id) },
        )
    }

    /// Describes a track, and its group, before the first use. A group is the track with no name.
    fn id(&mut self, analysis: &Analysis, track: Track, is_counter: bool) -> io::Result<u64> {
        if let Some(id) = self.ids.get(&track) {
            return Ok(*id);
        }
        let (group, name, _) = track;
        let parent =
            (!name.is_empty()).then(|| self.id(analysis, (group, "", 0), false)).transpose()?;
        let (id, Analysis { catalog, header, .. }) = (self.ids.len() as u64 + 1, analysis);
        let name = match group {
            _ if !name.is_empty() => name.to_owned(),
            Group::Verdict => {
                format!("{} from {}", header.host, units::timestamp(header.started_unix_ns))
            }
            Group::Gpu(index) => format!("GPU {index}"),
            Group::Device(id) => catalog.device_name(id).to_owned(),
            Group::Owner(id) => {
                let named = format!("{} {}", catalog.name(id), units::list(id.pid()));
                [named]
                    .into_iter()
                    .chain(catalog.identity(id).phrases())
                    .collect::<Vec<_>>()
                    .join(", ")
            }
        };
        self.ids.insert(track, id);
        let descriptor = Descriptor { id, name, parent, counter: is_counter.then_some(Counter {}) };
        self.output.write_all(
            &Packet { descriptor: Some(descriptor), ..Packet::default() }.in_a_trace(),
        )?;
        Ok(id)
    }

    fn write(&mut self, at_ns: u64, event: TrackEvent) -> io::Result<()> {
        self.output.write_all(
            &Packet { timestamp: Some(at_ns), event: Some(event), ..Packet::default() }
                .in_a_trace(),
        )
    }
}
