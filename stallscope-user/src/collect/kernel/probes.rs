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
    programs::{
        BtfTracePoint, FEntry, Iter, Program, ProgramError, RawTracePoint, RawTracePointRunOptions,
        TestRun,
    },
};
use aya_log::EbpfLogger;
use stallscope_common::{
    CgroupKey, Counter, DeviceId, Disk, Layout, Name, OwnerId, Process, Record, Settings,
    TargetController,
};

use super::{
    btf::Btf,
    c_text, calls,
    folded::FoldedMap,
    in_flight::FlightTable,
    lanes::Lanes,
    layout,
    mapped::Mapped,
    nvme::NvmeProbes,
    sizes::{MAX_RING_BYTES, Sizes},
    threads::ThreadTable,
};
use crate::{
    collect::{Error, clock::Clock},
    model::{self, InFlight, Losses},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/stallscope.bpf.o");

/// In the order of attaching. An exit is seen before a fork can be, and an end before a
/// beginning, so that nothing is left in a map.
const PROCESS_TRACEPOINTS: [&str; 4] =
    ["sched_process_exit", "task_rename", "cgroup_attach_task", "sched_process_fork"];
const BLOCK_TRACEPOINTS: [&str; 9] = [
    "block_rq_complete",
    "block_bio_complete",
    "block_rq_merge",
    "block_rq_requeue",
    "block_rq_issue",
    "block_rq_remap",
    "block_split",
    "block_bio_queue",
    "block_bio_remap",
];

const SCHEDULER_TRACEPOINTS: [&str; 4] =
    ["mm_filemap_add_to_page_cache", "tcp_rcv_space_adjust", "sched_waking", "sched_switch"];

/// Never attached: the reader runs it.
const SETTLE_PROGRAM: &str = "settle_if_ended";
const LIST_PROGRAM: &str = "existing_tasks";

/// The attached programs. Dropping this, or the death of the process, removes them.
pub struct Probes {
    /// Shared with the thread that attaches to modules as they appear.
    ebpf: Arc<Mutex<Ebpf>>,
    /// Of `BLOCK_TRACEPOINTS`, then `SCHEDULER_TRACEPOINTS`.
    counted_programs: Vec<RawFd>,
    logger: EbpfLogger<&'static dyn log::Log>,
    rings: Vec<RingBuf<MapData>>,
    ring_bytes: u32,
    process_changes: RingBuf<MapData>,
    names: RingBuf<MapData>,
    processes: HashMap<MapData, OwnerId, Process>,
    disks: HashMap<MapData, DeviceId, Disk>,
    target_controllers: HashMap<MapData, u32, TargetController>,
    counters: PerCpuArray<MapData, u64>,
    flights: FlightTable,
    pub threads: ThreadTable,
    pub lanes: Lanes,
    pub folded: FoldedMap,
    /// False if the kernel throttles but refuses the probe for that.
    pub sees_throttling: bool,
    /// False if the kernel has io_uring, but its tracepoint does not give the request.
    pub sees_io_uring: bool,
}

impl Probes {
    /// Unless `watches_all`, the threads of a process are watched once it is selected.
    pub fn attach(cgroups: &[CgroupKey], watches_all: bool) -> Result<Self, Error> {
        // aya parses the BTF twice over; the second core takes one of them.
        let aya_btf = thread::spawn(aya::Btf::from_sys_fs);
        let btf = Btf::kernel()?;
        let mut probes = Self::load(required_layout(&btf)?, cgroups, watches_all)?;
        let aya_btf = aya_btf.join().expect("parsing BTF does not panic");
        let aya_btf = aya_btf.map_err(Error::bpf("parse the kernel's BTF"))?;

        let mut ebpf = probes.ebpf.lock().expect("nothing shares it yet");
        let mut attach = |name| {
            attach_tracepoint(&mut ebpf, name, &aya_btf)
                .map_err(Error::bpf(&format!("attach to {name}")))
        };
        PROCESS_TRACEPOINTS.into_iter().try_for_each(|name| attach(name).map(drop))?;
        let counted = BLOCK_TRACEPOINTS.into_iter().chain(SCHEDULER_TRACEPOINTS);
        probes.counted_programs = counted.map(&mut attach).collect::<Result<_, _>>()?;
        if btf.has_tracepoint("mm_filemap_fault") {
            attach("mm_filemap_fault")?;
        }
        // Before 5.18 its second argument is a number.
        if btf.has_tracepoint("io_uring_complete") {
            probes.sees_io_uring = btf.offset("trace_event_raw_io_uring_complete.req").is_some()
                && attach("io_uring_complete").is_ok();
        }
        if let Some(function) = layout::throttle_function(&btf)
            && let Err(error) = attach_throttle(&mut ebpf, function, &aya_btf)
        {
            log::warn!("cannot attach to {function}: {error}");
            probes.sees_throttling = false;
        }
        let settle = <&mut RawTracePoint>::try_from(program(&mut ebpf, SETTLE_PROGRAM));
        settle.and_then(RawTracePoint::load).map_err(Error::bpf("load the check for ended I/O"))?;
        let lister = <&mut Iter>::try_from(program(&mut ebpf, LIST_PROGRAM));
        lister
            .and_then(|lister| lister.load("task", &aya_btf))
            .map_err(Error::bpf("load the list of tasks"))?;
        drop(ebpf);
        probes.list_existing_tasks()?;
        Ok(probes)
    }

    /// Enters every process in its map, and the threads of the watched ones in their table.
    pub fn list_existing_tasks(&self) -> Result<(), Error> {
        let mut ebpf = self.ebpf.lock().expect("no holder of the lock panics");
        let mut list = || -> anyhow::Result<usize> {
            let program: &mut Iter = program(&mut ebpf, LIST_PROGRAM).try_into()?;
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
        NvmeProbes::new(Arc::downgrade(&self.ebpf))
    }

    fn load(layout: Layout, cgroups: &[CgroupKey], watches_all: bool) -> Result<Self, Error> {
        let sizes = Sizes::of_this_node();
        let settings = Settings {
            flight_mask: sizes.flights - 1,
            ring_mask: sizes.rings - 1,
            lane_slots: sizes.lane_slots,
            match_cgroups: (!cgroups.is_empty()).into(),
            thread_mask: sizes.threads - 1,
            watch_all: watches_all.into(),
            tracer_pid: std::process::id(),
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
            .override_global("CALLS", &calls, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("FLIGHTS", sizes.flights)
            .map_max_entries("SPILLED_FLIGHTS", (sizes.flights / 2).max(1 << 14))
            .map_max_entries("LANE_ENDS", sizes.cpus)
            .map_max_entries("LANE_SLOTS", sizes.cpus * sizes.lane_slots)
            .map_max_entries("THREADS", sizes.threads)
            .map_max_entries("USED_THREADS", sizes.threads / 64)
            .map_max_entries("SELECTED_CGROUPS", cgroups.len().max(1) as u32);
        for name in &ring_names {
            loader.map_max_entries(name, sizes.ring_bytes);
        }
        let mut ebpf = loader.load(OBJECT).map_err(Error::bpf("create the maps"))?;

        let selected = ebpf.map_mut("SELECTED_CGROUPS").expect("the object has this map");
        HashMap::<_, CgroupKey, u8>::try_from(selected)
            .and_then(|mut selected| {
                cgroups.iter().try_for_each(|key| selected.insert(key, 1u8, 0))
            })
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
            flights: FlightTable {
                slots: mapped(&mut ebpf, "FLIGHTS")?,
                spilled: take(&mut ebpf, "SPILLED_FLIGHTS")?,
            },
            threads: ThreadTable::new(
                mapped(&mut ebpf, "WATCHED")?,
                mapped(&mut ebpf, "THREADS")?,
                mapped(&mut ebpf, "USED_THREADS")?,
            ),
            folded: FoldedMap {
                entries: take(&mut ebpf, "FOLDED")?,
                control: mapped(&mut ebpf, "FOLDING")?,
            },
            lanes: Lanes {
                ends: mapped(&mut ebpf, "LANE_ENDS")?,
                slots: mapped(&mut ebpf, "LANE_SLOTS")?,
            },
            sees_throttling: true,
            sees_io_uring: true,
            counted_programs: Vec::new(),
            ebpf: Arc::new(Mutex::new(ebpf)),
        })
    }

    /// Returns the share of the fullest ring that was in use.
    pub fn drain_records(&mut self, mut handle: impl FnMut(&Record)) -> f64 {
        let most = self.rings.iter_mut().map(|ring| drain(ring, &mut handle)).max().unwrap_or(0);
        self.logger.flush();
        (most * size_of::<Record>()) as f64 / f64::from(self.ring_bytes)
    }

    pub fn drain_names(&mut self, mut handle: impl FnMut(&Name)) {
        drain(&mut self.names, &mut handle);
    }

    pub fn drain_process_changes(&mut self, mut handle: impl FnMut(&Process)) {
        drain(&mut self.process_changes, &mut handle);
    }

    /// Looks at what is in flight. Whatever turns out to have ended unseen goes to the rings.
    pub fn in_flight(&self, clock: Clock) -> Option<InFlight> {
        // Busy only while probes are being attached to a new module.
        let ebpf = self.ebpf.try_lock().ok()?;
        let settle: &RawTracePoint = ebpf.program(SETTLE_PROGRAM)?.try_into().ok()?;
        Some(self.flights.look(clock, |arguments| {
            let mut options = RawTracePointRunOptions::new();
            options.args[..3].copy_from_slice(&arguments);
            settle
                .test_run(options)
                .inspect_err(|error| log::debug!("{error}"))
                .is_ok_and(|run| run.return_value == 1)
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
        let skipped: Vec<u64> =
            self.counted_programs.iter().map(|fd| skipped_runs(*fd).unwrap_or(0)).collect();
        // A skipped end is made up for later, without its times. A skipped submission is not.
        let submissions =
            BLOCK_TRACEPOINTS.iter().zip(&skipped).filter(|(name, _)| **name == "block_bio_queue");
        Losses {
            requests: self.counter(Counter::LostRequests),
            bios: self.counter(Counter::LostBios) + submissions.map(|(_, runs)| runs).sum::<u64>(),
            skipped_probe_runs: skipped.iter().sum(),
            waits: self.counter(Counter::LostWaits),
            switches: self.counter(Counter::LostSwitches),
        }
    }
}

/// Whether this kernel has all that the probes need, which takes no privileges to say.
pub fn check_features() -> Result<(), Error> {
    required_layout(&Btf::kernel()?).map(drop)
}

fn required_layout(btf: &Btf) -> Result<Layout, Error> {
    let mut tracepoints =
        PROCESS_TRACEPOINTS.iter().chain(&BLOCK_TRACEPOINTS).chain(&SCHEDULER_TRACEPOINTS);
    match tracepoints.find(|name| !btf.has_tracepoint(name)) {
        Some(name) => Err(Error::MissingFeature(format!("the tracepoint {name}"))),
        None => layout::read(btf),
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Program {
    ebpf.program_mut(name).expect("the object has this program")
}

fn attach_tracepoint(ebpf: &mut Ebpf, name: &str, btf: &aya::Btf) -> Result<RawFd, ProgramError> {
    let program: &mut BtfTracePoint = program(ebpf, name).try_into()?;
    program.load(name, btf)?;
    program.attach()?;
    log::debug!("attached to {name}");
    Ok(program.fd()?.as_fd().as_raw_fd())
}

fn attach_throttle(ebpf: &mut Ebpf, function: &str, btf: &aya::Btf) -> Result<(), ProgramError> {
    let program: &mut FEntry = program(ebpf, "blk_throtl_bio").try_into()?;
    program.load(function, btf)?;
    program.attach().map(drop)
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

/// Returns how many there were.
fn drain<T: Pod>(ring: &mut RingBuf<MapData>, handle: &mut impl FnMut(&T)) -> usize {
    // No more than a full ring, or writers that keep pace would hold the reader here for ever.
    let most = MAX_RING_BYTES as usize / size_of::<T>();
    for count in 0..most {
        let Some(item) = ring.next() else { return count };
        assert_eq!(item.len(), size_of::<T>(), "the eBPF object is stale");
        // SAFETY: the length was checked, entries are aligned to 8, and any bits are a valid `Pod`.
        handle(unsafe { &*item.as_ptr().cast() });
    }
    most
}
