//! A job with its storage and its limits, as plain data, and the same after following some advice.

use std::{any::Any, path::PathBuf, time::Duration};

use crate::{
    Cgroup, Fio, Job, PyTorch, Running, RunningJob, ServerLimits, SlowDisk, SlowFs, SlowServer,
    Source,
};

#[derive(Clone, Copy, Default)]
pub enum Storage {
    #[default]
    Memory,
    /// A block device, opened in this way.
    Disk(fn(PathBuf) -> Source),
    /// One that serves one request at a time.
    SerialDisk,
    /// A file of `slow-fs`, by its name.
    Mount(&'static str),
    SmallFiles,
    Http(ServerLimits),
}

#[derive(Clone, Default)]
pub struct Setup {
    /// Its paths and its cgroup are filled in as it starts.
    pub job: Job,
    pub storage: Storage,
    /// Of each read, open and write.
    pub delay_ms: f64,
    pub varies: bool,
    pub spike_every: u32,
    pub bytes_per_s: u64,
    pub read_ahead_kb: Option<u64>,
    pub has_neighbour: bool,
    /// At most one of these three.
    pub cpu_quota: Option<f64>,
    pub memory_bytes: Option<u64>,
    /// `bps` or `iops`, and the limit.
    pub read_limit: Option<(&'static str, u64)>,
}

/// They drop in reverse order.
#[derive(Default)]
pub struct Fixtures(Vec<Box<dyn Any>>);

impl Fixtures {
    pub fn keep(&mut self, fixture: impl Any) {
        self.0.push(Box::new(fixture));
    }
}

impl Drop for Fixtures {
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}

impl Setup {
    /// Everything is made anew, so nothing is cached.
    pub fn run<T>(&self, pytorch: &mut PyTorch, watch: impl FnOnce(&RunningJob) -> T) -> T {
        let (mut job, mut fixtures) = (self.job.clone(), Fixtures::default());
        let delay = Duration::from_secs_f64(self.delay_ms / 1000.0);
        let mut cgroup = self
            .cpu_quota
            .map(Cgroup::with_cpu_quota)
            .or(self.memory_bytes.map(Cgroup::with_memory_limit));
        let mut on_disk = |disk: SlowDisk, open: fn(PathBuf) -> Source| {
            self.shape(&disk.backing);
            self.read_ahead_kb.inspect(|size| disk.set_queue("read_ahead_kb", &size.to_string()));
            if let Some((unit, per_s)) = self.read_limit {
                cgroup.insert(Cgroup::create()).limit_reads(&disk, unit, per_s);
            }
            let options = "--thread --ioengine=libaio --iodepth=16 --time_based --runtime=60";
            let load = self.has_neighbour.then(|| Fio::new(&disk, options));
            let neighbour = load.as_ref().map(|load| Running::start(&mut load.command()));
            let source = open(disk.path().into());
            fixtures.keep((neighbour, load, disk));
            source
        };
        let mount = SlowFs::mount(delay);
        job.source = match self.storage {
            Storage::Memory => Source::Memory,
            Storage::Disk(open) => on_disk(SlowDisk::parallel(delay), open),
            Storage::SerialDisk => on_disk(SlowDisk::serial(delay), Source::Direct),
            Storage::Mount(name) => Source::Buffered(mount.file(name)),
            Storage::SmallFiles => {
                mount.set_metadata_delay(delay);
                Source::Files(mount.path().into())
            }
            Storage::Http(limits) => {
                let server = SlowServer::with_limits(delay, limits);
                let address = server.address.to_string();
                fixtures.keep(server);
                Source::Http(address)
            }
        };
        self.shape(&mount);
        self.read_ahead_kb.inspect(|size| mount.set_read_ahead(*size));
        let checkpoint = job.checkpoint.as_mut().and_then(|own| own.path.as_mut());
        checkpoint.into_iter().for_each(|path| *path = mount.file("disk"));
        job.weights.iter_mut().for_each(|weights| weights.path = mount.file("cached"));
        job.cgroup = cgroup.as_ref().map(|cgroup| cgroup.directory.clone());
        fixtures.keep((cgroup, mount));
        let running = pytorch.run(&job);
        watch(&running)
    }

    fn shape(&self, filesystem: &SlowFs) {
        if self.varies {
            filesystem.vary();
        }
        filesystem.spike_every(self.spike_every);
        filesystem.limit_bandwidth(self.bytes_per_s);
    }

    /// `to` is the value that the advice names. None if it cannot be followed here.
    pub fn following(&self, id: &str, to: Option<f64>) -> Option<Self> {
        let mut new = self.clone();
        let (job, count) = (&mut new.job, to.map(|to| to as u32));
        match (id, self.storage) {
            ("more_workers", _) => job.workers = count?,
            ("use_processes", _) => (job.threaded, job.workers) = (false, count?),
            ("persistent_workers", _) => job.epochs.as_mut()?.keep_workers = true,
            ("fewer_threads", _) => job.worker_threads = count?,
            ("lock", _) => job.reads_under_lock = false,
            ("prefetch", _) => job.prefetch = count,
            ("async_reads", _) => job.reads_in_flight = count?,
            ("request_size", _) => {
                (job.samples_a_read, job.read_bytes) = (count? / job.read_bytes, count?);
            }
            ("shards", _) => {
                new.storage = Storage::Mount("disk");
                (job.samples_a_read, job.read_bytes) = ((1 << 20) / job.read_bytes, 1 << 20);
                job.reads_in_order = true;
            }
            ("read_ahead" | "less_read_ahead", _) => new.read_ahead_kb = Some(to? as u64),
            ("direct_io", _) => job.reads_ahead = false,
            ("cache_tier" | "not_storage", _) => {
                job.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.path = None);
                (new.storage, new.has_neighbour, new.read_limit) = (Storage::Memory, false, None);
                new.delay_ms = 0.0;
            }
            ("neighbour", _) => new.has_neighbour = false,
            ("throttle", _) => new.read_limit.as_mut()?.1 = to? as u64,
            ("memory_limit", _) => new.memory_bytes = Some(to? as u64),
            ("rate_limit", Storage::Http(limits)) => {
                let requests_per_s = Some(limits.requests_per_s? * to?);
                new.storage = Storage::Http(ServerLimits { requests_per_s, ..limits });
            }
            ("decoding", _) => {
                job.decode_ms *= to?;
                job.tensor_operations = (f64::from(job.tensor_operations) * to?) as u32;
            }
            // A job gets no more than two CPUs, so that any machine runs the same experiment.
            ("more_cpus", _) if to? <= 2.0 => (new.cpu_quota, job.cpus) = (to, 2),
            ("async_checkpoints", _) => {
                job.saves_in_background = true;
                let every = &mut job.checkpoint.as_mut()?.every;
                *every = (f64::from(*every) * to.unwrap_or(1.0)).ceil() as u32;
            }
            ("faster_start", _) => job.weights.as_mut()?.are_read_first = true,
            ("pinned_memory", _) => job.cuda.as_mut()?.is_pinned = true,
            _ => return None,
        }
        Some(new)
    }
}
