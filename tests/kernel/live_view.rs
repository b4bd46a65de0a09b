//! The live view, in a real terminal.

use serde_json::json;
use stallscope_tests::*;

fn tracer(arguments: &str) -> String {
    format!("{} trace {arguments}", stallscope("").get_program().display())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn shows_workers_under_their_gpu_and_follows_the_keys() {
    let (disk, gpus) = (SlowDisk::parallel(ms(10)), SimulatedGpus::new(json!({"gpus": 1})));
    let job = Running::start(&mut shell(gpus.loader(&disk, "")));
    gpus.wait_for_first_step(0);
    let environment = format!("NVML_DOUBLE_DIR={0} LD_LIBRARY_PATH={0}", gpus.folder().display());
    let terminal =
        Terminal::run(&format!("{environment} {}", tracer(&format!("--pid {}", job.pid()))));
    for text in ["GPU 0 Simulated GPU", "data_worker", &disk.name, "10ms┤"] {
        terminal.wait_for(text);
    }
    assert!(terminal.tmux(&["capture-pane", "-pe"]).contains("38;5;"));
    terminal.press_until("Down", "the large heatmap is a worker's", |screen| {
        let above_figures = screen
            .lines()
            .zip(screen.lines().skip(1))
            .find(|(_, next)| next.contains("reads in the last"));
        above_figures.is_some_and(|(title, _)| title.contains("data_worker"))
    });
    for (key, text) in [
        ("Enter", "SLOWEST"),
        ("Escape", "PID NAME"),
        ("t", "queue time"),
        ("w", "writes ·"),
        ("Space", "PAUSED"),
        ("?", "Keys"),
    ] {
        terminal.press(key, text);
    }
    terminal.press_until("x", "the help is closed", |screen| {
        !screen.contains("Keys") && screen.contains("PID NAME")
    });
    terminal.press("Tab", "BUSY");
    for (width, height, text) in [("30", "5", "Needs 60x16"), ("140", "40", "BYTES")] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        terminal.wait_for(text);
    }
    terminal.tmux(&["send-keys", "q"]);
    terminal.assert_restored();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_terminal_is_restored_after_the_duration_and_after_a_signal() {
    Terminal::run(&tracer("--duration 500ms")).assert_restored();
    let terminal = Terminal::run(&format!("NO_COLOR=1 {}", tracer("")));
    terminal.wait_for("q quit");
    assert!(!terminal.tmux(&["capture-pane", "-pe"]).contains("8;5;"));
    let shell_pid = terminal.tmux(&["display", "-p", "#{pane_pid}"]);
    run(&mut shell(format!("kill -TERM $(pgrep -P {shell_pid})")));
    terminal.assert_restored();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hang_up_still_writes_the_summary() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let terminal =
        Terminal::run(&tracer(&format!("--format tui --output {}", file.path().display())));
    terminal.wait_for("q quit");
    drop(terminal);
    wait_until("the summary is written", || {
        std::fs::read_to_string(file.path()).unwrap().contains("Lost: 0")
    });
}
