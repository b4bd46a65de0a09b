//! The page of `report`.

use std::io::{self, Write};

use askama::Template;

use super::{
    assets::{SCRIPT, STYLE},
    charts::{self, Charts},
};
use crate::model::Op;
use crate::query::{Breakdown, Cause, EpisodeRow, JobRow, Summary, Verdict, costliest_episodes};
use crate::render::{
    sections::{self, Section, Topic},
    units::{self, percent, printable},
    words::headline,
};

const EPISODES_LISTED: usize = 15;
const SLOWEST_LISTED: usize = 20;
const JOBS_LISTED: usize = 20;
/// What no recording has, whatever its own notes say.
const LIMITS: [&str; 3] = [
    "The stall is a prediction: the share of its time that the job would save if storage were instant. Running the job from memory would check it.",
    "A GPU counts as busy while any kernel runs on it, even one that only waits for another rank.",
    "Network and FUSE filesystems and object stores are seen as the time that threads wait on them, not from the inside.",
];

/// Of a breakdown: its class in the style sheet, its name and its share.
type Part = (&'static str, &'static str, f64);

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    summary: &'a Summary,
    subject: String,
    headline: &'static str,
    /// A value, and what it is.
    figures: Vec<(String, &'static str)>,
    /// The worst first.
    jobs: Vec<&'a JobRow>,
    warnings: Vec<String>,
    /// The costliest, in order of time.
    episodes: Vec<(&'a JobRow, &'a EpisodeRow)>,
    more_episodes: usize,
    sections: Vec<Section>,
    data: String,
}

pub fn write_report(
    output: &mut dyn Write,
    summary: &Summary,
    charts: &[Charts],
) -> io::Result<()> {
    let (episodes, more_episodes) = costliest_episodes(&summary.jobs, EPISODES_LISTED);
    let mut jobs = summary.jobs_worst_first();
    jobs.truncate(JOBS_LISTED);
    let page = Page {
        summary,
        subject: printable(&format!("Traced {}", headline::subject(summary))),
        headline: title(&summary.verdict),
        figures: figures(summary),
        jobs,
        warnings: headline::warnings(summary),
        episodes,
        more_episodes,
        sections: sections::of(summary, SLOWEST_LISTED),
        data: charts::data(summary, charts),
    };
    writeln!(output, "{page}")
}

fn title(verdict: &Verdict) -> &'static str {
    let has_gpu = verdict.trainers_without_gpu.is_empty();
    match verdict.cause {
        Cause::Storage | Cause::Network if !has_gpu => "The job waits for its data",
        Cause::Compute if !has_gpu && verdict.clears_storage().is_some() => {
            "Training itself is the limit"
        }
        Cause::Compute | Cause::Unknown if !has_gpu => "No verdict on storage",
        Cause::Storage => "Storage is starving the GPUs",
        Cause::Network => "The network is starving the GPUs",
        Cause::Cpu => "The CPU is the limit",
        Cause::Other => "The trainer's own code is the limit",
        Cause::Mixed => "No one cause is the limit",
        Cause::Compute => match verdict.clears_storage() {
            None => "The GPUs are busy, but that does not clear storage",
            Some(false) => "Storage mostly keeps up with the GPUs",
            Some(true) => "Storage keeps up with the GPUs",
        },
        Cause::Unknown => "No verdict on the GPUs",
    }
}

fn figures(summary: &Summary) -> Vec<(String, &'static str)> {
    let verdict = &summary.verdict;
    let mut figures = vec![
        (percent(verdict.judged_stall()), "of the job's time is lost waiting for data"),
        (percent(verdict.gpu_idle), "of the time a GPU idles"),
    ];
    figures.extend(summary.steps().map(|steps| (units::time_us(steps.step_us.mean), "for a step")));
    figures.extend(summary.cost.as_ref().map(|cost| (cost.per_day(), "a day in stalled GPUs")));
    // Block reads say nothing of a job that waits on a mount without a disk.
    if let Some(p99) = summary.mount_p99_us() {
        figures.push((units::time_us(p99), "p99 wait for a read from its mount"));
    } else if let Some(times) = summary.total.read.latency_us {
        figures.push((units::time_us(times.p99), "p99 latency of block reads"));
        figures.push((units::rate(summary.total.read.bytes_per_s), "read from block devices"));
    }
    figures
}

impl Page<'_> {
    fn about(&self, topic: Topic) -> Vec<&Section> {
        self.sections.iter().filter(|section| section.topic == topic).collect()
    }

    fn latency(&self) -> String {
        headline::gpu_and_latency(self.summary, Op::Read)
    }

    /// With whose time each is.
    fn breakdowns(&self, job: &JobRow) -> Vec<(&'static str, Vec<Part>)> {
        let parts = |time: &Breakdown, other, (idle_colour, idle)| {
            let mut parts = vec![
                ("storage", "blocked on a block device", time.device),
                ("filesystem", "blocked on a filesystem", time.filesystem),
                ("network", "blocked on a socket", time.socket),
                ("compute", "running", time.running),
                ("cpu", "waiting for a CPU", time.cpu_wait),
                ("other", other, time.other),
                (idle_colour, idle, time.idle),
            ];
            parts.retain(|(.., share)| *share >= 0.005);
            parts
        };
        let loader =
            |time| ("Loader", parts(time, "in other sleeps", ("unknown", "idle and ahead")));
        let other = "in other sleeps, such as for its GPU";
        let trainer = |time| ("Trainer", parts(time, other, ("mixed", "waiting for input")));
        let step = job.steps.iter().filter_map(|steps| Some(("A step", steps.shares?.parts())));
        step.chain(job.loader.iter().map(loader)).chain(job.trainer.iter().map(trainer)).collect()
    }

    fn share(&self, share: &f64) -> String {
        percent(*share)
    }

    fn utc(&self, timestamp: &str) -> String {
        units::utc(timestamp)
    }
}
