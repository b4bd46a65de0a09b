//! Follows each piece of advice, and holds what it brings against what it promised.

mod cases;
mod score;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use stallscope_tests::{PyTorch, RunningJob, Setup, monotonic_ns, wait_until};

use self::{
    cases::{CASES, Draft, Intended},
    score::{Item, Outcome},
};
use crate::{loaders::isolate_network, truth::TRACED, verdict::Options};

const RERUN: Duration = Duration::from_secs(3);
/// As many as a report shows.
const SHOWN: usize = 3;

/// How long a job takes to become steady, and how many times as long it has to be watched.
fn timing(setup: &Setup) -> (Duration, u32) {
    let job = &setup.job;
    let (settling_ms, factor) = match () {
        () if job.weights.is_some() => (0, 1),
        // The first pass over its data.
        () if setup.memory_bytes.is_some() => {
            (1000 + (1.3 * f64::from(job.samples / job.workers) * setup.delay_ms) as u64, 1)
        }
        () if job.epochs.as_ref().is_some_and(|epochs| !epochs.keep_workers) => (500, 3),
        () if setup.spike_every != 0 || setup.delay_ms > 50.0 || job.checkpoint.is_some() => {
            (1500, 2)
        }
        () => (700, 1),
    };
    (Duration::from_millis(settling_ms), factor)
}

/// The GPU's utilization until it has worked for `work`, from the job's very start.
fn busy_from_start(job: &RunningJob, work: Duration) -> f64 {
    let (start, start_ns) = (Instant::now(), monotonic_ns());
    let busy = || job.gpus.busy_share(0, start_ns..monotonic_ns());
    job.go();
    wait_until("the job has done its work", || start.elapsed().mul_f64(busy().max(0.0)) >= work);
    busy()
}

struct Bench {
    pytorch: PyTorch,
    tried: BTreeSet<String>,
}

impl Bench {
    fn measure(&mut self, setup: &Setup, intended: Intended, recording: Option<&Path>) -> Outcome {
        let (settling, factor) = timing(setup);
        let (report, before) = setup.run(&mut self.pytorch, |job| {
            thread::sleep(settling);
            job.trace(TRACED * factor, recording)
        });
        let mut gain_of = |(id, to): (&str, Option<f64>)| {
            let changed = setup.following(id, to)?;
            let (settling, factor) = timing(&changed);
            let after = changed.run(&mut self.pytorch, |job| {
                thread::sleep(settling);
                match setup.job.weights {
                    Some(_) => busy_from_start(job, TRACED.mul_f64(before)),
                    None => job.busy_share(RERUN * factor),
                }
            });
            Some(1.0 - before / after)
        };
        let mut items = Vec::new();
        for (place, advice) in report["jobs/0/advice"].as_array().into_iter().flatten().enumerate()
        {
            let (id, to) =
                (advice["id"].as_str().unwrap().to_owned(), advice["change"]["to"].as_f64());
            let is_wanted = place < SHOWN || !self.tried.contains(&id);
            let brought = is_wanted.then(|| gain_of((&id, to))).flatten();
            self.tried.extend(brought.map(|_| id.clone()));
            let [promised, at_most] = ["expected_gain", "max_gain"].map(|key| advice[key].as_f64());
            items.push(Item { id, to, promised, at_most, brought });
        }
        let is_new = |(id, to): &Intended| {
            to.is_some() || !items.iter().any(|item| item.id == *id && item.brought.is_some())
        };
        let mut others = vec![intended, ("cache_tier", None)];
        others.dedup();
        let others = others.into_iter().filter(is_new).filter_map(gain_of);
        let best = others.chain(items.iter().filter_map(|item| item.brought)).fold(0.0, f64::max);
        Outcome { items, best }
    }
}

pub fn run(options: &Options) -> bool {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Seed {seed}. Real jobs on a simulated GPU; gains are shares of wall-clock time.");
    options.store.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    isolate_network();
    let mut seeds = fastrand::Rng::with_seed(seed);
    let (mut bench, mut outcomes) =
        (Bench { pytorch: PyTorch::start(), tried: BTreeSet::new() }, Vec::new());
    score::print_heading();
    for (name, intended, shape) in CASES {
        let setup = Draft::setup(seeds.u64(..), shape);
        if options.includes(name) {
            let recording: Option<PathBuf> = options.stored(name, "jsonl.zst");
            let outcome = bench.measure(&setup, intended, recording.as_deref());
            outcome.print(name);
            options.stored(name, "truth.json").inspect(|path| outcome.write(path));
            outcomes.push(outcome);
        }
    }
    let intended =
        CASES.iter().filter(|(name, ..)| options.includes(name)).map(|(_, (id, _), _)| *id);
    let untried = BTreeSet::from_iter(intended.filter(|id| !bench.tried.contains(*id)));
    score::judge(&outcomes, &untried)
}
