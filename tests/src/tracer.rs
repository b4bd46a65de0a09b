//! Runs the real binary, and reads what it prints.

use std::{
    env, fs,
    ops::Index,
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Stdio},
};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Running, built, wait_until};

/// `arguments` is split at spaces. `STALLSCOPE` names another binary, such as an installed one.
pub fn stallscope(arguments: &str) -> Command {
    let mut command =
        Command::new(env::var_os("STALLSCOPE").map_or_else(|| built("stallscope"), Into::into));
    command.args(arguments.split_whitespace()).env_remove("SUDO_UID");
    command
}

pub struct Tracer {
    pub process: Running,
    output: NamedTempFile,
    messages: NamedTempFile,
}

impl Tracer {
    /// Returns once the probes are attached.
    #[track_caller]
    pub fn start(selectors: &str) -> Self {
        let format = if selectors.contains("--format") { "" } else { "--format json" };
        Self::spawn(&mut stallscope(&format!("trace {format} {selectors}")))
    }

    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let [output, messages] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(output.reopen().unwrap())
            .stderr(messages.reopen().unwrap());
        // SAFETY: it is one system call. The tests themselves may run under nohup.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut tracer = Self { process: Running::start(command), output, messages };
        wait_until("the tracer is ready", || {
            let has_exited = tracer.process.0.try_wait().unwrap().is_some();
            let is_ready =
                tracer.messages().lines().any(|line| line.starts_with("stallscope: tracing"));
            assert!(is_ready || !has_exited, "the tracer did not start:\n{}", tracer.messages());
            is_ready
        });
        tracer
    }

    /// Traces a shell script as the COMMAND.
    #[track_caller]
    pub fn around(selectors: &str, script: &str) -> Report {
        Self::spawn(stallscope(&format!("trace --format json {selectors} -- sh -ec")).arg(script))
            .wait()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    pub fn messages(&self) -> String {
        fs::read_to_string(self.messages.path()).unwrap()
    }

    /// The whole lines that `--format jsonl` has printed so far.
    pub fn lines(&self) -> Vec<Report> {
        self.output()
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(Report::parse)
            .collect()
    }

    /// Waits for a line of `--format jsonl` that passes `test`.
    #[track_caller]
    pub fn wait_for(&self, what: &str, test: impl Fn(&Report) -> bool) -> Report {
        let (mut found, mut seen) = (None, 0);
        wait_until(what, || {
            let text = self.output();
            let whole = text.rfind('\n').map_or(0, |end| end + 1);
            found = text[std::mem::replace(&mut seen, whole)..whole]
                .lines()
                .map(Report::parse)
                .find(&test);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn stop(&mut self) -> Report {
        self.process.signal(Signal::INT);
        self.wait()
    }

    /// Waits for it to end by itself, and returns the summary.
    #[track_caller]
    pub fn wait(&mut self) -> Report {
        assert!(self.exit_status().success(), "{}", self.messages());
        let output = self.output();
        Report::parse(if output.starts_with("{\n") {
            &output
        } else {
            output.lines().last().unwrap()
        })
    }

    #[must_use]
    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        self.process.wait()
    }
}

/// A summary, or one of its rows.
#[derive(Clone)]
pub struct Report(pub Value);

impl Report {
    pub fn parse(text: &str) -> Self {
        Self(serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}")))
    }

    pub fn rows(&self, list: &str) -> Vec<Self> {
        self[list]
            .as_array()
            .unwrap_or_else(|| panic!("{list} is no list in {self:?}"))
            .iter()
            .cloned()
            .map(Self)
            .collect()
    }

    /// For `all` and for loops, which an empty list would pass.
    #[track_caller]
    pub fn nonempty_rows(&self, list: &str) -> Vec<Self> {
        let rows = self.rows(list);
        assert!(!rows.is_empty(), "{list} is empty in {self:?}");
        rows
    }

    pub fn rows_with(&self, list: &str, field: &str, value: impl Into<Value>) -> Vec<Self> {
        let value = value.into();
        self.rows(list).into_iter().filter(|row| row[field] == value).collect()
    }

    /// The only row of `list` with this value.
    #[track_caller]
    pub fn row(&self, list: &str, field: &str, value: impl Into<Value> + Clone) -> Self {
        let mut rows = self.rows_with(list, field, value.clone());
        assert_eq!(rows.len(), 1, "{list} with {field} = {}, in {self:?}", value.into());
        rows.remove(0)
    }

    #[track_caller]
    pub fn device(&self, name: &str) -> Self {
        self.row("devices", "name", name)
    }

    #[track_caller]
    pub fn count(&self, path: &str) -> u64 {
        self[path].as_u64().unwrap_or_else(|| panic!("{path} is no count in {self:?}"))
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        self[path].as_f64().unwrap_or_else(|| panic!("{path} is no number in {self:?}"))
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        self[path].as_str().unwrap_or_else(|| panic!("{path} is no text in {self:?}"))
    }

    /// For comparing two fields, which two nulls would pass.
    #[track_caller]
    pub fn non_null(&self, path: &str) -> &Value {
        assert!(!self[path].is_null(), "{path} is null in {self:?}");
        &self[path]
    }

    #[track_caller]
    pub fn assert_all_attributed(&self) {
        assert_eq!(self.count("quality/unattributed_requests"), 0, "{self:?}");
        assert_eq!(self.count("quality/lost_requests"), 0, "{self:?}");
    }
}

/// By a path such as `read/latency_us/p50`. A missing field is an error, not a null.
impl Index<&str> for Report {
    type Output = Value;

    #[track_caller]
    fn index(&self, path: &str) -> &Value {
        self.0.pointer(&format!("/{path}")).unwrap_or_else(|| panic!("no {path} in {self:?}"))
    }
}

/// Leaves out the operations that did not occur.
impl std::fmt::Debug for Report {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        fn trim(value: &mut Value) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(trim),
                Value::Object(fields) => {
                    fields.retain(|_, field| field["requests"] != 0 || field["ios"] != 0);
                    fields.values_mut().for_each(trim);
                }
                _ => {}
            }
        }
        let mut value = self.0.clone();
        trim(&mut value);
        write!(formatter, "{value}")
    }
}
