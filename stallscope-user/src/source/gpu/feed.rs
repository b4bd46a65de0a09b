//! Adds the GPUs to each interval. NVML calls can hang, so they run on threads that nothing waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::mpsc::{Receiver, sync_channel},
    thread,
    time::{Duration, Instant},
};

use super::{
    library,
    report::{Reading, Report},
};
use crate::model::{Gpu, GpuContext, GpuSample, GpuSignal, Interval, OwnerId};
use crate::source::{clock::Clock, error::Error, process::table::ProcessTable};

/// A driver without persistence mode takes seconds to start.
const START_PATIENCE: Duration = Duration::from_secs(15);
/// How long a call may take before the user is told.
const CALL_PATIENCE: Duration = Duration::from_secs(2);

struct Watched {
    gpu: Gpu,
    /// None once no more is expected.
    heard_at: Option<Instant>,
}

pub struct GpuFeed {
    reports: Receiver<Report>,
    /// A report that `select` took early.
    first: Option<Report>,
    /// None once NVML has started, or failed to, or its delay has been noted.
    starting_since: Option<Instant>,
    gpus: BTreeMap<u32, Watched>,
    selected: BTreeSet<u32>,
    /// None until a selected GPU has been held.
    selected_holders: Option<BTreeSet<OwnerId>>,
    noted: BTreeSet<String>,
    /// The driver's buffer of samples outlasts NVML's handle, so a new one gives old samples again.
    covered_until_ns: BTreeMap<(u32, GpuSignal), u64>,
}

impl GpuFeed {
    pub fn start(library: Option<PathBuf>, releases: bool) -> Self {
        let (sender, reports) = sync_channel(4096);
        thread::spawn(move || library::run(library.as_deref(), releases, &sender));
        Self {
            reports,
            first: None,
            starting_since: Some(Instant::now()),
            gpus: BTreeMap::new(),
            selected: BTreeSet::new(),
            selected_holders: None,
            noted: BTreeSet::new(),
            covered_until_ns: BTreeMap::new(),
        }
    }

    /// Resolves `--gpu`. Only then does the trace wait for NVML to start.
    pub fn select(&mut self, names: &[String]) -> Result<BTreeSet<u32>, Error> {
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        let gpus = match self.reports.recv_timeout(START_PATIENCE) {
            Ok(Report::Inventory(gpus)) => gpus,
            Ok(Report::Unavailable(reason)) => return Err(Error::NoGpuDriver(reason)),
            _ => return Err(Error::NoGpuDriver("it does not answer; see `nvidia-smi`".into())),
        };
        for name in names {
            let is_named = |index: u32, gpu: &Gpu| {
                name.parse() == Ok(index)
                    || gpu.uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(name))
            };
            let found = gpus.iter().find(|(index, gpu)| is_named(**index, gpu));
            let known = || match gpus.len() {
                0 => "none".into(),
                count => format!("0 to {}", count - 1),
            };
            let (index, _) =
                found.ok_or_else(|| Error::NoGpu { name: name.clone(), known: known() })?;
            self.selected.insert(*index);
        }
        self.first = Some(Report::Inventory(gpus));
        Ok(self.selected.clone())
    }

    pub fn has_selection(&self) -> bool {
        !self.selected.is_empty()
    }

    /// None until a selected GPU has been held.
    pub fn selected_are_in_use(&self, processes: &ProcessTable) -> Option<bool> {
        Some(self.selected_holders.as_ref()?.iter().any(|holder| processes.is_alive(*holder)))
    }

    /// Moves what has been reported so far into `interval`.
    pub fn collect(&mut self, interval: &mut Interval, processes: &ProcessTable, clock: Clock) {
        while let Some(report) = self.first.take().or_else(|| self.reports.try_recv().ok()) {
            self.starting_since = None;
            match report {
                Report::Unavailable(why) => self.note(interval, format!("no GPU data: {why}")),
                Report::Inventory(gpus) => {
                    let watch =
                        |gpu: &Gpu| Watched { gpu: gpu.clone(), heard_at: Some(Instant::now()) };
                    self.gpus = gpus.iter().map(|(index, gpu)| (*index, watch(gpu))).collect();
                    interval.gpus.extend(gpus);
                }
                Report::Released => self.gpus.clear(),
                Report::Reading(index, reading) => {
                    self.take_reading(interval, index, reading, processes, clock)
                }
            }
        }
        self.note_silences(interval);
    }

    fn take_reading(
        &mut self,
        interval: &mut Interval,
        index: u32,
        reading: Reading,
        processes: &ProcessTable,
        clock: Clock,
    ) {
        for sample in reading.samples {
            let covered_ns = self.covered_until_ns.entry((index, sample.signal)).or_default();
            let start_ns = clock.since_start(sample.start_ns).max(*covered_ns);
            let end_ns = clock.since_start(sample.end_ns);
            if end_ns > start_ns {
                *covered_ns = end_ns;
                interval.gpu_samples.push(GpuSample { start_ns, end_ns, ..sample });
            }
        }
        for (pid, context) in reading.contexts {
            let Some(owner) = processes.find(pid) else {
                self.note(interval, format!("GPU {index} is held by a PID that this node does not have, so that context is attributed to no process"));
                continue;
            };
            if self.selected.contains(&index) {
                let holders = self.selected_holders.get_or_insert_default();
                holders.retain(|holder| processes.is_alive(*holder));
                holders.insert(owner);
            }
            let seen_ns = clock.since_start(context.seen_ns);
            interval.gpu_contexts.push(GpuContext { owner, seen_ns, ..context });
        }
        if let Some(reasons) = reading.throttle_reasons {
            *interval.counts.gpu_throttles.entry(index).or_default() |= reasons;
        }
        for note in reading.notes {
            self.note(interval, note);
        }
        let Some(watched) = self.gpus.get_mut(&index) else { return };
        watched.heard_at = (!reading.is_last).then(Instant::now);
        self.set_problem(interval, index, reading.problem);
    }

    fn note_silences(&mut self, interval: &mut Interval) {
        let is_late = |since: &mut Instant| since.elapsed() > CALL_PATIENCE;
        if self.starting_since.take_if(is_late).is_some() {
            self.note(interval, "no GPU data yet: NVML is slow to start, or hangs".into());
        }
        let silent = self
            .gpus
            .iter_mut()
            .filter_map(|(index, watched)| watched.heard_at.take_if(is_late).and(Some(*index)));
        for index in Vec::from_iter(silent) {
            self.set_problem(interval, index, Some("an NVML call hangs".into()));
        }
    }

    fn set_problem(&mut self, interval: &mut Interval, index: u32, problem: Option<String>) {
        let Some(watched) = self.gpus.get_mut(&index) else { return };
        if watched.gpu.problem != problem {
            watched.gpu.problem = problem.clone();
            interval.gpus.insert(index, watched.gpu.clone());
            if let Some(problem) = problem {
                self.note(interval, format!("GPU {index}'s utilization is unknown: {problem}"));
            }
        }
    }

    fn note(&mut self, interval: &mut Interval, note: String) {
        if self.noted.insert(note.clone()) {
            interval.notes.push(note);
        }
    }
}
