//! The live view, in a real terminal.

use std::process::Command;

use serde_json::json;
use stallscope_tests::*;
use tempfile::TempDir;

/// A tmux server of its own, with one window of 80x24.
struct Terminal(TempDir);

impl Terminal {
    fn run(script: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let script =
            format!("{script}; echo status $?; stty -a | grep -o ' icanon'; exec sleep 300");
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        run(tmux
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments)
            .env_remove("NO_COLOR"))
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            self.tmux(&["capture-pane", "-p", "-S", "-100"]).contains(text)
        });
    }

    #[track_caller]
    fn assert_restored(&self) {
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

fn tracer(arguments: &str) -> String {
    format!("{} trace {arguments}", stallscope("").get_program().display())
}

needing_root! {
    fn shows_workers_under_their_gpu_and_follows_the_keys() {
        let (disk, gpus) = (SlowDisk::parallel(ms(10)), SimulatedGpus::new(json!({"gpus": 1})));
        let job = Running::start(&mut shell(gpus.loader(&disk, "")));
        gpus.wait_for_first_step(0);
        let environment = format!("NVML_DOUBLE_DIR={0} LD_LIBRARY_PATH={0}", gpus.folder().display());
        let terminal = Terminal::run(&format!("{environment} {}", tracer(&format!("--pid {}", job.pid()))));
        for text in ["GPU 0 Simulated GPU", "data_worker", &disk.name, "10ms┤"] {
            terminal.wait_for(text);
        }
        assert!(terminal.tmux(&["capture-pane", "-pe"]).contains("38;5;"));
        let steps = [("Down", ""), ("Enter", "SLOWEST"), ("Escape", "PID NAME"), ("t", "queue time"), ("w", "writes ·"), ("Space", "PAUSED"), ("?", "Keys"), ("x", "PID NAME"), ("Tab", "BUSY")];
        for (key, text) in steps {
            terminal.tmux(&["send-keys", key]);
            terminal.wait_for(text);
        }
        for (width, height, text) in [("30", "5", "Needs 60x16"), ("140", "40", "BYTES")] {
            terminal.tmux(&["resize-window", "-x", width, "-y", height]);
            terminal.wait_for(text);
        }
        terminal.tmux(&["send-keys", "q"]);
        terminal.assert_restored();
    }

    fn the_terminal_is_restored_after_the_duration_and_after_a_signal() {
        Terminal::run(&tracer("--duration 500ms")).assert_restored();
        let terminal = Terminal::run(&format!("NO_COLOR=1 {}", tracer("")));
        terminal.wait_for("q quit");
        assert!(!terminal.tmux(&["capture-pane", "-pe"]).contains("8;5;"));
        let shell_pid = terminal.tmux(&["display", "-p", "#{pane_pid}"]);
        run(&mut shell(format!("kill -TERM $(pgrep -P {shell_pid})")));
        terminal.assert_restored();
    }

    fn a_hang_up_still_writes_the_summary() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let terminal = Terminal::run(&tracer(&format!("--format tui --output {}", file.path().display())));
        terminal.wait_for("q quit");
        drop(terminal);
        wait_until("the summary is written", || std::fs::read_to_string(file.path()).unwrap().contains("Lost: 0"));
    }
}
