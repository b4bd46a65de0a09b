//! `stallscope trace`: runs the sources, the COMMAND and a view.

mod all_nodes;
mod command;
mod destination;
mod invoker;
mod present;
mod recorder;
mod results;
mod slurm;
mod spool;
mod tracing;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use tokio::sync::watch;

use self::{
    command::RunningCommand,
    destination::{Destination, Purpose},
    invoker::Invoker,
    present::Presenter,
    recorder::Recorder,
    results::Results,
    spool::Spool,
    tracing::Tracing,
};
use super::{
    cli::{Format, Switch, TraceArguments, refuse},
    file_process::FileProcess,
    signals,
};
use crate::render::{message, unless_pipe_closed};
use crate::source::Settings;

pub fn run(mut arguments: TraceArguments) -> Result<ExitCode> {
    arguments.output.take_if(|path| path.as_os_str() == "-");
    if arguments.all_nodes {
        return all_nodes::run(&arguments);
    }
    let has_terminal = io::stdout().is_terminal();
    let is_watched = has_terminal && arguments.output.is_none() && arguments.command.is_empty();
    let format = arguments.format.unwrap_or(if is_watched { Format::Tui } else { Format::Text });
    if format == Format::Tui && !has_terminal {
        refuse("--format tui needs a terminal on standard output; use text, json or jsonl");
    }
    let is_standard = arguments.record.as_ref().is_some_and(|path| path.as_os_str() == "-");
    if is_standard && (has_terminal || arguments.output.is_none() || !arguments.command.is_empty())
    {
        refuse(
            "--record - needs standard output to itself: redirect that, pass --output, and give no COMMAND",
        );
    }
    let is_compressed = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "zst");
    if arguments.record.is_none() && arguments.output.as_ref().is_some_and(is_compressed) {
        message("--output takes the summary, which no reader opens; for a recording pass --record");
    }
    let invoker = Invoker::under_sudo();
    let is_private =
        arguments.command.is_empty() && arguments.selection.selectors().takes_every_process();
    let fork = |path: &Option<PathBuf>, purpose| {
        let fork = |path| Destination::fork(path, purpose, is_private, invoker.clone());
        path.as_deref().map(fork).transpose().context("cannot start a process to write the file")
    };
    let record = fork(&arguments.record, Purpose::Record { may_overwrite: arguments.overwrite })?;
    let output = fork(&arguments.output, Purpose::Output)?;
    let settings =
        Settings { recorder_pid: record.as_ref().map(FileProcess::pid), ..settings(&arguments) };
    let open =
        |process, flag, path: &Path| Spool::open(process, format!("{flag} {}", path.display()));
    let record = record.zip(arguments.record.as_ref());
    let record = record.map(|(process, path)| open(process, "--record", path)).transpose()?;
    let output = match output.zip(arguments.output.as_ref()) {
        Some((process, path)) => {
            Results::to(path, open(process, "--output", path)?, invoker.as_ref())?
        }
        None => Results::standard_output()?,
    };
    if record.as_ref().and_then(Spool::file_id).is_some_and(|id| Some(id) == output.file_id()) {
        bail!("--record and the output need a file each");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(trace(arguments, settings, format, invoker, record, output));
    // A view that is stuck on a blocked pipe has been given up on.
    runtime.shutdown_background();
    status
}

async fn trace(
    arguments: TraceArguments,
    settings: Settings,
    format: Format,
    invoker: Option<Invoker>,
    record: Option<Spool>,
    output: Results,
) -> Result<ExitCode> {
    let stop = signals::endings()?;
    let stopping = stop.subscribe();
    let (header, tracing, feed) = Tracing::start(settings)?;
    if format != Format::Tui {
        let until = match (arguments.duration, arguments.command.is_empty()) {
            (Some(duration), _) => format!(" for {}", humantime::format_duration(duration)),
            (None, true) => "; Ctrl-C ends it with a summary".into(),
            (None, false) => String::new(),
        };
        message(&format!("tracing {}{until}", header.selection.description));
    }
    let command = match RunningCommand::start(&arguments, format, invoker, stopping.clone()).await {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };

    let shows_progress = command.is_none() || arguments.output.is_some();
    // Only now, so that a mistyped COMMAND leaves an earlier result alone.
    if let Results::File(spool) = &output {
        spool.empty();
    }
    let recorder = record.map(|spool| Recorder::start(spool, &header));
    let presenter = Presenter { recorder, format, output, shows_progress, stop: stop.clone() };
    let mut view = tokio::task::spawn_blocking(move || presenter.run(header, feed));
    let mut stopped = stopping.clone();
    let traced = tracing.run(async { _ = stopped.changed().await }).await;
    let shown = tokio::select! {
        shown = &mut view => shown,
        () = insistence(stopped) => bail!("the output is blocked, so the summary was not written"),
    };
    let (shown, recorded) = shown.context("the view failed")?;
    let shown =
        unless_pipe_closed(shown).context("cannot write the results").and(recorded).and(traced);
    let status = match command {
        Some(command) => command.finish().await?,
        None => ExitCode::SUCCESS,
    };
    shown.map(|()| status)
}

/// Resolves a while after a further signal. One hang-up or `timeout` can send two at once.
async fn insistence(mut signals: watch::Receiver<Option<Signal>>) {
    signals.mark_unchanged();
    while signals.changed().await.is_ok() && signals.borrow().is_none() {}
    tokio::time::sleep(Duration::from_secs(3)).await;
}

fn settings(arguments: &TraceArguments) -> Settings {
    let selectors = arguments.selection.selectors();
    // A COMMAND goes by its program alone: its arguments may hold secrets.
    let program = arguments.command.first().and_then(|path| Path::new(path).file_name());
    let description = selectors
        .description(program.map(|name| name.to_string_lossy().into_owned()), "all processes");
    Settings {
        selectors,
        has_command: !arguments.command.is_empty(),
        description,
        interval: arguments.interval,
        duration: arguments.duration,
        nvml_library: arguments.nvml_lib.clone(),
        probes_cuda: arguments.cuda == Switch::On,
        samples_python: arguments.python == Switch::On,
        ..Settings::default()
    }
}
