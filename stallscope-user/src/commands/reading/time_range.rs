//! Finds the part of each node's recordings that the options ask for.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::redact::Redaction;
use crate::commands::cli::{selection::Excerpt, values::When};
use crate::model::{some_of, timestamp};
use crate::recording::{Run, find_runs};
use crate::render::message;

pub struct TimeRange {
    pub run: Run,
    pub from_unix_ns: u64,
    pub to_unix_ns: u64,
    /// Of the node's other runs in that time.
    pub note: Option<String>,
    /// Set by `--redact`.
    pub redaction: Option<Redaction>,
}

pub fn between_times(sources: &[PathBuf], excerpt: &Excerpt) -> Result<Vec<TimeRange>> {
    let mut runs = find_runs(sources, |error| message(&format!("left out: {error}")))?;
    let hosts = BTreeSet::from_iter(runs.iter().map(|run| &run.header.host));
    if let Some(host) = excerpt.hosts.iter().find(|host| !hosts.contains(host)) {
        bail!("no recording is of the host {host}; they are of {}", some_of(hosts));
    }
    runs.retain(|run| excerpt.hosts.is_empty() || excerpt.hosts.contains(&run.header.host));
    let mut nodes: Vec<Vec<Run>> = Vec::new();
    for run in runs {
        match nodes.last_mut().filter(|own| own[0].header.host == run.header.host) {
            Some(own) if own[0].source != run.source => bail!(
                "{} and {} are two runs on {}. A report takes one from each node; `stallscope compare` takes these",
                own[0].source.display(),
                run.source.display(),
                run.header.host
            ),
            Some(own) => own.push(run),
            None => nodes.push(vec![run]),
        }
    }
    let latest = || nodes.iter().filter_map(|own| own.last());
    let resolve = |when: Option<When>, otherwise: u64| -> Result<u64> {
        Ok(match when {
            None => otherwise,
            Some(When::At { unix_ns } | When::OfDay { unix_ns }) => unix_ns,
            Some(When::AfterStart(offset)) => {
                latest().map(Run::start_unix_ns).min().unwrap_or(0) + offset.as_nanos() as u64
            }
            Some(When::BeforeEnd(offset)) => {
                let ends: Vec<u64> = latest().map(Run::end_unix_ns).collect::<Result<_>>()?;
                ends.into_iter().max().unwrap_or(0).saturating_sub(offset.as_nanos() as u64)
            }
        })
    };
    let from_unix_ns = resolve(excerpt.from, 0)?;
    let to_unix_ns = match (excerpt.from, excerpt.to) {
        // Its next turn after --from is still to come.
        (Some(When::OfDay { .. }), Some(When::OfDay { unix_ns })) if unix_ns < from_unix_ns => {
            u64::MAX
        }
        _ => resolve(excerpt.to, u64::MAX)?,
    };
    if from_unix_ns >= to_unix_ns {
        let [from, to] = [from_unix_ns, to_unix_ns].map(timestamp);
        bail!("--from ({from}) is not before --to ({to})");
    }
    nodes.into_iter().map(|runs| choose(runs, from_unix_ns, to_unix_ns)).collect()
}

/// Process and device ids mean nothing across a restart, so runs are never joined. It is the
/// first that lasts past `--from`, or without that the last to start before `--to`.
fn choose(mut runs: Vec<Run>, from_unix_ns: u64, to_unix_ns: u64) -> Result<TimeRange> {
    let started_by =
        |at_ns: u64| runs.iter().rposition(|run| run.start_unix_ns() <= at_ns).unwrap_or(0);
    let last = started_by(to_unix_ns);
    let mut chosen = if from_unix_ns == 0 { last } else { started_by(from_unix_ns) };
    if chosen < last && runs[chosen].end_unix_ns()? <= from_unix_ns {
        chosen += 1;
    }
    let note = match runs.get(chosen + 1).filter(|_| chosen < last) {
        Some(next) => {
            let from = timestamp(next.start_unix_ns() + 1_000_000);
            Some(format!("tracing was restarted; for what follows, pass --from {from}"))
        }
        None => (from_unix_ns == 0 && chosen != 0).then(|| {
            let to = timestamp(runs[chosen].start_unix_ns() - 1_000_000);
            format!("this is the latest run of tracing; for the one before, pass --to {to}")
        }),
    };
    Ok(TimeRange { run: runs.swap_remove(chosen), from_unix_ns, to_unix_ns, note, redaction: None })
}

impl TimeRange {
    /// On the run's own clock.
    pub fn span_ns(&self) -> (u64, u64) {
        let start_ns = self.run.header.started_unix_ns;
        (self.from_unix_ns.saturating_sub(start_ns), self.to_unix_ns.saturating_sub(start_ns))
    }

    pub fn bytes(&self) -> u64 {
        let (from_ns, to_ns) = self.span_ns();
        self.run.bytes(from_ns, to_ns)
    }

    /// To follow an error.
    pub fn other_runs(&self) -> String {
        self.note.as_ref().map_or(String::new(), |note| format!(". Note that {note}"))
    }

    pub fn name(&self) -> String {
        self.run.source.display().to_string()
    }
}

/// Makes the ranges read with aliases for names. A name has the same alias in all of them.
pub fn redact(ranges: &mut [TimeRange]) {
    let redaction = Redaction::default();
    ranges.iter_mut().for_each(|range| range.redaction = Some(redaction.clone()));
}

/// Shows how much has been read, only on a terminal, and clears itself.
pub fn progress_bar<'a>(ranges: impl IntoIterator<Item = &'a TimeRange>) -> ProgressBar {
    let style =
        ProgressStyle::with_template("Reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
            .expect("the template is valid");
    let bar = ProgressBar::new(ranges.into_iter().map(TimeRange::bytes).sum()).with_style(style);
    bar.with_finish(ProgressFinish::AndClear)
}
