//! A folder of recordings, and the commands that read them.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Disk, Report, Running, SimulatedGpus, Tracer, run, shell, stallscope};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub struct Recordings(TempDir);

impl Default for Recordings {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Recordings {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// stallscope, run in the folder.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = stallscope(arguments);
        command.current_dir(&self.0);
        command
    }

    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Report {
        Report::parse(&self.text(&format!("{arguments} --format json")))
    }

    /// The exit status, and all that it printed.
    pub fn outcome(&self, arguments: &str) -> (i32, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        (status.code().unwrap(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned())
    }

    /// Records a shell script as the COMMAND. Returns the live summary.
    #[track_caller]
    pub fn of_script(&self, name: &str, script: &str) -> Report {
        Tracer::around(&format!("--record {}", self.path(name).display()), script)
    }

    /// Records the sample loader on one GPU, while `meanwhile` runs. Returns the live summary.
    #[track_caller]
    pub fn of_loader(
        &self,
        name: &str,
        disk: &Disk,
        options: &str,
        seconds: u32,
        meanwhile: impl FnOnce(),
    ) -> Report {
        let gpus = SimulatedGpus::new(json!({"gpus": 1}));
        let job = Running::start(&mut shell(gpus.loader(disk, options)));
        gpus.wait_for_first_step(0);
        let mut command = gpus.tracer(&format!(
            "trace --format json --pid {} --duration {seconds}s --record",
            job.pid()
        ));
        let mut tracer = Tracer::spawn(command.arg(self.path(name)));
        meanwhile();
        tracer.wait()
    }

    /// Copies a recording of tests/stored, with `edit` applied to each of its lines.
    pub fn of_stored(&self, name: &str, stored: &str, mut edit: impl FnMut(&mut Value)) {
        let file = fs::read(in_repository(&format!("tests/stored/{stored}.jsonl.zst"))).unwrap();
        let (text, mut edited) = (zstd::decode_all(&file[..]).unwrap(), String::new());
        for line in serde_json::Deserializer::from_slice(&text).into_iter() {
            let mut line = line.unwrap();
            edit(&mut line);
            edited += &format!("{line}\n");
        }
        fs::write(self.path(name), edited).unwrap();
    }

    /// Runs a script of tests/python in the folder, and parses what it prints.
    #[track_caller]
    pub fn python(&self, script: &str, arguments: &[&str]) -> Report {
        let python =
            env::var_os("READERS_PYTHON").expect("READERS_PYTHON is set by `cargo xtask test`");
        Report::parse(&run(Command::new(python)
            .arg(in_repository("tests/python").join(script))
            .args(arguments)
            .current_dir(&self.0)))
    }
}
