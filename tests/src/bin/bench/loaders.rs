//! The jobs on other people's loaders, and the experiment that gives their truth.

use std::{ops::Range, path::Path, thread, time::Duration};

use rustix::thread::{UnshareFlags, unshare_unsafe};
use stallscope_tests::{
    LoaderFamily, LoaderJob, Pace, Report,
    Store::{self, Mount, S3, S3WithTls},
    Tracer, monotonic_ns, sh, stallscope,
};

use crate::truth::{TRACED, Truth, true_causes};

/// Long enough for the workers to start, and for what was asked under the old delay to arrive.
const SETTLING: Duration = Duration::from_secs(1);
const RERUN: Duration = Duration::from_secs(3);

pub struct Loader {
    pub name: &'static str,
    /// In `python/loaders`.
    pub module: &'static str,
    function: &'static str,
    store: Store,
    gpus: u32,
    /// Smaller where a sample takes much CPU time: the truth is steady only while CPUs are free.
    batch: Range<u32>,
}

const fn loader(
    name: &'static str,
    module: &'static str,
    function: &'static str,
    store: Store,
    batch: Range<u32>,
) -> Loader {
    Loader { name, module, function, store, gpus: 1, batch }
}

/// Those of a module stand together, so that it is imported once.
pub const LOADERS: [Loader; 19] = [
    loader("imagefolder", "images", "imagefolder", Mount, 4..9),
    Loader { gpus: 0, ..loader("resnet18-on-cpu", "images", "resnet18", Mount, 4..9) },
    loader("webdataset-files", "tar_shards", "files", Mount, 8..13),
    loader("webdataset-curl", "tar_shards", "curl", S3, 6..13),
    loader("webdataset-https", "tar_shards", "https", S3WithTls, 6..13),
    loader("boto3", "objects", "with_boto3", S3, 2..5),
    loader("s3fs", "objects", "with_s3fs", S3, 1..3),
    loader("s3torchconnector", "objects", "with_s3torchconnector", S3, 2..5),
    loader("datasets-arrow", "hugging_face", "arrow", Mount, 4..9),
    loader("datasets-parquet", "hugging_face", "parquet", S3, 4..9),
    Loader { gpus: 2, ..loader("torchrun-slow-rank", "ddp", "torchrun", Mount, 3..7) },
    loader("save-torch", "checkpoints", "torch_save", Mount, 6..13),
    loader("save-safetensors", "checkpoints", "with_safetensors", Mount, 6..13),
    loader("save-async", "checkpoints", "asynchronous", Mount, 6..13),
    loader("save-s3", "checkpoints", "to_s3", S3, 6..13),
    loader("tf-data", "tf_data", "tfrecords", Mount, 6..13),
    loader("mosaic", "mosaic", "from_s3", S3, 4..9),
    loader("grain", "grain_threads", "files", Mount, 4..9),
    loader("dlio", "dlio", "npz", Mount, 4..9),
];

/// With the stall that the delay is sized for.
pub const LEVELS: [(&str, Range<f64>); 3] =
    [("stalled", 0.4..0.65), ("mild", 0.08..0.16), ("none", 0.0..0.0)];

/// Leaves this thread, and all that it starts, no network but a loopback of their own. So no cloud
/// client can call out, and nobody can reach the servers.
pub fn isolate_network() {
    // SAFETY: the table of file descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("a network namespace needs root");
    sh("ip link set lo up");
}

fn draw(random: &mut fastrand::Rng, range: &Range<f64>) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

/// `hidden` is the share of a step that the delays fill, if they are to cause no stall.
fn delay_for(stall: f64, hidden: f64, pace: &Pace) -> Duration {
    let steps = match (pace.overlaps, stall > 0.0) {
        (true, true) => 1.0 / (1.0 - stall),
        (true, false) => hidden,
        (false, _) => stall / (1.0 - stall),
    };
    Duration::from_secs_f64(steps * pace.step_ms / pace.waits / 1000.0)
}

fn span_of(length: Duration) -> Range<u64> {
    let start = monotonic_ns();
    thread::sleep(length);
    start..monotonic_ns()
}

impl Loader {
    /// Traces the job, and then takes the delay away from it.
    pub fn measure(
        &self,
        family: &mut LoaderFamily,
        seed: u64,
        stall: &Range<f64>,
        recording: Option<&Path>,
    ) -> (Report, Truth) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let job = LoaderJob {
            loader: self.function,
            store: self.store,
            gpus: self.gpus,
            batch: random.u32(self.batch.clone()),
            workers: random.u32(2..5),
            step_ms: draw(random, &(40.0..70.0)),
            synchronizes_after_fetch: random.bool(),
            checkpoint_every: random.u32(6..11),
            seed: random.u32(..1 << 30),
        };
        let (stall, hidden) = (draw(random, stall), draw(random, &(0.2..0.5)));
        let running = family.run(&job, |pace| delay_for(stall, hidden, &pace));
        thread::sleep(SETTLING);

        let arguments = format!(
            "trace --format json --pid {} --duration {}ms",
            running.pid,
            TRACED.as_millis()
        );
        let gpus = running.gpus.as_ref();
        let mut command = gpus.map_or(stallscope(&arguments), |gpus| gpus.tracer(&arguments));
        if let Some(path) = recording {
            command.args(["--overwrite", "--record"]).arg(path);
        }
        let mut tracer = Tracer::spawn(&mut command);
        let traced = span_of(TRACED);
        let (report, steps_per_s) = (tracer.wait(), running.steps_per_s(traced.clone()));

        running.set_delay(Duration::ZERO);
        thread::sleep(SETTLING);
        let data_stall = (1.0 - steps_per_s / running.steps_per_s(span_of(RERUN))).max(0.0);
        let idle = gpus.map_or(data_stall, |gpus| 1.0 - gpus.busy_share(0, traced));
        let waits_on = if self.store == Mount { "storage" } else { "network" };
        // No experiment here tells the loader's CPU work from the trainer's, so either passes for
        // the rest of the idle time. With no GPU, all but the stall is such work.
        let rest = if gpus.is_some() { idle - data_stall } else { 0.0 };
        let mut causes =
            true_causes(idle, &[(waits_on, data_stall), ("cpu", rest), ("other", rest)]);
        if gpus.is_none() && causes.contains(&"compute") {
            causes.push("other");
        }
        (report, Truth { idle, data_stall, waits_on, causes, steps_per_s })
    }
}
