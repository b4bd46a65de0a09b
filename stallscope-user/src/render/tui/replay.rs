//! The live view over a recording. Only the intervals around the screen are held.

use std::{
    ops::{ControlFlow, Range},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossterm::event::{KeyCode, KeyEvent};
use ratatui::buffer::Buffer;

use super::{
    app::{App, Position},
    detail, draw, overview,
    terminal::{KEY_WAIT, Screen},
    theme::Theme,
};
use crate::model::{GpuSignal, Interval, SECOND_NS};
use crate::query::{History, JUDGED_NS, SETTLED_AFTER_NS, Trace};

const HELD_BYTES: usize = 256 << 20;
/// For the verdict to learn which threads are the loader.
const WARM_UP_NS: u64 = 10 * SECOND_NS;
/// So that a recording of long intervals does not crawl.
const LONGEST_STEP: Duration = Duration::from_millis(250);

pub trait Seek {
    /// The latest time, up to `by_ns`, that `rewind` can go to.
    fn resumes_at_ns(&self, by_ns: u64) -> u64;
    /// Returns a trace that knows the names of that time.
    fn rewind(&mut self, by_ns: u64) -> Result<Trace>;
    fn next(&mut self) -> Result<Option<Interval>>;
}

pub(super) struct Player<R> {
    recording: R,
    app: App,
    trace: Trace,
    /// Of the whole recording, since a rewind does not bring them.
    frames: Interval,
    /// The right edge. None until the screen's width is known.
    at_ns: Option<u64>,
    /// What has been read since the last rewind, and at which zoom.
    loaded: Range<u64>,
    loaded_zoom: u64,
    /// The stall that a key last went to.
    stall: Option<usize>,
    has_moved: bool,
    columns: u64,
}

/// `whole` has absorbed the entire recording.
pub fn run(whole: &Trace, gap: Option<String>, recording: impl Seek) -> Result<()> {
    let mut player = Player::new(whole, gap, recording, Theme::from_environment())?;
    let mut screen = Screen::open()?;
    let (mut is_stale, mut stepped) = (true, Instant::now());
    while screen.is_open() {
        let step = Duration::from_nanos(player.app.interval_ns).min(LONGEST_STEP);
        if player.position().is_playing && stepped.elapsed() >= step {
            (is_stale, stepped) = (true, Instant::now());
            player.step();
        }
        if std::mem::take(&mut is_stale) {
            let width = screen.terminal.size()?.width;
            let mut shown = Instant::now();
            // A key cuts a long load short.
            while !player.load(width, shown + LONGEST_STEP)?
                && !crossterm::event::poll(Duration::ZERO)?
            {
                shown = Instant::now();
                screen.terminal.draw(|frame| player.draw(frame.buffer_mut()))?;
            }
            screen.terminal.draw(|frame| player.draw(frame.buffer_mut()))?;
        }
        for key in screen.keys(KEY_WAIT, &mut is_stale)? {
            if player.press(key).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

impl<R: Seek> Player<R> {
    pub fn new(whole: &Trace, gap: Option<String>, mut recording: R, theme: Theme) -> Result<Self> {
        let stalls = whole.stalls(whole.shown_gpus(), 0..u64::MAX);
        let mut stalls = Vec::from_iter(stalls.into_iter().map(|(span, _)| span));
        stalls.sort_by_key(|stall| stall.start);
        let mut app = App::new(whole.header().interval_ns, theme);
        app.position =
            Some(Position { end_ns: whole.end_ns(), stalls, gap, ..Position::default() });
        let trace = recording.rewind(0)?;
        Ok(Self {
            recording,
            app,
            trace,
            frames: whole.frames(),
            at_ns: None,
            loaded: 0..0,
            loaded_zoom: 0,
            stall: None,
            has_moved: false,
            columns: 1,
        })
    }

    fn position(&mut self) -> &mut Position {
        self.app.position.as_mut().expect("a player's view has one")
    }

    fn column_ns(&self) -> u64 {
        self.app.zoom * self.app.interval_ns
    }

    fn seek(&mut self, at_ns: u64) {
        let (first_ns, end_ns) = (self.column_ns(), self.position().end_ns);
        (self.at_ns, self.stall, self.has_moved) =
            (Some(at_ns.max(first_ns).min(end_ns)), None, true);
        self.position().remark = None;
    }

    fn step(&mut self) {
        self.seek(self.at_ns.unwrap_or(0) + self.column_ns());
        let has_more = Some(self.position().end_ns) > self.at_ns;
        self.position().is_playing = has_more;
    }

    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let (at_ns, end_ns, column_ns) =
            (self.at_ns.unwrap_or(0), self.position().end_ns, self.column_ns());
        match key.code {
            _ if self.app.shows_help => return self.app.press(key),
            KeyCode::Char(' ' | 'p') => {
                self.position().is_playing ^= true;
                self.seek(if at_ns == end_ns { 0 } else { at_ns });
            }
            KeyCode::Left | KeyCode::Char('h') => self.seek(at_ns.saturating_sub(8 * column_ns)),
            KeyCode::Right | KeyCode::Char('l') => self.seek(at_ns + 8 * column_ns),
            KeyCode::Char('[') => self.seek(at_ns.saturating_sub(self.columns * column_ns)),
            KeyCode::Char(']') => self.seek(at_ns + self.columns * column_ns),
            KeyCode::Home | KeyCode::Char('0') => self.seek(self.columns * column_ns),
            KeyCode::Char(digit @ '1'..='9') => {
                self.seek(end_ns / 10 * (digit as u64 - '0' as u64))
            }
            KeyCode::End => self.seek(end_ns),
            KeyCode::Char('n') => self.go_to_stall(true),
            KeyCode::Char('N') => self.go_to_stall(false),
            KeyCode::Char('-') if self.columns * column_ns < end_ns => {
                self.app.zoom *= 2;
                self.seek(at_ns.max(2 * self.columns * column_ns));
            }
            KeyCode::Char('-') => {}
            _ => return self.app.press(key),
        }
        ControlFlow::Continue(())
    }

    /// The verdict is of the seconds before the right edge, so that goes to the stall's end.
    fn go_to_stall(&mut self, is_forward: bool) {
        let longest_ns = (self.columns * self.column_ns() * 2 / 3).max(JUDGED_NS);
        let stalls = self.position().stalls.iter();
        let edges = Vec::from_iter(stalls.map(|stall| stall.end.min(stall.start + longest_ns)));
        let at_ns = self.at_ns.filter(|_| self.has_moved).unwrap_or(0);
        let Some(last) = edges.len().checked_sub(1) else {
            self.position().remark = Some("no stall in this recording".into());
            return;
        };
        let index = match (self.stall, is_forward) {
            (Some(index), true) => (index + 1) % edges.len(),
            (Some(index), false) => (index + last) % edges.len(),
            (None, true) => edges.iter().position(|edge_ns| *edge_ns > at_ns).unwrap_or(0),
            (None, false) => edges.iter().rposition(|edge_ns| *edge_ns < at_ns).unwrap_or(last),
        };
        self.seek(edges[index]);
        self.stall = Some(index);
        let position = self.position();
        (position.is_playing, position.remark) =
            (false, Some(format!("stall {} of {}", index + 1, last + 1)));
    }

    /// Reads what the screen needs. Returns false if `deadline` came first.
    pub fn load(&mut self, width: u16, deadline: Instant) -> Result<bool> {
        let width = width.max(draw::SMALLEST.0);
        self.columns = overview::columns(width).into();
        let (column_ns, end_ns) = (self.column_ns(), self.position().end_ns);
        let at_ns = *self.at_ns.get_or_insert((self.columns * column_ns).min(end_ns));
        let screen_ns = self.columns.max(detail::columns(width).into()) * column_ns;
        let from_ns = at_ns.saturating_sub(screen_ns + WARM_UP_NS);
        let held_from_ns = self.app.history.span().start.max(self.loaded.start);
        let is_too_late = from_ns < held_from_ns && at_ns < self.app.paused_at_ns.unwrap_or(0);
        if self.loaded_zoom != self.app.zoom
            || is_too_late
            || self.recording.resumes_at_ns(from_ns) > self.loaded.end
        {
            self.trace = self.recording.rewind(from_ns)?;
            self.trace.learn_names(&self.frames);
            let start_ns = self.recording.resumes_at_ns(from_ns);
            (self.loaded, self.loaded_zoom) = (start_ns..start_ns, self.app.zoom);
            self.app.history = History::holding(3 * screen_ns + 2 * WARM_UP_NS, HELD_BYTES);
            self.app.notes.clear();
        }
        self.app.paused_at_ns = Some(at_ns);
        let wanted_ns = (at_ns + SETTLED_AFTER_NS).min(end_ns);
        while self.loaded.end < wanted_ns && Instant::now() < deadline {
            let Some(column) = self.read_column(end_ns)? else { break };
            self.loaded.end = column.end_ns;
            self.app.push(column);
        }
        let is_done = self.loaded.end >= wanted_ns || Instant::now() < deadline;
        self.position().is_loading = !is_done;
        Ok(is_done)
    }

    /// Joins the intervals of one column. A recording that still grows is read only to `end_ns`.
    fn read_column(&mut self, end_ns: u64) -> Result<Option<Interval>> {
        let (column_ns, slack_ns) = (self.column_ns(), self.app.interval_ns / 2);
        let until_ns = ((self.loaded.end + slack_ns) / column_ns + 1) * column_ns - slack_ns;
        let mut column: Option<Interval> = None;
        while column.as_ref().is_none_or(|column| column.end_ns < until_ns.min(end_ns)) {
            let Some(mut interval) = self.recording.next()? else { break };
            self.trace.absorb(&interval);
            interval.gpu_samples.retain(|sample| sample.signal == GpuSignal::Utilization);
            let Interval { start_ns, end_ns, counts, gpu_samples, samples, notes, .. } = interval;
            let span = Interval { start_ns, end_ns, ..Interval::default() };
            let drawn = Interval { counts, gpu_samples, samples, notes, ..span };
            match &mut column {
                Some(column) => column.merge(drawn),
                None => column = Some(drawn),
            }
        }
        Ok(column)
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        draw::draw(buffer, &mut self.app, &self.trace);
    }
}
