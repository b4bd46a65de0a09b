//! Starts programs, and ends those that it started.

use std::{
    env,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

/// Only a guard against hanging, and long enough for an emulated guest.
const PATIENCE: Duration = Duration::from_secs(60);

/// A file that `cargo build --workspace` put beside this program.
pub fn built(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap();
    let found = program
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not built; use `cargo xtask`"))
}

/// Returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// Runs a script, and returns its standard output.
#[track_caller]
pub fn sh(script: &str) -> String {
    run(&mut shell(script))
}

pub fn shell(script: impl AsRef<str>) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script.as_ref()]).stdin(Stdio::null());
    command
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A child that is killed if it is still running when dropped.
pub struct Running(pub Child);

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), signal).unwrap();
        }
    }

    #[must_use]
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("a child exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        // Not for ever: one that is stuck in I/O exits only when its device is dropped too.
        for _ in 0..100 {
            if !matches!(self.0.try_wait(), Ok(None)) {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// The PIDs of a process's children that have this name, and have not exited.
pub fn helpers(parent: u32, name: &str) -> Vec<u32> {
    let all = procfs::process::all_processes().unwrap().flatten().flat_map(|one| one.stat());
    let own = all.filter(|stat| stat.ppid == parent as i32 && stat.state != 'Z');
    own.filter(|stat| stat.comm == name).map(|stat| stat.pid as u32).collect()
}
