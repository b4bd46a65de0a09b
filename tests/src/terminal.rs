//! A real terminal.

use std::process::Command;

use tempfile::TempDir;

use crate::{run, wait_until};

/// A tmux server of its own, with one window of 80x24.
pub struct Terminal(TempDir);

impl Terminal {
    pub fn run(script: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let script =
            format!("{script}; echo status $?; stty -a | grep -o ' icanon'; exec sleep 300");
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        terminal
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        run(tmux
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments)
            .env_remove("NO_COLOR"))
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.tmux(&["capture-pane", "-p", "-S", "-100"]).contains(text)
        });
    }

    #[track_caller]
    pub fn assert_restored(&self) {
        self.wait_for("status 0\n icanon");
        self.wait_for("Traced ");
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}
