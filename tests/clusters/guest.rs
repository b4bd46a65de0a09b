//! A guest that runs shell scripts as root. It sees the host's files, and can change none of them.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use stallscope_tests::Running;
use tempfile::NamedTempFile;

/// Emulation is some twenty times slower.
const PATIENCE: Duration = Duration::from_mins(4);

pub struct Guest {
    qemu: Running,
    answers: BufReader<ChildStdout>,
    console: NamedTempFile,
    is_ready: bool,
    /// A script that shows what went wrong.
    pub logs: &'static str,
}

impl Guest {
    /// `network` is the backend of its one card, as for QEMU's `-netdev`.
    pub fn boot(number: u8, network: &str) -> Self {
        let boot = env::var("BOOT_GUEST").expect("BOOT_GUEST is set by `cargo xtask test --long`");
        let (mut words, console) = (boot.lines(), NamedTempFile::new().unwrap());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([
            "-serial",
            &format!("file:{}", console.path().display()),
            "-serial",
            "stdio",
        ]);
        command.args(["-netdev", &format!("{network},id=net")]);
        command.args([
            "-device",
            &format!("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:0{number}"),
        ]);
        let mut qemu = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let answers = BufReader::new(qemu.0.stdout.take().unwrap());
        Self { qemu, answers, console, is_ready: false, logs: "" }
    }

    /// The exit status, and all that it printed.
    pub fn outcome(&mut self, script: &str) -> (i32, String) {
        if !std::mem::replace(&mut self.is_ready, true) {
            self.answer();
        }
        let escaped = String::from_iter(script.bytes().map(|byte| format!("\\0{byte:03o}")));
        writeln!(self.qemu.0.stdin.as_mut().unwrap(), "{escaped}").unwrap();
        self.answer()
    }

    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        let (status, output) = self.outcome(script);
        assert!(status == 0, "{script}: status {status}\n{output}\n{}", self.read_logs());
        output
    }

    /// Returns the first output of `script` that passes `test`.
    #[track_caller]
    pub fn wait_for(&mut self, script: &str, test: impl Fn(&str) -> bool) -> String {
        self.wait_until(script, |guest| Some(guest.outcome(script).1).filter(|output| test(output)))
    }

    #[track_caller]
    pub fn wait_until<T>(&mut self, what: &str, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            assert!(started.elapsed() < PATIENCE, "gave up on {what}\n{}", self.read_logs());
            thread::sleep(Duration::from_secs(2));
        }
    }

    pub fn read_logs(&mut self) -> String {
        self.outcome(self.logs).1
    }

    fn answer(&mut self) -> (i32, String) {
        let mut output = String::new();
        for line in (&mut self.answers).split(b'\n') {
            let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
            match line.strip_prefix("script ended: ") {
                Some(status) => return (status.parse().unwrap(), output.trim().to_owned()),
                None => output += &(line + "\n"),
            }
        }
        panic!(
            "the guest has died:\n{}",
            String::from_utf8_lossy(&fs::read(&self.console).unwrap())
        )
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // `timeout` passes this one on to QEMU.
        self.qemu.signal(Signal::TERM);
        _ = self.qemu.wait();
    }
}
