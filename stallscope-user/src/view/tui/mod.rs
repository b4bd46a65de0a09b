//! The live view. `App` holds what the keys change, and `draw` is a pure function of it.

mod app;
mod chart;
mod detail;
mod draw;
mod history;
mod node;
mod overview;
pub mod replay;
mod rows;
mod series;
mod terminal;
mod theme;

use std::{io, task::Poll, time::Duration};

use self::{app::App, terminal::Screen, theme::Theme};
use crate::{analysis::Analysis, model::Interval};

/// How long a new interval may wait while the view listens for keys.
const KEY_WAIT: Duration = Duration::from_millis(40);

/// Shows intervals until they end or the user quits.
pub fn run(
    analysis: &mut Analysis,
    mut next: impl FnMut(&Analysis) -> Poll<Option<Interval>>,
) -> io::Result<()> {
    let mut screen = Screen::open()?;
    let mut app = App::new(analysis.header.interval_ns, Theme::from_environment());
    let mut is_stale = true;
    while screen.is_open() {
        while let Poll::Ready(interval) = next(analysis) {
            let Some(interval) = interval else { return Ok(()) };
            analysis.absorb(&interval);
            app.push(interval);
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            screen.terminal.draw(|frame| draw::draw(frame.buffer_mut(), &mut app, analysis))?;
        }
        if screen.keys(KEY_WAIT, &mut is_stale)?.into_iter().any(|key| app.press(key).is_break()) {
            return Ok(());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
