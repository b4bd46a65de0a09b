//! The COMMAND after `--`.

use std::{
    ffi::{CString, OsStr},
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, Stdio},
    time::Duration,
};

use rustix::{
    process::{Signal, getpgrp},
    termios::tcgetpgrp,
};
use tokio::{
    process::{Child, Command},
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::invoker::{self, Invoker, Opening};
use crate::commands::{
    cli::{Format, TraceArguments},
    file_process::OVERDUE_AFTER,
    signals::{ignore_as_at_start, send},
};
use crate::render::message;

pub struct RunningCommand {
    /// None if it was slow to start.
    pid: Option<u32>,
    exit: JoinHandle<io::Result<ExitCode>>,
    /// Where its output went, if the live view had the terminal.
    log: Option<String>,
}

/// Says why the program did not start, and gives the status that a shell would.
fn report_failure(program: &OsStr, error: &io::Error) -> ExitCode {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let advice = if is_missing && std::env::var_os("SUDO_UID").is_some() {
        ". sudo resets PATH, so give the program's full path"
    } else {
        ""
    };
    message(&format!("cannot run {}: {error}{advice}", program.display()));
    ExitCode::from(if is_missing { 127 } else { 126 })
}

impl RunningCommand {
    pub async fn start(
        arguments: &TraceArguments,
        format: Format,
        invoker: Option<Invoker>,
        mut signals: watch::Receiver<Option<Signal>>,
    ) -> Result<Option<Self>, ExitCode> {
        let Some((program, rest)) = arguments.command.split_first() else { return Ok(None) };
        let (program, mut command) = (program.clone(), Command::new(program));
        command.args(rest);
        // SAFETY: it makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                ignore_as_at_start();
                Ok(())
            })
        };
        // Its output stays out of the live view, and out of JSON on standard output.
        let log = (format == Format::Tui).then(|| format!("stallscope-{}.log", std::process::id()));
        if let Some(name) = &log {
            log_to(&mut command, name, invoker.clone());
        }
        if let Some(invoker) = invoker {
            run_as(&mut command, invoker);
        }
        if matches!(format, Format::Json | Format::Jsonl) && arguments.output.is_none() {
            command.stdout(io::stderr());
        }
        let name = program.clone();
        // The program or its log may lie on storage that hangs.
        let mut starting =
            spawn_blocking(move || command.spawn().map_err(|error| report_failure(&name, &error)));
        if let Ok(started) = timeout(OVERDUE_AFTER, &mut starting).await {
            let child = started.expect("starting it does not panic")?;
            return Ok(Some(Self {
                pid: child.id(),
                exit: tokio::spawn(supervise(child, signals)),
                log,
            }));
        }
        message(&format!("{} is slow to start, but tracing goes on", program.display()));
        let exit = tokio::spawn(async move {
            let started = tokio::select! {
                started = starting => started?,
                Ok(signal) = signals.wait_for(Option::is_some) => Err(killed_by(signal.map(Signal::as_raw))),
            };
            match started {
                Ok(child) => supervise(child, signals).await,
                Err(status) => Ok(status),
            }
        });
        Ok(Some(Self { pid: None, exit, log }))
    }

    /// The end of a trace never ends the job.
    pub async fn finish(mut self) -> io::Result<ExitCode> {
        if let Some(log) = &self.log {
            message(&format!("the command's output is in {log}"));
        }
        match timeout(Duration::from_millis(500), &mut self.exit).await {
            Ok(status) => status,
            Err(_) => {
                let pid = self.pid.map(|pid| format!(" (PID {pid})")).unwrap_or_default();
                message(&format!("the trace has ended; waiting for the command{pid}"));
                self.exit.await
            }
        }?
    }
}

fn killed_by(signal: Option<i32>) -> ExitCode {
    ExitCode::from(signal.map_or(1, |signal| 128 + signal) as u8)
}

fn run_as(command: &mut Command, invoker: Invoker) {
    if let Some(account) = &invoker.account {
        command.env("HOME", &account.dir).env("SHELL", &account.shell);
        command.env("USER", &account.name).env("LOGNAME", &account.name);
    }
    // SAFETY: `assume` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(move || invoker.assume()) };
}

/// The child opens it, so that a disk that hangs holds up only the child.
fn log_to(command: &mut Command, name: &str, invoker: Option<Invoker>) {
    let name = CString::new(name).expect("it has no null byte");
    let redirect = move || {
        let opening = Opening { must_be_new: false, mode: 0o666 };
        let log = invoker::open(invoker.as_ref(), name.as_c_str(), opening)?;
        rustix::stdio::dup2_stdout(&log)?;
        Ok(rustix::stdio::dup2_stderr(&log)?)
    };
    // SAFETY: it makes only system calls, and allocates nothing.
    unsafe { command.stdin(Stdio::null()).pre_exec(redirect) };
}

/// Passes signals on until the command exits.
async fn supervise(
    mut child: Child,
    mut signals: watch::Receiver<Option<Signal>>,
) -> io::Result<ExitCode> {
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().map_or(killed_by(status.signal()), |code| (code as u8).into()));
            }
            Ok(()) = signals.changed() => {}
        }
        let latest = *signals.borrow_and_update();
        if let Some(signal) = latest
            && (signal != Signal::INT || !is_in_foreground())
        {
            send(&child, signal);
        }
    }
}

/// If so, Ctrl-C has reached the command already, and a second would cut its clean-up short.
fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
