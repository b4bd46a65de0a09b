//! Loads and attaches the kernel programs, and reads what they send.

use std::{
    fs,
    io::Read,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex},
    thread,
};

use aya::{
    Ebpf, EbpfLoader, Pod,
    maps::{HashMap, Map, MapData, MapError, PerCpuArray, RingBuf},
    programs::{Iter, RawTracePoint, RawTracePointRunOptions, TestRun},
};
use aya_log::EbpfLogger;
use stallscope_common::{
    CgroupKey, Counter, DeviceId, Disk, Layout, Name, OwnerId, Process, Record, Settings,
    TargetController, WakeupRecord,
};

use super::{
    block::{
        in_flight::InFlightTable,
        needs::{BLOCK, REPORT_IF_ENDED, SUBMISSION},
    },
    bpf::{
        btf::Btf,
        c_text,
        cpu_rings::CpuRings,
        mapped::Mapped,
        needs::{Probe, attach_all, program},
        overflow::OverflowMap,
        rings::{as_pod, drain},
        sizes::Sizes,
    },
    clock::Clock,
    cuda::{feed::Parts, needs::Kernel, uprobes},
    error::Error,
    nvme::drivers::{Driver, NvmeProbes},
    process::needs::{CREDENTIAL_PROBES, LIST_PROCESSES, PROCESS_PROBES, credential_fields},
    sched::{
        calls,
        followed::Followed,
        needs::{LIST_THREADS, SCHED},
        threads::ThreadTable,
    },
    sources::SourcesOff,
    user::caller::{Caller, tracer_pid},
};
use crate::model::{self, InFlight, Losses, Source};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/stallscope.bpf.o");

const NO_FENTRY: &str = "the kernel refused an fentry probe. That needs CONFIG_FUNCTION_TRACER, and on arm64 Linux 6.0 or later; -v prints the kernel's answer";

/// The attached programs. Dropping this, or the death of the process, removes them.
pub struct Probes {
    /// Shared with the thread that attaches to modules as they appear.
    ebpf: Arc<Mutex<Ebpf>>,
    /// The block and scheduler tracepoints, whose skipped runs are counted.
    counted_programs: Vec<(&'static str, RawFd)>,
    logger: EbpfLogger<&'static dyn log::Log>,
    rings: Vec<RingBuf<MapData>>,
    ring_bytes: u32,
    process_changes: RingBuf<MapData>,
    names: RingBuf<MapData>,
    wakeups: RingBuf<MapData>,
    processes: HashMap<MapData, OwnerId, Process>,
    disks: HashMap<MapData, DeviceId, Disk>,
    target_controllers: HashMap<MapData, u32, TargetController>,
    counters: PerCpuArray<MapData, u64>,
    in_flight: InFlightTable,
    pub threads: ThreadTable,
    pub followed: Followed,
    pub cpu_rings: CpuRings,
    pub overflow: OverflowMap,
    pub off: SourcesOff,
    /// None if that source is off, or has started.
    pub cuda: Option<Parts>,
}

impl Probes {
    /// Unless `watches_all`, the threads of a process are watched once it is selected.
    pub fn attach(
        cgroups: &[CgroupKey],
        watches_all: bool,
        caller: Option<&Caller>,
    ) -> Result<Self, Error> {
        // aya parses the BTF twice over; the second core takes one of them.
        let aya_btf = thread::spawn(aya::Btf::from_sys_fs);
        let btf = Btf::kernel()?;
        let (off, mut layout) = SourcesOff::by_btf(&btf)?;
        if caller.is_some() {
            credential_fields(&btf, &mut layout).map_err(Error::MissingFeature)?;
        }
        let mut probes = Self { off, ..Self::load(layout, cgroups, watches_all, caller)? };
        let aya_btf = aya_btf.join().expect("parsing BTF does not panic");
        let aya_btf = aya_btf.map_err(Error::bpf("parse the kernel's BTF"))?;

        let mut ebpf = probes.ebpf.lock().expect("nothing shares it yet");
        if caller.is_some() {
            attach_all(&mut ebpf, CREDENTIAL_PROBES, &btf, &aya_btf)?;
        }
        attach_all(&mut ebpf, PROCESS_PROBES, &btf, &aya_btf)?;
        probes.off.try_each(|needs| match needs.probes {
            // `NvmeProbes` attaches these.
            [Probe::ModuleTracepoint(_), ..] => Ok(()),
            // The others have attached, so the usual advice about privileges would mislead.
            all @ [Probe::Function(..)] => {
                attach_all(&mut ebpf, all, &btf, &aya_btf).map_err(|_| NO_FENTRY.into())
            }
            all => attach_all(&mut ebpf, all, &btf, &aya_btf).map_err(|error| error.to_string()),
        });
        let both = BLOCK.probes.iter().chain(SCHED.probes);
        let counted = both.filter(|probe| matches!(probe, Probe::Tracepoint(_)));
        let loaded = |name| Some((name, ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd()));
        probes.counted_programs = counted.map(|probe| probe.name()).filter_map(loaded).collect();
        let kernel = Kernel::new(&btf).ok().filter(|_| !probes.off.has(Source::Cuda));
        let maps = uprobes::MAPS.map(|name| ebpf.take_map(name).expect("the object has this map"));
        probes.cuda = kernel.map(|kernel| Parts { object: OBJECT, maps, kernel });
        drop(ebpf);
        probes.run_on_tasks(LIST_PROCESSES)?;
        probes.list_existing_threads()?;
        Ok(probes)
    }

    /// Enters the threads of the watched processes in their table.
    pub fn list_existing_threads(&self) -> Result<(), Error> {
        if self.off.has(Source::Sched) { Ok(()) } else { self.run_on_tasks(LIST_THREADS) }
    }

    fn run_on_tasks(&self, name: &str) -> Result<(), Error> {
        let mut ebpf = self.ebpf.lock().expect("no holder of the lock panics");
        let mut list = || -> anyhow::Result<usize> {
            let program: &mut Iter = program(&mut ebpf, name).try_into()?;
            let link = program.attach()?;
            // The program prints nothing; reading is what runs it.
            Ok(program.take_link(link)?.into_file()?.read_to_end(&mut Vec::new())?)
        };
        list().map(drop).map_err(Error::bpf("list the running processes"))
    }

    /// The names of the programs that the kernel has accepted.
    pub fn loaded(&self) -> Vec<String> {
        let ebpf = self.ebpf.lock().expect("no holder of the lock panics");
        let loaded = ebpf.programs().filter(|(_, program)| program.fd().is_ok());
        let mut names: Vec<String> = loaded.map(|(name, _)| name.to_owned()).collect();
        names.sort();
        names
    }

    pub fn nvme(&self) -> NvmeProbes {
        let drivers = Driver::ALL.into_iter().filter(|driver| !self.off.has(driver.needs().source));
        NvmeProbes { ebpf: Arc::downgrade(&self.ebpf), waiting: drivers.collect() }
    }

    fn load(
        layout: Layout,
        cgroups: &[CgroupKey],
        watches_all: bool,
        caller: Option<&Caller>,
    ) -> Result<Self, Error> {
        let credentials = caller.map(|caller| caller.credentials).unwrap_or_default();
        let sizes = Sizes::of_this_node();
        let settings = Settings {
            in_flight_mask: sizes.in_flight - 1,
            ring_mask: sizes.rings - 1,
            cpu_ring_slots: sizes.cpu_ring_slots,
            match_cgroups: (!cgroups.is_empty()).into(),
            thread_mask: sizes.threads - 1,
            watch_all: watches_all.into(),
            tracer_pid: tracer_pid(caller),
            page_bytes: rustix::param::page_size() as u32,
            orders_stores: cfg!(target_arch = "x86_64").into(),
        };
        let (log_level, calls) = (log::max_level() as u8, calls::table());
        let ring_names: Vec<String> = (0..sizes.rings).map(|ring| format!("RING_{ring}")).collect();

        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .override_global("LAYOUT", &layout, true)
            .override_global("SETTINGS", &settings, true)
            .override_global("CALLER", &credentials, true)
            .override_global("CALLS", &calls, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("IN_FLIGHT", sizes.in_flight)
            .map_max_entries("IN_FLIGHT_SPILL", (sizes.in_flight / 2).max(1 << 14))
            .map_max_entries("CPU_RING_ENDS", sizes.cpus)
            .map_max_entries("CPU_RING_SLOTS", sizes.cpus * sizes.cpu_ring_slots)
            .map_max_entries("THREADS", sizes.threads + sizes.threads / 2)
            .map_max_entries("USED_THREADS", (sizes.threads + sizes.threads / 2) / 64)
            .map_max_entries("SELECTED_CGROUPS", cgroups.len().max(1) as u32);
        for name in &ring_names {
            loader.map_max_entries(name, sizes.ring_bytes);
        }
        let mut ebpf = loader.load(OBJECT).map_err(Error::bpf("create the maps"))?;

        let selected = ebpf.map_mut("SELECTED_CGROUPS").expect("the object has this map");
        HashMap::<_, CgroupKey, u8>::try_from(selected)
            .and_then(|mut map| cgroups.iter().try_for_each(|key| map.insert(key, 1u8, 0)))
            .map_err(Error::bpf("select the cgroups"))?;
        Ok(Self {
            logger: EbpfLogger::init(&mut ebpf)
                .map_err(Error::bpf("open the kernel side's log"))?,
            rings: ring_names.iter().map(|name| take(&mut ebpf, name)).collect::<Result<_, _>>()?,
            ring_bytes: sizes.ring_bytes,
            process_changes: take(&mut ebpf, "PROCESS_CHANGES")?,
            processes: take(&mut ebpf, "PROCESSES")?,
            disks: take(&mut ebpf, "DISKS")?,
            target_controllers: take(&mut ebpf, "TARGET_CONTROLLERS")?,
            counters: take(&mut ebpf, "COUNTERS")?,
            names: take(&mut ebpf, "NAMES")?,
            wakeups: take(&mut ebpf, "WAKEUPS")?,
            followed: Followed::new(mapped(&mut ebpf, "WAKEUP_CONTROL")?),
            in_flight: InFlightTable {
                slots: mapped(&mut ebpf, "IN_FLIGHT")?,
                spilled: take(&mut ebpf, "IN_FLIGHT_SPILL")?,
            },
            threads: ThreadTable::new(
                mapped(&mut ebpf, "WATCHED")?,
                mapped(&mut ebpf, "THREADS")?,
                mapped(&mut ebpf, "USED_THREADS")?,
            ),
            overflow: OverflowMap {
                entries: take(&mut ebpf, "OVERFLOW")?,
                control: mapped(&mut ebpf, "OVERFLOW_CONTROL")?,
            },
            cpu_rings: CpuRings {
                ends: mapped(&mut ebpf, "CPU_RING_ENDS")?,
                slots: mapped(&mut ebpf, "CPU_RING_SLOTS")?,
            },
            off: SourcesOff::default(),
            cuda: None,
            counted_programs: Vec::new(),
            ebpf: Arc::new(Mutex::new(ebpf)),
        })
    }

    /// Returns the share of the fullest ring that was in use.
    pub fn drain_records(&mut self, mut handle: impl FnMut(Record)) -> f64 {
        let mut parse =
            |entry: &[u8]| handle(Record::parse(entry).expect("the eBPF object is current"));
        let most = self.rings.iter_mut().map(|ring| drain(ring, &mut parse)).max().unwrap_or(0);
        self.logger.flush();
        most as f64 / f64::from(self.ring_bytes)
    }

    /// Returns the share of their ring that was in use.
    pub fn drain_wakeups(&mut self, mut handle: impl FnMut(&WakeupRecord)) -> f64 {
        let bytes = drain(&mut self.wakeups, |entry| {
            self.followed.note(as_pod(entry), &self.threads);
            handle(as_pod(entry));
        });
        bytes as f64 / f64::from(WakeupRecord::RING_BYTES)
    }

    pub fn drain_names(&mut self, mut handle: impl FnMut(&Name)) {
        drain(&mut self.names, |entry| handle(as_pod(entry)));
    }

    pub fn drain_process_changes(&mut self, mut handle: impl FnMut(&Process)) {
        drain(&mut self.process_changes, |entry| handle(as_pod(entry)));
    }

    /// Looks at what is in flight. Whatever turns out to have ended unseen goes to the rings.
    pub fn in_flight(&self, clock: Clock) -> Option<InFlight> {
        // Busy only while probes are being attached to a new module.
        let ebpf = self.ebpf.try_lock().ok().filter(|_| !self.off.has(Source::Block))?;
        let check: &RawTracePoint = ebpf.program(REPORT_IF_ENDED)?.try_into().ok()?;
        Some(self.in_flight.poll(clock, |arguments| {
            let mut options = RawTracePointRunOptions::new();
            options.args[..3].copy_from_slice(&arguments);
            let run = check.test_run(options).inspect_err(|error| log::debug!("{error}"));
            run.is_ok_and(|run| run.return_value == 1)
        }))
    }

    pub fn all_processes(&self) -> Vec<Process> {
        self.processes.iter().flatten().map(|(_, process)| process).collect()
    }

    pub fn forget_process(&mut self, id: OwnerId) {
        // Two threads can each report the exit, so it may be gone already.
        _ = self.processes.remove(&id);
    }

    pub fn disk_name(&self, id: DeviceId) -> Option<String> {
        if let Some(instance) = id.controller_instance() {
            return Some(format!("nvme{instance}"));
        }
        self.disks.get(&id.disk(), 0).ok().map(|disk| c_text(&disk.name))
    }

    pub fn target_controller(&self, key: u32) -> Option<model::TargetController> {
        let names = self.target_controllers.get(&key, 0).ok()?;
        Some(model::TargetController {
            nqn: c_text(&names.subsystem_nqn),
            host_nqn: c_text(&names.host_nqn),
            controller_id: names.controller_id as u16,
        })
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.counters.get(&(counter as u32), 0).map_or(0, |cpus| cpus.iter().sum())
    }

    /// Since the attach.
    pub fn losses(&self) -> Losses {
        let mut losses = Losses {
            requests: self.counter(Counter::LostRequests),
            bios: self.counter(Counter::LostBios),
            skipped_probe_runs: 0,
            waits: self.counter(Counter::LostWaits),
            switches: self.counter(Counter::LostSwitches),
            bystander_switches: self.counter(Counter::LostBystanderSwitches),
            wakeups: self.counter(Counter::LostWakeups),
            processes: self.counter(Counter::LostProcesses),
        };
        for &(name, program) in &self.counted_programs {
            let runs = skipped_runs(program).unwrap_or(0);
            losses.skipped_probe_runs += runs;
            // A skipped end is made up for later, without its times. A skipped submission is
            // lost, unless the spare program has taken it.
            if name == SUBMISSION {
                losses.bios += runs.saturating_sub(self.counter(Counter::SpareSubmissions));
            }
        }
        losses
    }
}

fn skipped_runs(program: RawFd) -> Option<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{program}")).ok()?;
    info.lines().find_map(|line| line.strip_prefix("recursion_misses:"))?.trim().parse().ok()
}

fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M, Error> {
    let map = ebpf.take_map(name).expect("the object has this map");
    map.try_into().map_err(Error::bpf(&format!("open the map {name}")))
}

fn mapped<T: Pod>(ebpf: &mut Ebpf, name: &str) -> Result<Mapped<T>, Error> {
    Mapped::new(take(ebpf, name)?).map_err(Error::bpf(&format!("map {name} into memory")))
}
