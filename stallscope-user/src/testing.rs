//! Builds intervals by hand, and opens the stored recordings, for the unit tests.

use std::{collections::BTreeSet, env, ffi::OsString, fmt::Display, fs, path::PathBuf};

use proptest::test_runner::{Config, RngSeed};

use crate::{model::*, query::Trace};

pub const INTERVAL_NS: u64 = SECOND_NS / 4;
pub const DISK: DeviceId = DeviceId::new(1, 0);
const DATA: FilesystemId = 7;

pub fn seeded() -> Config {
    let rng_seed = RngSeed::Fixed(7);
    Config { cases: 64, rng_seed, failure_persistence: None, ..Config::default() }
}

pub fn id(pid: u32) -> OwnerId {
    OwnerId::process(pid, u64::from(pid) << 20)
}

pub fn read_recording(file: &[u8]) -> (Header, Vec<Interval>) {
    let mut reader = crate::recording::Reader::open(std::io::Cursor::new(file)).unwrap();
    let intervals = std::iter::from_fn(|| reader.next(0).unwrap()).collect();
    (reader.header, intervals)
}

/// A file of tests/stored. `STORED_CASES` names another folder, to try a change on more runs.
pub fn stored_path(name: &str) -> PathBuf {
    let own = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/stored");
    env::var_os("STORED_CASES").map_or(PathBuf::from(own), PathBuf::from).join(name)
}

/// The folders of tests/stored, for the recordings without wake-ups and for those with them.
pub const STORED_V1: &str = "";
pub const STORED_V2: &str = "v2/";

pub fn stored_names(folder: &str) -> BTreeSet<String> {
    let files = fs::read_dir(stored_path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let name =
        |file: OsString| Some(folder.to_owned() + file.to_str()?.strip_suffix(".jsonl.zst")?);
    let names = BTreeSet::from_iter(files.filter_map(name));
    assert!(names.len() >= 25);
    names
}

pub fn stored_recording(name: &str) -> (Header, Vec<Interval>) {
    read_recording(&fs::read(stored_path(&format!("{name}.jsonl.zst"))).unwrap())
}

#[track_caller]
pub fn assert_says(finding: &impl Display, words: &str) {
    assert!(finding.to_string().contains(words), "{finding}");
}

pub fn joined(intervals: &[Interval]) -> Interval {
    let mut whole = intervals[0].clone();
    intervals[1..].iter().for_each(|next| whole.merge(next.clone()));
    whole
}

/// A trace in the making. Each call adds to the open interval, and `close` ends that.
pub struct Scene {
    pub trace: Trace,
    pub open: Interval,
    pub closed: Vec<Interval>,
}

impl Scene {
    pub fn new(selection: Selection) -> Self {
        Self::on("node", selection)
    }

    /// A rank, PID 100, and its workers.
    pub fn with_workers(workers: &[u32]) -> Self {
        let mut scene = Self::new(Selection::default());
        scene.process(100, 1, "python");
        workers.iter().for_each(|pid| _ = scene.process(*pid, 100, "worker"));
        scene
    }

    pub fn on(host: &str, selection: Selection) -> Self {
        let selection = Selection { description: "PID 100".into(), ..selection };
        let header = Header {
            host: host.into(),
            kernel: "6.12.0".into(),
            started_unix_ns: 1_800_000_000 * SECOND_NS,
            interval_ns: INTERVAL_NS,
            selection,
            ..Header::default()
        };
        let open = Interval { end_ns: INTERVAL_NS, ..Interval::default() };
        let mut scene = Self { trace: Trace::new(header), open, closed: Vec::new() };
        scene.device(DISK, "nvme0n1", &[]);
        scene
    }

    pub fn device(&mut self, id: DeviceId, name: &str, lower: &[DeviceId]) {
        let (name, kernel_name, lower) = (name.into(), name.into(), lower.into());
        self.open.devices.insert(id, Device { name, kernel_name, lower, ..Device::default() });
    }

    /// A selected process.
    pub fn process(&mut self, pid: u32, parent: u32, comm: &str) -> &mut ProcessFacts {
        let (comm, parent) = (comm.into(), id(parent));
        let facts = ProcessFacts { pid, comm, parent, selected: true, ..ProcessFacts::default() };
        match self.open.owners.entry(id(pid)).insert_entry(Owner::Process(facts)).into_mut() {
            Owner::Process(facts) => facts,
            Owner::Kernel { .. } => unreachable!(),
        }
    }

    pub fn hold(&mut self, pid: u32, gpu: u32, mebibytes: u64) {
        self.open.gpus.insert(gpu, Gpu { name: Some("Simulated GPU".into()), ..Gpu::default() });
        let (seen_ns, memory_bytes) = (self.open.end_ns, Some(mebibytes << 20));
        self.open.gpu_contexts.push(GpuContext {
            gpu,
            owner: id(pid),
            seen_ns,
            mig_instance: None,
            memory_bytes,
            seen_working: false,
            cpu_ms: None,
        });
    }

    pub fn busy(&mut self, gpu: u32, percent: u64) {
        let Interval { start_ns, end_ns, .. } = self.open;
        let (signal, value) = (GpuSignal::Utilization, 10 * percent);
        self.open.gpu_samples.push(GpuSample { gpu, signal, start_ns, end_ns, value });
    }

    /// The main thread of a process.
    pub fn thread(&mut self, pid: u32) -> &mut Activity {
        self.open.threads.entry(ThreadId { owner: id(pid), tid: pid }).or_default()
    }

    /// A rank whose workers are blocked for this share of the time. Past 90%, its GPU starves.
    pub fn step(&mut self, rank: u32, workers: &[u32], gpu: u32, blocked: f64) {
        let part = |share: f64| (share * INTERVAL_NS as f64) as u64;
        let percent = if blocked > 0.9 { 35 } else { 98 };
        self.busy(gpu, percent);
        let running_ns = part(percent as f64 / 100.0);
        *self.thread(rank) = Activity { running_ns, sleeps: 10, ..Activity::default() };
        for &tid in workers {
            *self.thread(tid) = Activity {
                running_ns: part(0.04),
                device_ns: part(blocked),
                asked_bytes: 1 << 20,
                fetched_bytes: 1 << 20,
                deliveries: 5,
                ..Activity::default()
            };
            let target = WaitTarget::Disk(DATA);
            let wait_ns = Histogram::from_iter(vec![part(blocked) / 20; 20]);
            self.open.counts.waits.insert(
                WaitCell { owner: id(tid), target, access: Access::Read },
                WaitStats { wait_ns, files: 1, ..WaitStats::default() },
            );
            let file = format!("/data/train/{:03}.tar", tid % 1000);
            for (path, is_directory) in [(file, false), ("/data/train".into(), true)] {
                let key =
                    FileKey { owner: id(tid), target, is_directory, path: FilePath::Mounted(path) };
                self.open.files.insert(key, FileCost { blocked_ns: part(blocked), waits: 20 });
            }
        }
        let mount = Mount {
            path: "/data".into(),
            filesystem: "xfs".into(),
            source: "/dev/nvme0n1".into(),
            device: Some(DISK),
            ..Mount::default()
        };
        self.open.mounts.insert(DATA, mount);
    }

    /// Reads of 64 KiB down a stack of devices, each a request on the last.
    pub fn read(&mut self, pid: u32, stack: &[DeviceId], count: usize, latency_ns: u64) {
        let each = |value: u64| Histogram::from_iter(vec![value; count]);
        let (queue_ns, device_ns) = (latency_ns / 10, latency_ns - latency_ns / 10);
        for (depth, &device) in stack.iter().enumerate() {
            let slowest = SlowIo {
                ended_ns: self.open.end_ns,
                latency_ns,
                device_ns: Some(device_ns),
                device,
                sector: 2048,
                bytes: 65536,
                status: 0,
                request: None,
            };
            let layers = Layers {
                scheduler_ns: queue_ns * count as u64,
                device_ns: device_ns * count as u64,
                ..Layers::default()
            };
            let mut stats = IoStats {
                bytes: 65536 * count as u64,
                latency_ns: each(latency_ns),
                queue_ns: each(queue_ns),
                layers,
                slowest: vec![slowest],
                ..IoStats::default()
            };
            if depth + 1 == stack.len() {
                (stats.request_bytes, stats.device_ns) = (each(65536), each(device_ns));
                self.open.counts.busy_ns.insert(device, INTERVAL_NS / 2);
            }
            let cell =
                Cell { owner: id(pid), top: stack[0], device, op: Op::Read, nested: depth != 0 };
            self.open.counts.io.entry(cell).or_default().merge(&stats);
        }
    }

    pub fn close(&mut self) {
        let start_ns = self.open.end_ns;
        let next = Interval { start_ns, end_ns: start_ns + INTERVAL_NS, ..Interval::default() };
        self.trace.absorb(&self.open);
        self.closed.push(std::mem::replace(&mut self.open, next));
    }

    /// Twelve seconds of a job whose disk is slow in the middle four, when each epoch also ends.
    pub fn training(ranks: u32, workers: u32) -> Self {
        let mut scene = Self::new(Selection::default());
        scene.process(100, 1, "torchrun");
        scene.process(90, 1, "backup").selected = false;
        for tick in 0..48 {
            let is_slow = (16..32).contains(&tick);
            for gpu in 0..ranks {
                scene.process(101 + gpu, 100, "python");
                scene.hold(101 + gpu, gpu, 30_000);
                let epoch = if ranks > 1 { tick / 16 } else { 0 };
                let first = 1000 * (epoch + 1) + gpu * workers;
                let pids = Vec::from_iter(first..first + workers);
                scene.step(101 + gpu, &pids, gpu, if is_slow { 0.95 } else { 0.08 });
                for pid in pids {
                    let exited_ns =
                        (ranks > 1 && tick % 16 == 15 && tick < 47).then_some(scene.open.end_ns);
                    scene.process(pid, 101 + gpu, "pt_data_worker").exited_ns = exited_ns;
                    let (count, latency_ns) =
                        if is_slow { (20, 12_000_000) } else { (60, 300_000) };
                    scene.read(pid, &[DISK], count, latency_ns);
                    scene.read(pid, &[DISK], 2, 3 * latency_ns);
                }
            }
            if is_slow {
                scene.read(90, &[DISK], 50, 15_000_000);
            }
            scene.close();
        }
        scene
    }

    /// A namespace whose second path is slow, and fails over after three of five seconds.
    pub fn fabric() -> Self {
        let mut scene = Self::new(Selection::default());
        let paths = [2, 3].map(|diskseq| DeviceId::new(diskseq, 0));
        let text = |text: &str| Some(text.to_owned());
        let facts = NvmeFacts {
            nsid: Some(1),
            nqn: text("nqn.2026-01.test:data"),
            serial: text("S1"),
            ..NvmeFacts::default()
        };
        let namespace = scene.open.devices.get_mut(&DISK).unwrap();
        (namespace.kind, namespace.lower) = (DeviceKind::Namespace, paths.into());
        namespace.nvme = Some(NvmeFacts { io_policy: text("round-robin"), ..facts.clone() });
        for (index, path) in (0..).zip(paths) {
            let nvme = NvmeFacts {
                controller: text(&format!("nvme{index}")),
                controller_id: Some(index),
                host_nqn: text("nqn.2026-01.test:host"),
                address: text(&format!("traddr=192.0.2.{},trsvcid=4420", index + 1)),
                state: text("live"),
                ana_state: text("optimized"),
                ..facts.clone()
            };
            let device = Device {
                name: format!("nvme0c{index}n1"),
                kind: DeviceKind::Path,
                transport: text("tcp"),
                nvme: Some(nvme),
                ..Device::default()
            };
            let controller = Device { name: format!("nvme{index}"), ..Device::default() };
            scene.open.devices.insert(DeviceId::controller(index.into()), controller);
            scene.open.devices.insert(path, device);
        }
        let names = TargetController {
            nqn: "nqn.2026-01.test:data".into(),
            host_nqn: "nqn.2026-01.test:host".into(),
            controller_id: 1,
        };
        scene.open.target_controllers.insert(7, names);
        scene.process(100, 1, "loader");
        for tick in 0..20 {
            let Interval { start_ns, end_ns, .. } = scene.open;
            let sample = |signal, value| Sample { signal, start_ns, end_ns, value };
            for ((index, path), latency_ns) in (0..).zip(paths).zip([200_000, 5_000_000]) {
                scene.read(100, &[DISK, path], 50, latency_ns);
                let device_ns = Histogram::from_iter([latency_ns * 9 / 10; 50]);
                scene.open.counts.queue_device_ns.insert((path, 1), device_ns);
                for signal in [Signal::RoundTripUs, Signal::MinRoundTripUs] {
                    let signal = signal(DeviceId::controller(index));
                    scene.open.samples.push(sample(signal, latency_ns / 1200));
                }
            }
            let cell = TargetCell { controller: 7, nsid: 1, op: Op::Read };
            let service_ns = Histogram::from_iter([100_000; 50]);
            let served = TargetStats { bytes: 50 << 16, errors: 0, service_ns };
            scene.open.counts.target.insert(cell, served);
            let link = |signal| Signal::Link("eth0".into(), signal);
            scene.open.samples.extend([
                sample(Signal::InterruptNs, 5_000_000),
                sample(Signal::TcpRetransmits, tick),
                sample(link(LinkSignal::RxBytes), 1 << 29),
                sample(link(LinkSignal::MegabitsPerSecond), 25_000),
            ]);
            if tick == 12 {
                let kind = EventKind::Failover { requests: 4, nvme_status: Some(0x370) };
                scene.open.events.push(Event { at_ns: start_ns, device: paths[1], kind });
            }
            scene.close();
        }
        scene
    }
}
