//! Takes the terminal over, and gives it back on every way out.

use std::{
    io::{self, Stdout},
    mem::ManuallyDrop,
    panic,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crossterm::{
    cursor::Show,
    event::{self, KeyEvent},
    execute,
    terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
};
use ratatui::{Terminal, backend::CrosstermBackend};
use rustix::event::{PollFd, PollFlags, poll};

/// How long a new interval may wait while the view listens for keys.
pub const KEY_WAIT: Duration = Duration::from_millis(40);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Its own drop prints an error, and so panics, if the terminal has hung up.
    pub terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        let screen = Self { terminal: ManuallyDrop::new(terminal) };
        let report = panic::take_hook();
        // A panic on any thread: its message must land on the ordinary screen.
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        IS_TAKEN.store(true, Ordering::SeqCst);
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen)?;
        Ok(screen)
    }

    /// Waits for keys, but no longer than this. Any input, such as a resize, sets `is_stale`.
    pub fn keys(&self, longest: Duration, is_stale: &mut bool) -> io::Result<Vec<KeyEvent>> {
        self.wait_for_input(longest)?;
        let mut keys = Vec::new();
        while event::poll(Duration::ZERO)? {
            *is_stale = true;
            keys.extend(event::read()?.as_key_event().filter(|key| !key.is_release()));
        }
        Ok(keys)
    }

    /// crossterm's own wait spins for ever on a terminal that has hung up.
    fn wait_for_input(&self, longest: Duration) -> io::Result<()> {
        let terminal = io::stdout();
        let mut watched = [PollFd::new(&terminal, PollFlags::IN)];
        // A signal, such as a resize, only ends the wait early.
        _ = poll(&mut watched, longest.try_into().ok().as_ref());
        if watched[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
            return Err(io::Error::other("the terminal hung up"));
        }
        Ok(())
    }

    /// False after a panic on another thread.
    pub fn is_open(&self) -> bool {
        IS_TAKEN.load(Ordering::SeqCst)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        _ = disable_raw_mode();
        _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use super::*;

    /// Runs itself again on a terminal of `script`'s making, and panics there.
    #[test]
    fn a_panic_restores_the_terminal_before_its_message() {
        if env::var_os("PANIC_ON_SCREEN").is_some() {
            let _screen = Screen::open().unwrap();
            panic!("on purpose");
        }
        let test = env::current_exe().unwrap();
        let test = test.display();
        let session =
            format!("stty rows 24 cols 80; '{test}' --nocapture a_panic_restores; stty -a");
        let output = Command::new("script")
            .args(["-qc", &session, "/dev/null"])
            .env("PANIC_ON_SCREEN", "1")
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        let places =
            ["\x1b[?1049h", "\x1b[?1049l", "on purpose", " icanon"].map(|part| output.find(part));
        assert!(places[0].is_some() && places.is_sorted(), "{output:?}");
    }
}
