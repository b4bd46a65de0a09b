//! `stallscope trace`: runs the sources, the COMMAND and a view.

mod command;
mod invoker;
mod present;
mod recorder;

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use tokio::sync::watch;

use self::{command::RunningCommand, invoker::Invoker, present::Presenter, recorder::Destination};
use super::{
    cli::{Format, Switch, TraceArguments, refuse},
    signals,
};
use crate::recording::refuse_to_replace;
use crate::render::{message, unless_pipe_closed};
use crate::source::{Settings, start_trace};

pub fn run(mut arguments: TraceArguments) -> Result<ExitCode> {
    arguments.output.take_if(|path| path.as_os_str() == "-");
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
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(trace(arguments, format));
    // A view that is stuck on a blocked pipe has been given up on.
    runtime.shutdown_background();
    status
}

async fn trace(arguments: TraceArguments, format: Format) -> Result<ExitCode> {
    let stop = signals::endings()?;
    let stopping = stop.subscribe();
    arguments.output.as_deref().map_or(Ok(()), refuse_to_replace)?;
    let (header, reader, feed) = start_trace(settings(&arguments))?;
    let invoker = Invoker::under_sudo();
    let open = |path| Destination::open(path, arguments.overwrite, invoker.as_ref());
    let destination = arguments.record.as_deref().map(open).transpose()?;
    let output = match &arguments.output {
        Some(path) => invoker::open(invoker.as_ref(), path)
            .with_context(|| format!("cannot write --output {}", path.display()))?,
        None => File::from(io::stdout().as_fd().try_clone_to_owned()?),
    };
    if destination.as_ref().is_some_and(|destination| destination.is_also(&output)) {
        bail!("--record and the output need a file each");
    }
    if format != Format::Tui {
        let until = match (arguments.duration, arguments.command.is_empty()) {
            (Some(duration), _) => format!(" for {}", humantime::format_duration(duration)),
            (None, true) => "; Ctrl-C ends it with a summary".into(),
            (None, false) => String::new(),
        };
        message(&format!("tracing {}{until}", header.selection.description));
    }
    let command =
        match RunningCommand::start(&arguments, format, invoker.as_ref(), stopping.clone()) {
            Ok(command) => command,
            Err(status) => return Ok(status),
        };
    // Only now, so that a mistyped COMMAND leaves an earlier result alone.
    if arguments.output.is_some() && output.metadata()?.is_file() {
        output.set_len(0)?;
    }

    let shows_progress = command.is_none() || arguments.output.is_some();
    let recorder = destination.map(|destination| destination.start(&header));
    let presenter = Presenter { recorder, format, output, shows_progress, stop: stop.clone() };
    let mut view = tokio::task::spawn_blocking(move || presenter.run(header, feed));
    let mut stopped = stopping.clone();
    reader.run(async { _ = stopped.changed().await }).await;
    let shown = tokio::select! {
        shown = &mut view => shown,
        () = insistence(stopped) => bail!("the output is blocked, so the summary was not written"),
    };
    let (shown, recorded) = shown.context("the view failed")?;
    let shown = unless_pipe_closed(shown).context("cannot write the results").and(recorded);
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
    let program = arguments.command.first().and_then(|path| std::path::Path::new(path).file_name());
    let description = selectors
        .description(program.map(|name| name.to_string_lossy().into_owned()), "all processes");
    Settings {
        selectors,
        has_command: !arguments.command.is_empty(),
        description,
        interval: arguments.interval,
        duration: arguments.duration,
        nvml_library: arguments.nvml_lib.clone(),
        is_recorded: arguments.record.is_some(),
        releases_gpus: false,
        probes_cuda: arguments.cuda == Switch::On,
        samples_python: arguments.python == Switch::On,
    }
}
