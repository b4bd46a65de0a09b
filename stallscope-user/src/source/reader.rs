//! Drains the ring buffers and closes intervals. It never waits for the output.

use std::{collections::BTreeMap, ops::Range, pin::pin, sync::mpsc, time::Duration};

use stallscope_common::{Counter, NameKind, Process, Record, process_flags::EXITED};
use tokio::{
    sync::mpsc::Sender,
    time::{Instant, sleep_until},
};

use super::{
    aggregator::Aggregator,
    bpf::{c_text, cpu_rings::CpuRecord},
    clock::Clock,
    cuda::feed::CudaFeed,
    error::Error,
    gpu::feed::GpuFeed,
    orders::{Order, Orders},
    probes::Probes,
    process::table::ProcessTable,
    python::feed::PythonFeed,
    user::{
        anonymizer::Anonymizer,
        caller::{Caller, tracer_pid},
    },
};
use crate::model::{
    Activity, Blocked, Device, DeviceId, Interval, Losses, OwnerId, Recent, SECOND_NS, ThreadId,
};

/// The kernel side never wakes the reader: that would cost more than all the rest. The pause
/// shrinks as the rings fill.
const DRAIN_EVERY_NS: Range<u64> = 1_000_000..125_000_000;
const AIMED_FULLNESS: f64 = 0.4;
/// For the polls that cost more than a system call or two.
const POLL_EVERY_NS: u64 = SECOND_NS / 2;
/// Each process takes some kilobytes in an interval, and several intervals are held at once.
const MOST_EXITS_AN_INTERVAL: usize = 1024;
const BLOCKED_LISTED: usize = 64;

pub struct Reader {
    probes: Probes,
    gpus: GpuFeed,
    pub(super) cuda: Option<CudaFeed>,
    pub(super) python: Option<PythonFeed>,
    /// In a trace for a user.
    anonymizer: Option<Anonymizer>,
    clock: Clock,
    interval_ns: u64,
    duration_ns: u64,
    /// An interval in which many processes have exited may end early.
    pub(super) closes_early: bool,
    exits: usize,
    aggregator: Aggregator,
    processes: ProcessTable,
    threads: BTreeMap<ThreadId, Activity>,
    threads_read_ns: u64,
    missed_process_changes: u64,
    named_devices: Recent<DeviceId>,
    named_target_controllers: Recent<u32>,
    losses: Losses,
    pause_ns: u64,
    closed_ns: u64,
    polled_ns: u64,
    orders: Orders,
    /// No exit ends the trace: a pod can come back, and a user can start another process.
    pub(super) outlasts_selection: bool,
    sender: Sender<Interval>,
    /// What the queue had no room for.
    backlog: Option<Interval>,
}

impl Reader {
    pub(super) fn new(
        probes: Probes,
        gpus: GpuFeed,
        caller: Option<&Caller>,
        clock: Clock,
        interval: Duration,
        duration: Option<Duration>,
        sender: Sender<Interval>,
    ) -> Self {
        let mut reader = Self {
            losses: probes.losses(),
            probes,
            gpus,
            cuda: None,
            python: None,
            anonymizer: caller.map(|_| Anonymizer::default()),
            clock,
            interval_ns: interval.as_nanos() as u64,
            duration_ns: duration.map_or(u64::MAX, |duration| duration.as_nanos() as u64),
            closes_early: false,
            exits: 0,
            aggregator: Aggregator::new(clock),
            processes: ProcessTable::new(clock, tracer_pid(caller)),
            threads: BTreeMap::new(),
            threads_read_ns: 0,
            missed_process_changes: 0,
            named_devices: Recent::default(),
            named_target_controllers: Recent::default(),
            pause_ns: DRAIN_EVERY_NS.start,
            closed_ns: 0,
            polled_ns: 0,
            orders: Orders::new(),
            outlasts_selection: false,
            sender,
            backlog: None,
        };
        // What ended while the probes were still being attached is not part of the trace.
        let mut add_if_later = |record: Record| {
            if record.ended_ns() >= clock.monotonic_ns {
                reader.aggregator.add(record);
            }
        };
        reader.probes.cpu_rings.drain(|record| match record {
            CpuRecord::Block(compact) => add_if_later(Record::Block(&compact.into())),
            CpuRecord::Wait(wait) => add_if_later(Record::Wait(wait)),
        });
        reader.probes.drain_records(add_if_later);
        reader.drain();
        reader
    }

    pub(super) fn processes(&self) -> &ProcessTable {
        &self.processes
    }

    pub(super) fn select_trees(&mut self, pids: &[u32], has_command: bool) -> Result<(), Error> {
        self.processes.expects_command = has_command;
        self.processes.settle_credentials();
        if let Some(pid) = pids.iter().find(|pid| !self.processes.select_tree(**pid)) {
            return Err(Error::NoProcess(*pid));
        }
        self.drain();
        if !pids.is_empty() {
            self.probes.list_existing_threads()?;
        }
        // What threads did while the probes were being attached is not part of the trace.
        self.read_threads();
        self.threads.clear();
        Ok(())
    }

    /// With `follows_names`, a pod or a job is selected by its name.
    pub(super) fn orders(&mut self, follows_names: bool) -> mpsc::Sender<Order> {
        self.outlasts_selection = follows_names;
        if self.gpus.has_selection() || follows_names {
            self.processes.announce_all();
        }
        self.orders.sender.clone()
    }

    /// Runs until `stop`, the duration's end, the last selected exit, or the feed's drop.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut stop = pin!(stop);
        loop {
            let close_ns =
                ((self.closed_ns / self.interval_ns + 1) * self.interval_ns).min(self.duration_ns);
            let pause_ns = close_ns.saturating_sub(self.clock.elapsed_ns()).min(self.pause_ns);
            tokio::select! {
                () = sleep_until(Instant::now() + Duration::from_nanos(pause_ns)) => {}
                () = &mut stop => break,
                () = self.sender.closed() => return,
            }
            let growth = (AIMED_FULLNESS / self.drain()).min(1.5);
            self.pause_ns = ((self.pause_ns as f64 * growth) as u64)
                .clamp(DRAIN_EVERY_NS.start, DRAIN_EVERY_NS.end);
            // The first look at the GPUs' contexts takes a moment.
            let knows_jobs = self.closed_ns >= SECOND_NS;
            self.orders.follow(&mut self.probes, &self.processes, self.cuda.as_ref(), knows_jobs);
            let now_ns = self.clock.elapsed_ns();
            if now_ns >= self.duration_ns || self.selection_has_exited() {
                break;
            }
            if now_ns >= close_ns || self.closes_early && self.exits > MOST_EXITS_AN_INTERVAL {
                self.close(false);
            } else if now_ns >= self.threads_read_ns + POLL_EVERY_NS {
                // Frees the kernel side's tables, however long the interval is.
                self.take_overflow();
                self.read_threads();
            }
            if self.backlog.is_some()
                && let Ok(room) = self.sender.try_reserve()
            {
                room.send(self.backlog.take().expect("checked above"));
            }
        }
        self.close(true);
        let mut last = self.backlog.take().expect("an interval has just been closed");
        if self.duration_ns != u64::MAX && self.selection_has_exited() {
            let note = "the trace ended before its duration, when the last selected process exited";
            last.notes.push(note.into());
        }
        let Self { sender, probes, gpus, cuda, python, .. } = self;
        // Detaching takes a while, and a blocked output must not keep the probes attached.
        drop((gpus, python));
        let (_, ()) =
            tokio::join!(async move { sender.send(last).await }, async { drop((cuda, probes)) });
    }

    fn selection_has_exited(&self) -> bool {
        let states =
            [self.processes.selected_are_alive(), self.gpus.selected_are_in_use(&self.processes)];
        !self.outlasts_selection && states.contains(&Some(false)) && !states.contains(&Some(true))
    }

    /// Records first, so that every owner in them is among the processes read after.
    /// Returns how full the fullest ring was.
    fn drain(&mut self) -> f64 {
        let in_cpu_rings =
            self.probes.cpu_rings.drain(|record| self.aggregator.add_from_cpu_ring(record));
        let fullness =
            self.probes.drain_records(|record| self.aggregator.add(record)).max(in_cpu_rings);
        let add_wakeup = |record: &_| self.aggregator.stretches.add(record, self.clock);
        let fullness = self.probes.drain_wakeups(add_wakeup).max(fullness);
        let mut moves = Vec::new();
        self.probes.drain_names(|name| {
            if name.kind == NameKind::Cgroup as u8 {
                let path = c_text(&name.text[..name.length.into()]);
                moves.push((OwnerId(name.key), name.filesystem, path));
            } else {
                self.aggregator.waits.names.add(name);
            }
        });
        self.aggregator.waits.bound_memory();
        let now_ns = self.clock.elapsed_ns();
        self.probes.followed.adapt(now_ns);
        let if_exited = |process: &Process| (process.flags & EXITED != 0).then_some(process.id);
        let (mut exited, mut any_changed) = (Vec::new(), false);
        let tell_python =
            |process: &Process| self.python.iter().for_each(|python| python.note_change(process));
        self.probes.drain_process_changes(|process| {
            any_changed = true;
            tell_python(process);
            self.processes.update(process, now_ns);
            exited.extend(if_exited(process));
        });
        if any_changed {
            let missed = self.probes.counter(Counter::MissedProcessChanges);
            if std::mem::replace(&mut self.missed_process_changes, missed) != missed {
                let all = self.probes.all_processes();
                exited.extend(all.iter().filter_map(if_exited));
                all.iter().for_each(tell_python);
                self.processes.update_all(all, now_ns);
            }
        }
        for (id, hierarchy, path) in moves {
            self.processes.note_cgroup(id, hierarchy, path);
        }
        self.exits += exited.len();
        exited.into_iter().for_each(|id| self.probes.forget_process(id));
        // The kernel side passes the mark on at each fork, but one can come before the mark.
        self.processes.take_newly_selected().for_each(|pid| _ = self.probes.threads.watch(pid));
        fullness
    }

    fn take_overflow(&mut self) {
        let now_ns = self.clock.elapsed_ns();
        for (key, sums) in self.probes.overflow.take() {
            self.aggregator.add_aggregate(&key, &sums, now_ns);
        }
    }

    /// Returns the threads that have been blocked longest.
    fn read_threads(&mut self) -> Vec<Blocked> {
        self.threads_read_ns = self.clock.elapsed_ns();
        let is_long_gone = |id| !self.processes.knows(id);
        let mut long_waits = self.probes.threads.read(&mut self.threads, is_long_gone);
        long_waits.sort_by_key(|long| std::cmp::Reverse(long.age_ns));
        long_waits.truncate(BLOCKED_LISTED);
        long_waits.iter().map(|long| self.aggregator.waits.blocked(long)).collect()
    }

    fn close(&mut self, is_last: bool) {
        let polls = is_last || self.clock.elapsed_ns() - self.polled_ns >= POLL_EVERY_NS;
        let in_flight = polls.then(|| self.probes.in_flight(self.clock)).flatten();
        self.take_overflow();
        self.drain();
        let blocked = Some(self.read_threads());
        let (end_ns, threads) = (self.threads_read_ns, std::mem::take(&mut self.threads));
        // For the processes that were first seen in the table of threads.
        self.drain();
        self.exits = 0;
        let start_ns = std::mem::replace(&mut self.closed_ns, end_ns);
        let mut interval =
            Interval { start_ns, end_ns, in_flight, blocked, threads, ..Interval::default() };
        self.aggregator.move_into(&mut interval);
        interval.shortest_sleep_ns = self.probes.followed.take_coarsest_ns();
        interval.clock_step_ms = self.clock.step_ms();
        self.gpus.collect(&mut interval, &self.processes, self.clock);
        self.cuda.iter().for_each(|cuda| cuda.collect(&mut interval));
        self.python.iter().for_each(|python| python.collect(&mut interval));
        // The kernel side watches every child of the tracer.
        interval.threads.retain(|thread, _| !self.processes.is_tracers(thread.owner));
        interval.stretches.retain(|stretch| !self.processes.is_tracers(stretch.thread.owner));
        if polls {
            self.polled_ns = end_ns;
            let now = self.probes.losses();
            let before = std::mem::replace(&mut self.losses, now);
            interval.counts.losses.merge(&now.zip(before, u64::saturating_sub));
        }
        self.name_owners_and_devices(&mut interval);
        if let Some(anonymizer) = &mut self.anonymizer {
            if self.processes.has_changed_tree() {
                anonymizer.tell_of_change(&mut interval.notes);
            }
            anonymizer.apply(&mut interval, |id| self.processes.is_visible(id));
            self.processes.settle_credentials();
        }
        if polls {
            self.processes.forget_exited(end_ns);
        }
        match &mut self.backlog {
            Some(backlog) => {
                backlog.merge(interval);
                if polls {
                    backlog.shrink(self.clock.unix_ns + backlog.start_ns);
                }
            }
            None => self.backlog = Some(interval),
        }
    }

    fn name_owners_and_devices(&mut self, interval: &mut Interval) {
        let cells = interval.counts.io.keys();
        let hung = interval.in_flight.iter().flat_map(|seen| &seen.hung);
        let holders = interval.gpu_contexts.iter().map(|context| context.owner);
        let owners = cells.map(|cell| cell.owner).chain(hung.map(|io| io.owner));
        let waiters = interval.counts.waits.keys().map(|cell| cell.owner);
        let wakers = interval.stretches.iter().filter_map(|stretch| stretch.waker);
        let active = interval.threads.keys().copied().chain(wakers).map(|thread| thread.owner);
        interval.owners =
            self.processes.announce(owners.chain(holders).chain(waiters).chain(active));

        self.named_target_controllers.forget_stale(interval);
        self.named_devices.forget_stale(interval);
        for key in interval.counts.target.keys().map(|cell| cell.controller) {
            if self.named_target_controllers.note_use(key, interval.end_ns) {
                let names = self.probes.target_controller(key);
                interval.target_controllers.extend(names.map(|names| (key, names)));
            }
        }
        let is_new = |id: &DeviceId| self.named_devices.note_use(*id, interval.end_ns);
        let named = interval.devices_in_use().filter(is_new).filter_map(|id| {
            Some((id, Device { kernel_name: self.probes.disk_name(id)?, ..Device::default() }))
        });
        interval.devices = named.collect();
    }
}
