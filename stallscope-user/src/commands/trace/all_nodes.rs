//! `trace --all-nodes`: a trace on each node of a Slurm job, and one report on them all.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use humantime::format_duration;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::{mpsc, watch},
    time::{Instant, interval, sleep_until, timeout},
};

use super::slurm::Job;
use crate::commands::{
    cli::{
        Format, Switch, TraceArguments,
        readers::{Presentation, ReportArguments, ReportFormat},
        refuse,
    },
    output, report, signals,
};
use crate::query::LEFT_OUT;
use crate::recording::refuse_to_replace;
use crate::render::message;

/// For a node to start its trace, and again to end it. Either takes a second or two, but Slurm
/// starts steps slowly while its controller is busy.
const PATIENCE: Duration = Duration::from_secs(45);
/// For srun to cancel its step.
const CANCEL_PATIENCE: Duration = Duration::from_secs(2);

enum Progress {
    Tracing,
    /// With the node's index.
    Ended(usize, Result<()>),
}

pub fn run(arguments: &TraceArguments) -> Result<ExitCode> {
    let format = arguments.format.map(|format| match format {
        Format::Text => ReportFormat::Text,
        Format::Json => ReportFormat::Json,
        Format::Tui | Format::Jsonl => refuse(
            "--all-nodes prints one report: use --format text or json, or --output report.html",
        ),
    });
    let ([name], Some(duration)) = (&arguments.selection.jobs[..], arguments.duration) else {
        refuse("--all-nodes takes one --job, and a --duration")
    };
    if arguments.record.as_ref().is_some_and(|path| path.as_os_str() == "-") {
        refuse("with --all-nodes, --record takes a folder for the nodes' recordings");
    }
    output::file_of(arguments.output.as_deref()).map(refuse_to_replace).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let job = runtime.block_on(Job::running(name))?;
    let mut scratch = None;
    let folder = match &arguments.record {
        Some(folder) => claim(folder).map(|()| folder.as_path())?,
        None => scratch.insert(tempfile::Builder::new().prefix("stallscope-").tempdir()?).path(),
    };
    let outcomes = runtime.block_on(trace(&job, arguments, duration, folder))?;

    let (mut files, mut left_out, mut has_cut) = (Vec::new(), Vec::new(), false);
    for (node, outcome) in job.nodes.iter().zip(outcomes) {
        let path = recording_of(node, folder);
        match outcome {
            Ok(()) => files.push(path),
            Err(error) => {
                left_out.push(format!("{node} {LEFT_OUT}, since {error:#}"));
                has_cut |= set_aside(&path);
            }
        }
    }
    // A trace cannot be made again.
    let mut keep = || {
        scratch.take().map(|scratch| {
            message(&format!("the nodes' recordings are in {}", scratch.keep().display()))
        })
    };
    if has_cut {
        keep();
    }
    ensure!(!files.is_empty(), "no node of the job {name} was traced");
    let status = if left_out.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let presentation = Presentation { format, output: arguments.output.clone(), gpu_cost: None };
    let wanted = ReportArguments { files, presentation, ..ReportArguments::default() };
    report::write(&wanted, left_out).inspect_err(|_| _ = keep()).map(|()| status)
}

fn claim(folder: &Path) -> Result<()> {
    let name = folder.display();
    let entries = fs::create_dir_all(folder).and_then(|()| fs::read_dir(folder));
    let mut entries = entries.with_context(|| {
        format!("with --all-nodes, --record takes a folder, and {name} cannot be made")
    })?;
    ensure!(entries.next().is_none(), "--record {name} is not empty. Give a new folder");
    Ok(())
}

fn recording_of(node: &str, folder: &Path) -> PathBuf {
    folder.join(format!("{node}.jsonl.zst"))
}

/// So that a report on the folder leaves it out too. Returns whether anything had come.
fn set_aside(path: &Path) -> bool {
    let has_any = fs::metadata(path).is_ok_and(|found| found.len() != 0);
    _ = if has_any {
        fs::rename(path, path.with_added_extension("cut"))
    } else {
        fs::remove_file(path)
    };
    has_any
}

/// The recording comes back over srun's connection, so the job's storage carries none of it.
fn node_arguments(job: &Job, arguments: &TraceArguments, duration: Duration) -> Vec<OsString> {
    let switch =
        |switch: Switch| switch.to_possible_value().expect("none is hidden").get_name().to_owned();
    let words = [
        "trace".into(),
        format!("--job={}", job.id),
        format!("--duration={}", format_duration(duration)),
        format!("--interval={}", format_duration(arguments.interval)),
        format!("--cuda={}", switch(arguments.cuda)),
        format!("--python={}", switch(arguments.python)),
        "--format=json".into(),
        "--output=/dev/null".into(),
        "--record=-".into(),
    ];
    let library = arguments.nvml_lib.iter().flat_map(|path| ["--nvml-lib".into(), path.into()]);
    words.into_iter().map(OsString::from).chain(library).collect()
}

/// Gives each node's outcome.
async fn trace(
    job: &Job,
    arguments: &TraceArguments,
    duration: Duration,
    folder: &Path,
) -> Result<Vec<Result<()>>> {
    // Each node takes a few descriptors. It fails only where the limit is fixed.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let (stop, (progress, mut news)) = (signals::endings()?, mpsc::unbounded_channel());
    let (words, count) = (node_arguments(job, arguments, duration), job.nodes.len());
    for (index, node) in job.nodes.iter().enumerate() {
        let (step, path) = (job.step(node, &words)?, recording_of(node, folder));
        let (stop, progress) = (stop.subscribe(), progress.clone());
        tokio::spawn(async move {
            let outcome =
                trace_node(step, &path, duration, stop, || _ = progress.send(Progress::Tracing))
                    .await;
            _ = progress.send(Progress::Ended(index, outcome));
        });
    }
    drop(progress);
    message(&format!(
        "starting a trace of the job {} on {count} {}",
        job.id,
        if count == 1 { "node" } else { "nodes" }
    ));

    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {elapsed}").expect("the template is valid");
    let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
    let (mut outcomes, mut ticks) = (Vec::new(), interval(Duration::from_millis(250)));
    let (mut started, mut first_start) = (0, None);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            next = news.recv() => match next {
                None => break,
                Some(Progress::Tracing) => {
                    started += 1;
                    first_start.get_or_insert(Instant::now());
                    if started == count {
                        let text = format!("tracing every node for {}; Ctrl-C ends it with a report", format_duration(duration));
                        bar.suspend(|| message(&text));
                    }
                }
                Some(Progress::Ended(index, outcome)) => {
                    if let Err(error) = &outcome {
                        bar.suspend(|| message(&format!("{} {LEFT_OUT}, since {error:#}", job.nodes[index])));
                    }
                    outcomes.push((index, outcome));
                }
            },
        }
        bar.set_message(format!("{started} of {count} nodes started, {} ended", outcomes.len()));
        bar.set_position(first_start.map_or(0, |at: Instant| at.elapsed().as_millis() as u64));
    }
    bar.finish_and_clear();
    signals::end_at_once();
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}

async fn trace_node(
    mut step: Command,
    path: &Path,
    duration: Duration,
    mut stop: watch::Receiver<Option<Signal>>,
    tell_of_start: impl Fn(),
) -> Result<()> {
    let mut srun = step.stdout(File::create_new(path)?).spawn().context("srun cannot be run")?;
    drop(step);
    let mut messages = BufReader::new(srun.stderr.take().expect("it is piped")).split(b'\n');
    let (mut deadline, mut has_started, mut is_stopping) =
        (Instant::now() + PATIENCE, false, false);
    // srun's own last words only repeat the exit status.
    let (mut own_words, mut other_words, mut has_messages) = (None, None, true);
    let status = loop {
        tokio::select! {
            line = messages.next_segment(), if has_messages => {
                let Ok(Some(line)) = line else { has_messages = false; continue };
                let line = String::from_utf8_lossy(&line).trim().to_owned();
                match line.strip_prefix("stallscope: ") {
                    Some(text) if text.starts_with("tracing ") && !has_started => {
                        has_started = true;
                        tell_of_start();
                        if !is_stopping {
                            deadline = Instant::now() + duration + PATIENCE;
                        }
                    }
                    Some(text) => own_words = Some(text.to_owned()),
                    None => other_words = other_words.or(Some(line)),
                }
            }
            status = srun.wait(), if !has_messages => break status?,
            Ok(()) = stop.changed() => {
                let is_insisted = std::mem::replace(&mut is_stopping, true);
                let patience = if is_insisted || !has_started { CANCEL_PATIENCE } else { PATIENCE };
                deadline = deadline.min(Instant::now() + patience);
                if !is_insisted {
                    signals::send(&srun, Signal::INT);
                }
            }
            () = sleep_until(deadline) => {
                signals::send(&srun, Signal::TERM);
                _ = timeout(CANCEL_PATIENCE, srun.wait()).await;
                bail!("its trace did not {} in time", if has_started { "end" } else { "start" });
            }
        }
    };
    if status.success() && has_started {
        return Ok(());
    }
    let words = own_words.or(other_words);
    Err(anyhow!(
        "its trace failed: {}",
        words.unwrap_or_else(|| format!("srun ended with {status}"))
    ))
}
