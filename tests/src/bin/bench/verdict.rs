//! Holds the verdict against the experiment that it predicts.

use std::{fs, path::PathBuf, thread, time::Duration};

use clap::Args;
use serde_json::json;
use stallscope_tests::{Job, PyTorch, Source};

use crate::cases::{CASES, Case};

const SETTLING: Duration = Duration::from_millis(500);
const TRACED: Duration = Duration::from_secs(6);
const RERUN: Duration = Duration::from_millis(2500);
const MEAN_ERROR: f64 = 0.05;
const LARGEST_ERROR: f64 = 0.10;
/// Within this of a threshold, the cause on either side passes.
const MARGIN: f64 = 0.05;

#[derive(Args)]
pub struct Options {
    /// [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Run only the cases whose names contain one of these
    #[arg(long)]
    name: Vec<String>,
    /// Keep each case's truth and recording in this folder
    #[arg(long, value_name = "FOLDER")]
    store: Option<PathBuf>,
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

fn true_causes(idle: f64, savings: &[(&'static str, f64)]) -> Vec<&'static str> {
    let mut causes = Vec::from_iter((idle < 0.1 + MARGIN).then_some("compute"));
    if idle >= 0.1 - MARGIN {
        let excess = |saving: f64| saving - idle * 2.0 / 3.0;
        // However little the GPU idles, what saves nothing is not to blame.
        let explaining =
            savings.iter().filter(|(_, saving)| *saving >= MARGIN && excess(*saving) >= -MARGIN);
        causes.extend(explaining.map(|(cause, _)| cause));
        causes
            .extend(savings.iter().all(|(_, saving)| excess(*saving) < MARGIN).then_some("mixed"));
    }
    causes
}

pub fn run(options: &Options) -> bool {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Seed {seed}. Real PyTorch jobs on a simulated GPU; shares of wall-clock time.");
    println!(
        "{:<30}{:>6}{:>7}{:>11}{:>7}  {:<9}true cause",
        "case", "idle", "truth", "predicted", "error", "cause"
    );
    let (mut pytorch, mut errors, mut wrong_causes) = (PyTorch::start(), Vec::new(), 0);
    let mut seeds = fastrand::Rng::with_seed(seed);
    for (name, shape) in CASES {
        let seed = seeds.u64(..);
        if !(options.name.is_empty() || options.name.iter().any(|part| name.contains(part))) {
            continue;
        }
        let case = Case::new(seed, shape);
        let recording =
            options.store.as_ref().map(|folder| folder.join(format!("{name}.jsonl.zst")));
        let mut settled = |job: &Job| {
            let job = pytorch.run(job);
            thread::sleep(SETTLING);
            job
        };
        let (report, busy) = settled(&case.job).trace(TRACED, recording.as_deref());
        let savings: Vec<_> = relieved(&case.job)
            .into_iter()
            .map(|(cause, job)| (cause, (1.0 - busy / settled(&job).busy_share(RERUN)).max(0.0)))
            .collect();
        let (idle, (waited_on, truth)) = (1.0 - busy, savings[0]);
        let (causes, cause) = (true_causes(idle, &savings), report.text("verdict/cause"));
        let predicted =
            report[&format!("verdict/{waited_on}_stall")].as_f64().unwrap_or(f64::INFINITY);
        let (error, is_right) = (predicted - truth, causes.contains(&cause));
        println!(
            "{name:<30}{idle:>6.2}{truth:>7.2}{predicted:>11.2}{error:>+7.2}  {cause:<9}{}{}",
            causes.join(" or "),
            if is_right { "" } else { "  WRONG" }
        );
        errors.push(error.abs());
        wrong_causes += u32::from(!is_right);
        if let Some(folder) = &options.store {
            let truth = json!({"causes": causes, format!("{waited_on}_stall"): truth});
            fs::write(folder.join(format!("{name}.truth.json")), format!("{truth}\n")).unwrap();
        }
    }
    let mean = errors.iter().sum::<f64>() / errors.len() as f64;
    let largest = errors.into_iter().fold(0.0, f64::max);
    println!(
        "Mean error {mean:.3} (target {MEAN_ERROR}), largest {largest:.3} (target {LARGEST_ERROR}), wrong causes {wrong_causes}."
    );
    mean <= MEAN_ERROR && largest <= LARGEST_ERROR && wrong_causes == 0
}
