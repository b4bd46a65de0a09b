//! `serve --user-socket`, and users without privileges.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;
use tempfile::TempDir;

use crate::{Agent, Disk, SimulatedGpus, Tracer, built, helpers, shell, stallscope};

/// Each is a user id and a group id. No account is made for them.
pub const USER: u32 = 61001;
pub const OTHER_USER: u32 = 61002;

/// The start of a shell command that runs the rest as `user`.
pub fn setpriv(user: u32) -> String {
    format!("setpriv --reuid={user} --regid={user} --clear-groups")
}

/// The fields drop in this order.
pub struct UserAgent {
    pub agent: Agent,
    pub gpus: SimulatedGpus,
    /// Anyone may write there.
    folder: TempDir,
}

impl UserAgent {
    pub fn start(options: &str) -> Self {
        let (folder, gpus) = (TempDir::new().unwrap(), SimulatedGpus::new(json!({"gpus": 2})));
        for path in [folder.path(), gpus.folder()] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        let socket = folder.path().join("socket");
        let agent = Agent::start(
            gpus.tracer(&format!("serve -i 1s --user-socket {} {options}", socket.display())),
        );
        Self { agent, gpus, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A copy that anyone can reach, as they may not the checkout.
    pub fn shared(&self, file: impl AsRef<Path>) -> PathBuf {
        let copy = self.folder.path().join(file.as_ref().file_name().unwrap());
        if !copy.exists() {
            fs::hard_link(&file, &copy).or_else(|_| fs::copy(&file, &copy).map(drop)).unwrap();
        }
        copy
    }

    pub fn program(&self) -> PathBuf {
        self.shared(stallscope("").get_program())
    }

    /// Gives the agent's folder and variables to `command`.
    pub fn around(&self, mut command: Command) -> Command {
        command.current_dir(&self.folder).env_remove("SUDO_UID");
        command
            .env("STALLSCOPE_SOCKET", self.path("socket"))
            .env("NVML_DOUBLE_DIR", self.gpus.folder());
        command
    }

    pub fn as_user(&self, user: u32, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.around(Command::new(program));
        command.uid(user).gid(user);
        command
    }

    /// A shell script that starts as root.
    pub fn shell(&self, script: impl AsRef<str>) -> Command {
        self.around(shell(script))
    }

    /// `arguments` is split at spaces.
    pub fn client(&self, user: u32, arguments: &str) -> Command {
        let mut command = self.as_user(user, self.program());
        command.args(arguments.split_whitespace());
        command
    }

    /// As `USER`. Returns once the probes are attached.
    #[track_caller]
    pub fn trace(&self, options: &str) -> Tracer {
        Tracer::spawn(&mut self.client(USER, &format!("trace --format jsonl {options}")))
    }

    /// The message of a trace that must not start.
    #[track_caller]
    pub fn refusal(&self, user: u32, options: &str) -> String {
        let output = self.client(user, &format!("trace {options}")).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(
            output.status.code() == Some(1) && output.stdout.is_empty(),
            "{options}: {message}"
        );
        message
    }

    /// A shell command that becomes the sample loader of `user`, who is given the disk.
    pub fn loader(&self, user: u32, disk: &Disk, options: &str) -> String {
        chown(disk.path(), Some(user), None).unwrap();
        let program = self.shared(built("sample-loader"));
        format!("exec {} {} --data {} {options}", setpriv(user), program.display(), disk.path())
    }

    /// The agent's processes for users' traces.
    pub fn sessions(&self) -> Vec<u32> {
        helpers(self.agent.tracer.process.pid(), "stallscope-user")
    }

    /// The text of a recording in the folder.
    pub fn recorded(&self, name: &str) -> String {
        String::from_utf8(zstd::decode_all(fs::File::open(self.path(name)).unwrap()).unwrap())
            .unwrap()
    }
}
