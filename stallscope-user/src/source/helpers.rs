//! The tracer's own child processes. No trace selects them.
//!
//! A process cannot exit while one of its threads is in a call on a hung disk. So a helper makes the
//! calls on any file that a user or a traced process has chosen.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use serde::de::DeserializeOwned;

/// Each is a helper's name and its first argument. `ps` shows 15 characters.
pub const FILE_HELPER: &str = "stallscope-file";
pub const PYTHON_HELPER: &str = "stallscope-py";

/// What the file helper can be asked.
#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
pub enum Question {
    /// Brings the file at a path into the page cache.
    Read,
    /// The functions to probe in a library of some name.
    Entries,
    /// Whether the instruction at an offset follows a call, and can take a probe.
    IsCallSite,
}

/// A child has the name of the thread that made it, which tells a helper from the COMMAND.
pub fn is_helper(comm: &str) -> bool {
    [FILE_HELPER, PYTHON_HELPER].contains(&comm)
}

/// This program again, in another role.
pub fn own_program(role: &str) -> Command {
    // The link still leads to this program after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    // In a process group of its own, it is out of reach of Ctrl-C.
    command.arg0("stallscope").arg(role).process_group(0);
    command
}

/// Call first in such a process. It gets `at_orphaning` when its parent dies.
pub fn take_role(role: &str, at_orphaning: Signal) -> Result<()> {
    set_parent_process_death_signal(Some(at_orphaning))?;
    Ok(rustix::thread::set_name(&CString::new(role)?)?)
}

/// For a helper that parses what a traced process has chosen. It dumps no core, which would hold that.
pub fn limit_self(limits: &[(Resource, u64)]) {
    for &(resource, most) in limits.iter().chain(&[(Resource::Core, 0)]) {
        // It fails only where the limit is lower already.
        _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
}

/// Waits for as long as the helper does, which holds up no exit. `file` may be open as `O_PATH`.
pub fn ask<T: DeserializeOwned>(
    question: Question,
    argument: impl AsRef<OsStr>,
    file: Option<&File>,
) -> Result<T> {
    let mut command = own_program(FILE_HELPER);
    command.arg(<&str>::from(question)).arg(argument).stderr(Stdio::null());
    command.stdin(file.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
    let named = thread::Builder::new().name(FILE_HELPER.into());
    let output = named.spawn(move || command.output())?.join().expect("waiting does not panic")?;
    let answer: Result<T, String> =
        serde_json::from_slice(&output.stdout).context("the process that read it has died")?;
    answer.map_err(|reason| anyhow!(reason))
}
