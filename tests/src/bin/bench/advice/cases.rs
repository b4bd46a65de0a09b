//! The jobs that the advice is tried on. Their numbers are drawn from a seed.

use std::ops::Range;

use stallscope_tests::{
    Checkpoint, CudaStep, Epochs, ServerLimits, Setup,
    Source::{Buffered, Direct, Mapped},
    Storage,
    Storage::{Disk, Http, Memory, Mount, SerialDisk, SmallFiles},
    Weights,
};

/// The remedy that a job is built to need, with a generous amount where it takes one. Every job is also tried
/// with its data in memory.
pub type Intended = (&'static str, Option<f64>);

pub struct Draft {
    pub setup: Setup,
    random: fastrand::Rng,
}

type Shape = fn(&mut Draft);

const WORKERS: Intended = ("more_workers", Some(16.0));
const IN_MEMORY: Intended = ("cache_tier", None);
const NO_DECODING: Intended = ("decoding", Some(0.0));

pub const CASES: [(&str, Intended, Shape); 35] = [
    ("disk-with-room", WORKERS, |job| job.on(Disk(Direct), 6.0..12.0).workers(2..4).load(1.8..2.8)),
    ("disk-that-varies", WORKERS, |job| {
        job.setup.varies = true;
        job.on(Disk(Direct), 6.0..12.0).workers(2..5).decode(0.05..0.15).load(1.8..2.8)
    }),
    ("mount-with-one-worker", WORKERS, |job| {
        job.on(Mount("disk"), 6.0..12.0).workers(1..2).decode(0.1..0.3).load(1.8..2.8)
    }),
    ("mount-without-workers", WORKERS, |job| {
        job.on(Mount("disk"), 5.0..9.0).workers(0..1).load(0.8..1.6)
    }),
    ("loader-threads", WORKERS, |job| {
        job.setup.job.threaded = true;
        job.on(Mount("disk"), 6.0..12.0).workers(2..5).load(1.8..2.8)
    }),
    ("http", WORKERS, |job| {
        job.on(Http(ServerLimits::default()), 8.0..14.0).workers(1..4).load(1.8..2.8)
    }),
    ("half-disk-half-decoding", WORKERS, |job| {
        job.on(Mount("disk"), 6.0..10.0).workers(1..2).decode(0.6..0.9).load(1.8..2.4)
    }),
    ("saturated-disk", IN_MEMORY, |job| job.on(SerialDisk, 4.0..8.0).workers(2..3).load(1.0..2.0)),
    ("saturated-disk-that-varies", IN_MEMORY, |job| {
        job.setup.varies = true;
        job.on(SerialDisk, 4.0..8.0).workers(3..6).decode(0.1..0.3).load(0.6..1.0)
    }),
    // No trace can tell this one from a disk with room.
    ("serial-disk-with-one-worker", IN_MEMORY, |job| {
        job.on(SerialDisk, 4.0..8.0).workers(1..2).load(1.8..2.8)
    }),
    ("mount-out-of-bandwidth", IN_MEMORY, |job| {
        job.setup.bytes_per_s = job.draw(8e6..14e6) as u64;
        let sample_ms = 65536e3 / job.setup.bytes_per_s as f64;
        job.on(Mount("disk"), 0.5..1.0).workers(3..6).batch_taking(sample_ms, 1.8..2.8)
    }),
    ("download-out-of-bandwidth", IN_MEMORY, |job| {
        let bytes_per_s = job.draw(3e6..5e6);
        let limits = ServerLimits { bytes_per_s: Some(bytes_per_s), ..ServerLimits::default() };
        job.on(Http(limits), 0.0..0.0).workers(2..5).batch_taking(32768e3 / bytes_per_s, 1.8..2.8)
    }),
    ("busy-neighbour", ("neighbour", None), |job| {
        job.setup.has_neighbour = true;
        job.on(SerialDisk, 0.8..1.2).workers(1..3).batch_taking(1.0, 0.2..0.3)
    }),
    ("harmless-neighbour", WORKERS, |job| {
        job.setup.has_neighbour = true;
        job.on(Disk(Direct), 8.0..12.0).workers(2..3).load(1.8..2.8)
    }),
    ("bandwidth-limit", ("throttle", Some(1e9)), |job| {
        let limit = job.draw(10e6..20e6);
        job.setup.read_limit = Some(("bps", limit as u64));
        job.on(Disk(Direct), 0.1..0.2).workers(2..5).batch_taking(65536e3 / limit, 1.8..2.8)
    }),
    ("memory-limit", ("memory_limit", Some(4e9)), |job| {
        // The job itself takes about a third of the limit.
        job.setup.memory_bytes = Some(160 << 20);
        let setup = &mut job.setup.job;
        (setup.samples, setup.read_bytes, setup.threaded) = (1600, 128 << 10, true);
        job.on(Mount("cached"), 4.0..6.0).workers(4..5).load(2.0..2.8)
    }),
    ("rate-limit", ("rate_limit", Some(20.0)), |job| {
        let requests_per_s = Some(job.draw(0.3..0.5) * 1000.0 / job.setup.job.step_ms);
        job.setup.job.batch = 1;
        job.on(Http(ServerLimits { requests_per_s, ..ServerLimits::default() }), 1.5..3.0)
            .workers(2..3);
    }),
    ("reads-under-a-lock", ("lock", None), |job| {
        (job.setup.job.threaded, job.setup.job.reads_under_lock) = (true, true);
        (job.setup.job.batch, job.setup.job.reads) = (1, (5, 5));
        let step_ms = job.setup.job.step_ms;
        job.on(Mount("disk"), 0.4 * step_ms..0.6 * step_ms).workers(4..5);
    }),
    ("rare-long-reads", ("prefetch", Some(32.0)), |job| {
        job.setup.spike_every = job.setup.job.batch * job.random.u32(30..45);
        job.on(Disk(Direct), 1.0..1.0).workers(4..5);
    }),
    ("far-store", ("async_reads", Some(16.0)), |job| {
        job.setup.job.step_ms *= 3.0;
        job.on(Mount("disk"), 60.0..90.0).workers(12..15).load(2.0..2.6)
    }),
    ("small-files", ("shards", None), |job| {
        job.setup.job.read_bytes = 95 << 10;
        job.on(SmallFiles, 2.0..4.0).workers(2..4).load(0.7..0.9)
    }),
    ("small-reads", ("request_size", Some(262144.0)), |job| {
        job.setup.job.read_bytes = 4096;
        job.on(Disk(Direct), 2.0..4.0).workers(2..4).load(1.8..2.8)
    }),
    ("short-read-ahead", ("read_ahead", Some(4096.0)), |job| {
        (job.setup.job.reads_in_order, job.setup.job.reads_ahead) = (true, true);
        job.setup.read_ahead_kb = Some(128);
        job.on(Mount("cached"), 10.0..16.0).workers(1..2).load(5.0..7.0)
    }),
    ("random-faults", ("less_read_ahead", Some(0.0)), |job| {
        (job.setup.job.reads_ahead, job.setup.job.read_bytes) = (true, 4096);
        (job.setup.read_ahead_kb, job.setup.bytes_per_s) = (Some(2048), 60_000_000);
        job.on(Disk(Mapped), 0.2..0.4).workers(2..4).batch_taking(35.0, 2.0..3.0)
    }),
    ("random-runs-of-reads", ("direct_io", None), |job| {
        let setup = &mut job.setup.job;
        (setup.reads_ahead, setup.read_bytes, setup.reads) = (true, 32 << 10, (3, 3));
        (job.setup.read_ahead_kb, job.setup.bytes_per_s) = (Some(2048), 30_000_000);
        job.on(Disk(Buffered), 0.2..0.4).workers(2..4).batch_taking(20.0, 2.0..3.0)
    }),
    ("workers-spawned-for-each-epoch", ("persistent_workers", None), |job| {
        job.setup.job.epochs = Some(Epochs { steps: job.random.u32(40..80), keep_workers: false });
    }),
    ("threads-under-pythons-lock", ("use_processes", Some(2.0)), |job| {
        let setup = &mut job.setup.job;
        (setup.threaded, setup.batch, setup.reads) = (true, 1, (0, job.random.u32(..2)));
        job.setup.job.decode_ms = job.setup.job.step_ms * job.draw(1.5..1.8);
    }),
    ("too-many-openmp-threads", ("fewer_threads", Some(1.0)), |job| {
        job.setup.job.worker_threads = 16;
        job.setup.job.tensor_operations = (job.setup.job.step_ms * job.draw(0.5..0.7)) as u32;
    }),
    ("costly-decoding", NO_DECODING, |job| {
        job.setup.job.decode_ms = 8.0;
        job.workers(2..4).batch_taking(4.0, 1.8..2.8)
    }),
    ("cpu-quota", ("more_cpus", Some(2.0)), |job| {
        let quota = job.draw(0.4..0.6);
        (job.setup.cpu_quota, job.setup.job.decode_ms) = (Some(quota), 4.0);
        job.workers(3..6).batch_taking(4.0 / quota, 1.6..2.2)
    }),
    ("checkpoints", ("async_checkpoints", None), |job| job.checkpoint(0.4..0.9)),
    ("checkpoints-in-the-background", IN_MEMORY, |job| {
        job.setup.job.saves_in_background = true;
        job.checkpoint(1.6..2.4)
    }),
    ("weights-by-page-faults", ("faster_start", None), |job| {
        let pages = job.random.u32(200..300);
        job.setup.job.weights = Some(Weights { path: "".into(), pages, are_read_first: false });
        job.setup.read_ahead_kb = Some(1024);
        job.on(Memory, 10.0..13.0);
    }),
    ("pageable-copies", ("pinned_memory", None), |job| {
        let copy_bytes = (6e6 * job.setup.job.step_ms * job.draw(0.6..1.2)) as u64;
        job.setup.job.cuda = Some(CudaStep { launches: 20, copy_bytes, ..CudaStep::default() });
    }),
    ("hidden-by-prefetching", WORKERS, |job| {
        job.on(Disk(Direct), 6.0..12.0).workers(2..5).load(0.4..0.7)
    }),
];

impl Draft {
    pub fn setup(seed: u64, shape: Shape) -> Setup {
        let mut draft = Self { setup: Setup::default(), random: fastrand::Rng::with_seed(seed) };
        draft.setup.job.step_ms = draft.draw(20.0..35.0);
        shape(&mut draft);
        draft.setup
    }

    fn draw(&mut self, range: Range<f64>) -> f64 {
        range.start + self.random.f64() * (range.end - range.start)
    }

    fn on(&mut self, storage: Storage, delay_ms: Range<f64>) -> &mut Self {
        (self.setup.storage, self.setup.delay_ms) = (storage, self.draw(delay_ms));
        self
    }

    fn workers(&mut self, count: Range<u32>) -> &mut Self {
        self.setup.job.workers = self.random.u32(count);
        self
    }

    /// In multiples of the delay.
    fn decode(&mut self, factor: Range<f64>) -> &mut Self {
        self.setup.job.decode_ms = self.setup.delay_ms * self.draw(factor);
        self
    }

    /// Sizes the batch so that the workers, side by side, deliver one in so many GPU steps.
    fn load(&mut self, steps: Range<f64>) {
        let Setup { delay_ms, job, .. } = &self.setup;
        self.batch_taking((delay_ms + job.decode_ms) / f64::from(job.workers.max(1)), steps);
    }

    /// The same for a loader that delivers a sample every `sample_ms`.
    fn batch_taking(&mut self, sample_ms: f64, steps: Range<f64>) {
        let batch_ms = self.draw(steps) * self.setup.job.step_ms;
        self.setup.job.batch = (batch_ms / sample_ms).round().max(1.0) as u32;
    }

    /// One takes so many times as long as the steps until the next.
    fn checkpoint(&mut self, length: Range<f64>) {
        let every = self.random.u32(12..20);
        let writes = self.draw(length) * f64::from(every) * self.setup.job.step_ms / 10.0;
        self.setup.job.checkpoint =
            Some(Checkpoint { path: Some("".into()), every, writes: writes as u32 });
        self.on(Memory, 10.0..10.0);
    }
}
