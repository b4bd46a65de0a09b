//! The live view of a running trace.

use std::{
    io,
    task::Poll,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

use super::{
    app::App,
    draw,
    terminal::{KEY_WAIT, Screen},
    theme::Theme,
};
use crate::{model::Interval, query::Trace};

/// With thousands of processes on screen, frames come less often, so that they take this share of a core.
const FRAME_SHARE: f64 = 0.02;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Shows intervals until they end or the user quits.
pub fn run(
    trace: &mut Trace,
    mut next: impl FnMut(&Trace) -> Poll<Option<Interval>>,
) -> io::Result<()> {
    let mut screen = Screen::open()?;
    let mut app = App::new(trace.header().interval_ns, Theme::from_environment());
    let (mut is_stale, mut has_news, mut due) = (true, false, Instant::now());
    while screen.is_open() {
        while let Poll::Ready(interval) = next(trace) {
            let Some(interval) = interval else { return Ok(()) };
            trace.absorb(&interval);
            app.push(interval);
            has_news = true;
        }
        if std::mem::take(&mut is_stale) || has_news && Instant::now() >= due {
            let (started, before) = (Instant::now(), own_cpu_time());
            screen.terminal.draw(|frame| draw::draw(frame.buffer_mut(), &mut app, trace))?;
            let pause = (own_cpu_time() - before).div_f64(FRAME_SHARE).min(LONGEST_PAUSE);
            (has_news, due) = (false, started + pause);
        }
        if screen.keys(KEY_WAIT, &mut is_stale)?.into_iter().any(|key| app.press(key).is_break()) {
            return Ok(());
        }
    }
    Ok(())
}

/// A busy node or a slow terminal makes no frame costlier.
fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
