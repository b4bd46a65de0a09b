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

    /// With the lines that have scrolled off it.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-S", "-"])
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        assert!(!text.is_empty(), "every screen shows the empty text");
        wait_until(&format!("the screen shows {text:?}"), || self.screen().contains(text));
    }

    /// Presses a key, which must bring up `text`. Text that was there already would prove nothing.
    #[track_caller]
    pub fn press(&self, key: &str, text: &str) {
        self.press_until(key, &format!("the screen shows {text:?}"), |screen| {
            screen.contains(text)
        });
    }

    /// Presses a key, which must turn `test` of the screen from false to true.
    #[track_caller]
    pub fn press_until(&self, key: &str, what: &str, test: impl Fn(&str) -> bool) {
        // The last key's frame may be only half drawn.
        wait_until(&format!("it is false, before {key}, that {what}"), || !test(&self.screen()));
        self.tmux(&["send-keys", key]);
        wait_until(&format!("{what}, after {key}"), || test(&self.screen()));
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
