//! The jobs that the verdict is held against. Their numbers are drawn from a seed.

use std::{any::Any, ops::Range, time::Duration};

use stallscope_tests::*;

/// A job in the making, and what has to outlive it.
pub struct Case {
    pub job: Job,
    random: fastrand::Rng,
    /// Of one read.
    delay_ms: f64,
    fixtures: Fixtures,
}

type Shape = fn(&mut Case);

pub const CASES: [(&str, Shape); 25] = [
    ("slow-disk", |case| case.workers(1..3).disk(6.0..12.0).load(1.6..2.6)),
    ("slow-disk-many-workers", |case| case.workers(4..7).disk(6.0..12.0).load(1.6..2.6)),
    ("slow-disk-spinning-trainer", |case| {
        case.job.spins = true;
        case.workers(2..5).disk(6.0..12.0).decode(0.05..0.2).load(1.6..2.6)
    }),
    ("half-disk-half-decoding", |case| {
        case.workers(1..3).disk(6.0..12.0).decode(0.8..1.2).load(3.0..4.5)
    }),
    ("hidden-by-prefetching", |case| case.workers(2..5).disk(6.0..12.0).load(0.4..0.7)),
    ("mostly-decoding", |case| case.workers(1..2).disk(1.0..2.0).decode(7.0..11.0).load(4.0..5.0)),
    ("no-workers", |case| case.workers(0..1).disk(4.0..8.0).decode(0.1..0.3).load(0.8..1.6)),
    ("fuse", |case| {
        let filesystem = SlowFs::mount(case.delay(6.0..12.0));
        case.job.source = Source::Buffered(filesystem.file("disk"));
        case.keep(filesystem).workers(1..5).decode(0.05..0.2).load(1.8..2.8)
    }),
    ("workers-saturate-the-cpus", |case| {
        case.workers(4..5).disk(4.0..8.0).decode(1.5..2.5).load(2.0..3.0)
    }),
    ("decoding-beside-a-busy-disk", |case| {
        let disk = SlowDisk::serial(ms(2));
        let load =
            Fio::new(&disk, "--thread --ioengine=libaio --iodepth=32 --time_based --runtime=60");
        let neighbour = Running::start(&mut load.command());
        case.delay(6.0..12.0);
        case.keep(disk).keep(load).keep(neighbour).workers(1..2).decode(0.9..1.1).load(4.0..6.0)
    }),
    ("confined-to-one-core", |case| {
        case.job.cpus = 1;
        case.workers(5..9).disk(1.0..3.0).decode(1.5..2.5).load(0.6..0.9)
    }),
    ("cpu-quota", |case| {
        let cgroup = Cgroup::with_cpu_quota(case.draw(0.4..0.8));
        case.job.cgroup = Some(cgroup.directory.clone());
        case.keep(cgroup).workers(4..7).disk(1.0..3.0).decode(1.5..2.5).load(0.5..0.7)
    }),
    ("busy-trainer", |case| {
        case.job.host_ms = case.job.step_ms * case.draw(0.7..1.6);
        case.workers(2..5).disk(6.0..12.0).load(0.6..1.2)
    }),
    ("cold-mmap", |case| {
        let disk = SlowDisk::parallel(case.delay(6.0..12.0));
        (case.job.source, case.job.read_bytes) = (Source::Mapped(disk.path().into()), 4096);
        case.keep(disk).workers(1..5).load(1.6..2.6)
    }),
    ("tiny-files-slow-opens", |case| {
        let filesystem = SlowFs::mount(Duration::ZERO);
        // A lookup and an open.
        filesystem.set_metadata_delay(case.delay(6.0..12.0) / 2);
        (case.job.source, case.job.read_bytes) = (Source::Files(filesystem.path().into()), 4096);
        case.keep(filesystem).workers(1..5).load(2.0..3.0)
    }),
    ("http", |case| {
        let server = SlowServer::start(case.delay(6.0..12.0));
        case.job.source = Source::Http(server.address.to_string());
        case.keep(server).workers(1..5).decode(0.05..0.2).load(1.6..2.6)
    }),
    ("cold-then-cached", |case| {
        let filesystem = SlowFs::mount(case.delay(6.0..12.0));
        case.job.source = Source::Buffered(filesystem.file("cached"));
        case.keep(filesystem).workers(2..5).load(2.0..3.0);
        let cold_ms = case.draw(3500.0..4500.0);
        case.job.samples = (cold_ms * f64::from(case.job.workers) / case.delay_ms) as u32;
    }),
    ("checkpoints", |case| {
        let filesystem = SlowFs::mount(ms(10));
        let (every, writes) = (case.random.u32(25..50), case.random.u32(40..130));
        case.job.checkpoint =
            Some(Checkpoint { path: Some(filesystem.file("disk")), every, writes });
        case.keep(filesystem).workers(2..4).disk(2.0..4.0).load(0.3..0.6)
    }),
    ("one-slow-rank-of-four", |case| {
        (case.job.ranks, case.job.only_rank) = (4, Some(case.random.u32(..4)));
        case.workers(1..3).disk(8.0..14.0).load(1.8..2.8)
    }),
    ("one-slow-worker-of-four", |case| {
        case.job.only_worker = Some(case.random.u32(..4));
        case.workers(4..5).disk(8.0..14.0).load(1.6..2.6)
    }),
    ("rare-500-ms-reads", |case| {
        let disk = SlowDisk::parallel(ms(1));
        disk.backing.spike_every(case.job.batch * case.random.u32(20..45));
        case.job.source = Source::Direct(disk.path().into());
        case.keep(disk).workers(4..5);
    }),
    ("threads-among-idle-ones", |case| {
        (case.job.threaded, case.job.idle_threads) = (true, case.random.u32(24..64));
        case.workers(2..5).disk(6.0..12.0).load(1.6..2.6)
    }),
    // MLPerf Storage's shapes. Few large samples, whose sizes vary much, and long steps.
    ("3d-unet", |case| {
        let step_ms = case.draw(80.0..160.0);
        case.job = Job {
            batch: 7,
            workers: 4,
            reads: (3, 13),
            read_bytes: 256 << 10,
            step_ms,
            decode_ms: 4.0,
            ..Job::default()
        };
        let delay_ms = step_ms * 4.0 / 56.0;
        case.disk(1.4 * delay_ms..2.4 * delay_ms);
    }),
    // Large batches of small records, read by threads.
    ("resnet-50", |case| {
        let step_ms = case.draw(40.0..80.0);
        case.job = Job {
            batch: 40,
            workers: 8,
            threaded: true,
            read_bytes: 112 << 10,
            step_ms,
            ..Job::default()
        };
        let delay_ms = step_ms * 8.0 / 40.0;
        case.disk(1.4 * delay_ms..2.4 * delay_ms);
    }),
    // One file for each sample, one sample for each step, and very short steps.
    ("cosmoflow", |case| {
        let step_ms = case.draw(5.0..10.0);
        let filesystem = SlowFs::mount(case.delay(6.0 * step_ms..10.0 * step_ms));
        filesystem.set_metadata_delay(ms(2));
        let source = Source::Files(filesystem.path().into());
        case.job =
            Job { source, batch: 1, workers: 4, read_bytes: 128 << 10, step_ms, ..Job::default() };
        case.keep(filesystem);
    }),
];

impl Case {
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut case = Self {
            job: Job::default(),
            random: fastrand::Rng::with_seed(seed),
            delay_ms: 0.0,
            fixtures: Fixtures::default(),
        };
        case.job.step_ms = case.draw(15.0..35.0);
        shape(&mut case);
        case
    }

    fn draw(&mut self, range: Range<f64>) -> f64 {
        range.start + self.random.f64() * (range.end - range.start)
    }

    fn keep(&mut self, fixture: impl Any) -> &mut Self {
        self.fixtures.keep(fixture);
        self
    }

    fn workers(&mut self, count: Range<u32>) -> &mut Self {
        self.job.workers = self.random.u32(count);
        self
    }

    fn delay(&mut self, milliseconds: Range<f64>) -> Duration {
        self.delay_ms = self.draw(milliseconds);
        Duration::from_secs_f64(self.delay_ms / 1000.0)
    }

    fn disk(&mut self, delay_ms: Range<f64>) -> &mut Self {
        let disk = SlowDisk::parallel(self.delay(delay_ms));
        if self.random.bool() {
            disk.backing.vary();
        }
        self.job.source = Source::Direct(disk.path().into());
        self.keep(disk)
    }

    /// In multiples of the delay.
    fn decode(&mut self, factor: Range<f64>) -> &mut Self {
        self.job.decode_ms = self.delay_ms * self.draw(factor);
        self
    }

    /// Sizes the batch so that the workers, given CPUs, deliver one in so many GPU steps.
    fn load(&mut self, steps: Range<f64>) {
        let budget_ms = self.draw(steps) * self.job.step_ms * f64::from(self.job.workers.max(1));
        self.job.batch = (budget_ms / (self.delay_ms + self.job.decode_ms)).round().max(1.0) as u32;
    }
}
