//! The COMMAND after `--`.

use std::{
    ffi::OsStr,
    io,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus, Stdio},
    time::Duration,
};

use rustix::{
    process::{Pid, Signal, getpgrp, kill_process},
    termios::tcgetpgrp,
};
use tokio::{
    process::{Child, Command},
    sync::watch,
    task::JoinHandle,
};

use super::invoker::{self, Invoker};
use crate::commands::cli::{Format, TraceArguments};
use crate::render::message;

pub struct RunningCommand {
    pid: u32,
    exit: JoinHandle<io::Result<ExitStatus>>,
    /// Where its output went, if the live view had the terminal.
    log: Option<PathBuf>,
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
    pub fn start(
        arguments: &TraceArguments,
        format: Format,
        invoker: Option<&Invoker>,
        signals: watch::Receiver<Option<Signal>>,
    ) -> Result<Option<Self>, ExitCode> {
        let Some((program, rest)) = arguments.command.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(rest);
        if let Some(invoker) = invoker {
            run_as(&mut command, invoker.clone());
        }
        let started = redirect(&mut command, format, arguments.output.is_some(), invoker)
            .and_then(|log| Ok((log, command.spawn()?)));
        let (log, child) = started.map_err(|error| report_failure(program, &error))?;
        let pid = child.id().unwrap_or(0);
        Ok(Some(Self { pid, exit: tokio::spawn(supervise(child, signals)), log }))
    }

    /// The end of a trace never ends the job.
    pub async fn finish(mut self) -> io::Result<ExitCode> {
        if let Some(log) = &self.log {
            message(&format!("the command's output is in {}", log.display()));
        }
        let status = match tokio::time::timeout(Duration::from_millis(500), &mut self.exit).await {
            Ok(status) => status,
            Err(_) => {
                let pid = self.pid;
                message(&format!("the trace has ended; waiting for the command (PID {pid})"));
                self.exit.await
            }
        }??;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(ExitCode::from(code.unwrap_or(1) as u8))
    }
}

fn run_as(command: &mut Command, invoker: Invoker) {
    if let Some(account) = &invoker.account {
        command.env("HOME", &account.dir).env("SHELL", &account.shell);
        command.env("USER", &account.name).env("LOGNAME", &account.name);
    }
    // SAFETY: `assume` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(move || invoker.assume()) };
}

/// Keeps the command's output out of the live view, and out of JSON on standard output.
fn redirect(
    command: &mut Command,
    format: Format,
    has_output_file: bool,
    invoker: Option<&Invoker>,
) -> io::Result<Option<PathBuf>> {
    match format {
        Format::Tui => {
            let path = PathBuf::from(format!("stallscope-{}.log", std::process::id()));
            let log = invoker::open(invoker, &path)?;
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            return Ok(Some(path));
        }
        Format::Json | Format::Jsonl if !has_output_file => _ = command.stdout(io::stderr()),
        _ => {}
    }
    Ok(None)
}

/// Passes signals on until the command exits.
async fn supervise(
    mut child: Child,
    mut signals: watch::Receiver<Option<Signal>>,
) -> io::Result<ExitStatus> {
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Ok(()) = signals.changed() => {}
        }
        let latest = *signals.borrow_and_update();
        if let Some(signal) = latest
            && (signal != Signal::INT || !is_in_foreground())
            && let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32))
        {
            _ = kill_process(pid, signal);
        }
    }
}

/// If so, Ctrl-C has reached the command already, and a second would cut its clean-up short.
fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
