//! Finds the part of each node's recordings that the options ask for.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::{
    commands::cli::{selection::Excerpt, values::When},
    model::{some_of, timestamp},
    recording::{Run, find_runs},
    render::message,
};

pub struct TimeRange {
    pub run: Run,
    pub from_unix_ns: u64,
    pub to_unix_ns: u64,
    /// Of the node's other runs in that time.
    pub note: Option<String>,
}

pub fn between_times(sources: &[PathBuf], excerpt: &Excerpt) -> Result<Vec<TimeRange>> {
    let mut runs = find_runs(sources, |error| message(&format!("left out: {error}")))?;
    if let Some(host) =
        excerpt.hosts.iter().find(|host| runs.iter().all(|run| run.header.host != **host))
    {
        let hosts = std::collections::BTreeSet::from_iter(runs.iter().map(|run| &run.header.host));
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
        bail!(
            "--from ({}) is not before --to ({})",
            timestamp(from_unix_ns),
            timestamp(to_unix_ns)
        );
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
        Some(next) => Some(format!(
            "tracing was restarted; for what follows, pass --from {}",
            timestamp(next.start_unix_ns() + 1_000_000)
        )),
        None => (from_unix_ns == 0 && chosen != 0).then(|| {
            format!(
                "this is the latest run of tracing; for the one before, pass --to {}",
                timestamp(runs[chosen].start_unix_ns() - 1_000_000)
            )
        }),
    };
    Ok(TimeRange { run: runs.swap_remove(chosen), from_unix_ns, to_unix_ns, note })
}

impl TimeRange {
    /// On the run's own clock.
    pub fn span_ns(&self) -> (u64, u64) {
        [self.from_unix_ns, self.to_unix_ns]
            .map(|at_ns| at_ns.saturating_sub(self.run.header.started_unix_ns))
            .into()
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
