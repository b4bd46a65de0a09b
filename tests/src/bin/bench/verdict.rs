//! Holds the verdict against the experiment that it predicts.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use clap::Args;
use stallscope_tests::{Job, LoaderFamily, PyTorch, Report, Source};

use crate::{
    cases::{CASES, Case},
    cuda,
    loaders::{LEVELS, LOADERS, isolate_network},
    score::Scores,
    truth::{CpuTicks, TRACED, Truth, true_causes},
};

const SETTLING: Duration = Duration::from_millis(500);
const RERUN: Duration = Duration::from_millis(2500);

#[derive(Args)]
pub struct Options {
    /// [default: a random one]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Run only the cases whose names contain one of these
    #[arg(long)]
    name: Vec<String>,
    /// Keep each case's truth and recording in this folder
    #[arg(long, value_name = "FOLDER")]
    pub store: Option<PathBuf>,
}

impl Options {
    pub fn includes(&self, name: &str) -> bool {
        self.name.is_empty() || self.name.iter().any(|part| name.contains(part))
    }

    pub fn stored(&self, name: &str, ending: &str) -> Option<PathBuf> {
        self.store.as_ref().map(|folder| folder.join(format!("{name}.{ending}")))
    }
}

/// The job without each of the delays that it has, under the cause that this would prove.
fn relieved(job: &Job) -> Vec<(&'static str, Job)> {
    let mut in_memory = Job { source: Source::Memory, ..job.clone() };
    in_memory.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.path = None);
    let is_remote = matches!(job.source, Source::Http(_));
    let mut reruns = vec![(if is_remote { "network" } else { "storage" }, in_memory)];
    if job.decode_ms > 0.0 {
        reruns.push(("cpu", Job { decode_ms: 0.0, cpus: 2, cgroup: None, ..job.clone() }));
    }
    if job.host_ms > 0.0 {
        reruns.push(("other", Job { host_ms: 0.0, ..job.clone() }));
    }
    reruns
}

fn measure(pytorch: &mut PyTorch, job: &Job, recording: Option<&Path>) -> (Report, Truth) {
    let mut settled = |job: &Job| {
        let job = pytorch.run(job);
        thread::sleep(SETTLING);
        job
    };
    let (report, busy) = settled(job).trace(TRACED, recording);
    let savings: Vec<_> = relieved(job)
        .into_iter()
        .map(|(cause, job)| (cause, (1.0 - busy / settled(&job).busy_share(RERUN)).max(0.0)))
        .collect();
    let (idle, (waits_on, data_stall)) = (1.0 - busy, savings[0]);
    let (causes, steps_per_s) = (true_causes(idle, &savings), busy * 1000.0 / job.step_ms);
    (report, Truth { idle, data_stall, waits_on, causes, steps_per_s })
}

struct Bench<'a> {
    options: &'a Options,
    seeds: fastrand::Rng,
    scores: Scores,
}

impl Bench<'_> {
    /// None if the case is skipped. It is drawn anyway, so that `--name` repeats a case of a full run.
    fn seed(&mut self, name: &str) -> Option<u64> {
        Some(self.seeds.u64(..)).filter(|_| self.options.includes(name))
    }

    /// Says whether they all meet their targets.
    fn cuda_cases(&mut self) -> bool {
        println!("\n{:<56}{:>12}{:>12}{:>12}", "With CUDA calls", "found", "truth", "within");
        let (mut pytorch, mut has_met_targets) = (None, true);
        for (name, measure) in cuda::CASES {
            let Some(seed) = self.seed(name) else { continue };
            let (pytorch, recording) = (
                pytorch.get_or_insert_with(PyTorch::start),
                self.options.stored(name, "jsonl.zst"),
            );
            let rows = measure(pytorch, &mut fastrand::Rng::with_seed(seed), recording.as_deref());
            has_met_targets &= cuda::print(name, &rows);
        }
        has_met_targets
    }

    /// `measure` takes the case's seed, and where to record it.
    fn case(&mut self, name: &str, measure: impl FnOnce(u64, Option<&Path>) -> (Report, Truth)) {
        let Some(seed) = self.seed(name) else { return };
        let [recording, truth_file] =
            ["jsonl.zst", "truth.json"].map(|ending| self.options.stored(name, ending));
        let start = CpuTicks::now();
        // One job that breaks must not cost the results of the others.
        match catch_unwind(AssertUnwindSafe(|| measure(seed, recording.as_deref()))) {
            Ok((report, truth)) => {
                truth_file.inspect(|path| truth.write(path));
                self.scores.add(name, &report, &truth, start.stolen_since());
            }
            Err(_) => self.scores.add_broken(name),
        }
    }
}

pub fn run(options: &Options) -> bool {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Seed {seed}. Real jobs on a simulated GPU; shares of wall-clock time.");
    options.store.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    isolate_network();
    let mut bench =
        Bench { options, seeds: fastrand::Rng::with_seed(seed), scores: Scores::start() };

    let mut pytorch = None;
    for (name, shape) in CASES {
        bench.case(name, |seed, recording| {
            let case = Case::new(seed, shape);
            measure(pytorch.get_or_insert_with(PyTorch::start), &case.job, recording)
        });
    }
    drop(pytorch);

    for loaders in LOADERS.chunk_by(|one, next| one.module == next.module) {
        let mut family = None;
        for loader in loaders {
            for (level, stall) in &LEVELS {
                bench.case(&format!("{}-{level}", loader.name), |seed, recording| {
                    let family = family.get_or_insert_with(|| LoaderFamily::start(loader.module));
                    loader.measure(family, seed, stall, recording)
                });
            }
        }
    }
    bench.scores.judge() & bench.cuda_cases()
}
