//! The page of `report`.

use std::{
    fmt::Display,
    io::{self, Write},
};

use askama::Template;

use super::{
    assets::{FLAME_SCRIPT, SCRIPT, STYLE},
    charts::{self, Charts},
    flame::{self, Code},
    tiles::{Tile, tiles},
};
use crate::model::Op;
use crate::query::{
    Breakdown, Cause, EpisodeRow, JobRow, REDACTED, Summary, Verdict, WaitKind, costliest_episodes,
};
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
    tiles: Vec<Tile>,
    /// The worst first.
    jobs: Vec<&'a JobRow>,
    /// Of those that have any.
    code: Vec<Code<'a>>,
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
        tiles: tiles(summary),
        code: flame::of_jobs(&jobs),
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

/// The parts of a text, each with whether it stood between backticks.
pub(super) fn quoted(text: &dyn Display) -> Vec<(bool, String)> {
    let text = printable(&text.to_string());
    [false, true].into_iter().cycle().zip(text.split('`').map(str::to_owned)).collect()
}

impl Page<'_> {
    fn about(&self, topic: Topic) -> Vec<&Section> {
        self.sections.iter().filter(|section| section.topic == topic).collect()
    }

    fn latency(&self) -> String {
        let waits_on = self.summary.verdict.waits_on.as_ref();
        let is_writing = waits_on.is_some_and(|on| matches!(on.access, WaitKind::Write));
        headline::gpu_and_latency(self.summary, if is_writing { Op::Write } else { Op::Read })
    }

    fn has_steps(&self) -> bool {
        self.jobs.iter().any(|job| job.steps.is_some())
    }

    fn has_chain(&self) -> bool {
        self.jobs.iter().any(|job| job.verdict.chain.is_some())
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
        job.loader.iter().map(loader).chain(job.trainer.iter().map(trainer)).collect()
    }

    fn share(&self, share: &f64) -> String {
        percent(*share)
    }

    fn utc(&self, timestamp: &str) -> String {
        units::utc(timestamp)
    }
}
