//! The live view of a running trace.

use std::{io, task::Poll};

use super::{
    app::App,
    draw,
    terminal::{KEY_WAIT, Screen},
    theme::Theme,
};
use crate::{model::Interval, query::Trace};

/// Shows intervals until they end or the user quits.
pub fn run(
    trace: &mut Trace,
    mut next: impl FnMut(&Trace) -> Poll<Option<Interval>>,
) -> io::Result<()> {
    let mut screen = Screen::open()?;
    let mut app = App::new(trace.header().interval_ns, Theme::from_environment());
    let mut is_stale = true;
    while screen.is_open() {
        while let Poll::Ready(interval) = next(trace) {
            let Some(interval) = interval else { return Ok(()) };
            trace.absorb(&interval);
            app.push(interval);
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            screen.terminal.draw(|frame| draw::draw(frame.buffer_mut(), &mut app, trace))?;
        }
        if screen.keys(KEY_WAIT, &mut is_stale)?.into_iter().any(|key| app.press(key).is_break()) {
            return Ok(());
        }
    }
    Ok(())
}
