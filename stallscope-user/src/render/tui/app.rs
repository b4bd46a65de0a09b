//! What the keys change.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::theme::Theme;
use crate::model::{Interval, Op};
use crate::query::{History, Sort, Subject, Time};

const SCROLL_COLUMNS: u64 = 8;
const MAX_ZOOM: u64 = 64;

pub const KEYS: [(&str, &str); 12] = [
    ("↑ ↓", "move; also j k, PgUp PgDn"),
    ("Enter", "open a row; expand a group"),
    ("Esc", "go back; collapse a group"),
    ("Tab", "show processes, storage, or node and fabric"),
    ("Space", "pause or resume; tracing goes on"),
    ("← →", "scroll back and forth in time; Home End"),
    ("- +", "zoom out and in"),
    ("s", "sort by PID, p99, throughput or IOPS"),
    ("r w", "show reads or writes"),
    ("t", "show total, queue or device time"),
    ("?", "show these keys"),
    ("q", "quit, and print the summary"),
];

/// In a replay, these take the place of those that name the same key.
pub const REPLAY_KEYS: [(&str, &str); 5] = [
    ("Space", "play or pause"),
    ("← →", "seek; [ ] by a screen; Home End"),
    ("1 … 9", "go to 10% … 90% of the recording"),
    ("n N", "go to the next or the previous stall"),
    ("q", "quit"),
];

/// Where a replay stands in its recording.
#[derive(Default)]
pub struct Position {
    pub end_ns: u64,
    pub stalls: Vec<Range<u64>>,
    /// What is missing from the recording.
    pub gap: Option<String>,
    pub is_playing: bool,
    pub is_loading: bool,
    pub remark: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Page {
    Processes,
    Devices,
    Node,
}

pub struct App {
    pub history: History,
    /// Each with the time at which it came.
    pub notes: Vec<(u64, String)>,
    pub theme: Theme,
    pub interval_ns: u64,
    pub op: Op,
    pub time: Time,
    pub sort: Sort,
    /// Intervals to a column.
    pub zoom: u64,
    /// The right edge, while paused.
    pub paused_at_ns: Option<u64>,
    pub page: Page,
    pub shows_help: bool,
    pub opened: Option<Subject>,
    pub expanded: BTreeSet<Group>,
    pub list: List,
    /// None in a live trace.
    pub position: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Gpu(u32),
    /// Attributed to several GPUs.
    Gpus,
    NoGpu,
    Neighbours,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowId {
    Heading(Group),
    One(Subject),
    /// The processes of a group that have no row of their own.
    Rest(Group),
}

/// The overview's rows as last drawn. The cursor follows a row, wherever that moves.
#[derive(Default)]
pub struct List {
    pub rows: Vec<(RowId, Option<Group>)>,
    pub cursor: usize,
    pub first_shown: usize,
}

impl List {
    pub fn replace(&mut self, rows: Vec<(RowId, Option<Group>)>) {
        let current = self.rows.get(self.cursor);
        let followed = current.and_then(|(id, _)| rows.iter().position(|(other, _)| other == id));
        self.cursor = followed.unwrap_or(self.cursor).min(rows.len().saturating_sub(1));
        self.rows = rows;
    }

    fn step(&mut self, rows: isize) {
        self.cursor =
            self.cursor.saturating_add_signed(rows).min(self.rows.len().saturating_sub(1));
    }
}

impl App {
    pub fn new(interval_ns: u64, theme: Theme) -> Self {
        Self {
            history: History::default(),
            notes: Vec::new(),
            theme,
            interval_ns,
            op: Op::Read,
            time: Time::Total,
            sort: Sort::Pid,
            zoom: 1,
            paused_at_ns: None,
            page: Page::Processes,
            shows_help: false,
            opened: None,
            expanded: BTreeSet::new(),
            list: List::default(),
            position: None,
        }
    }

    pub fn push(&mut self, interval: Interval) {
        self.notes.extend(interval.notes.iter().map(|note| (interval.end_ns, note.clone())));
        self.history.push(interval);
    }

    /// The time at the charts' right edge.
    pub fn end_ns(&self) -> u64 {
        let span = self.history.span();
        self.paused_at_ns
            .map_or(span.end, |at_ns| at_ns.max(span.start + self.interval_ns).min(span.end))
    }

    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let is_interrupt =
            key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
        if is_interrupt || key.code == KeyCode::Char('q') {
            return ControlFlow::Break(());
        }
        if std::mem::take(&mut self.shows_help) {
            return ControlFlow::Continue(());
        }
        let (now_ns, stride_ns) =
            (self.history.span().end, SCROLL_COLUMNS * self.zoom * self.interval_ns);
        match key.code {
            KeyCode::Char('?') => self.shows_help = true,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-10),
            KeyCode::PageDown => self.step(10),
            KeyCode::Enter => self.open(),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Tab => {
                self.page = [Page::Devices, Page::Node, Page::Processes][self.page as usize];
                (self.opened, self.list) = (None, List::default());
            }
            KeyCode::Char(' ' | 'p') => self.paused_at_ns = self.paused_at_ns.xor(Some(now_ns)),
            KeyCode::Left | KeyCode::Char('h') => {
                self.paused_at_ns = Some(self.end_ns().saturating_sub(stride_ns))
            }
            KeyCode::Right | KeyCode::Char('l') => {
                self.paused_at_ns = Some(self.end_ns() + stride_ns).filter(|&at_ns| at_ns < now_ns);
            }
            KeyCode::Home => self.paused_at_ns = Some(self.history.span().start + 4 * stride_ns),
            KeyCode::End => self.paused_at_ns = None,
            KeyCode::Char('-') => self.zoom = (self.zoom * 2).min(MAX_ZOOM),
            KeyCode::Char('+' | '=') => self.zoom = self.zoom.div_ceil(2),
            KeyCode::Char('s') => {
                self.sort = [Sort::P99, Sort::Throughput, Sort::Iops, Sort::Pid][self.sort as usize]
            }
            KeyCode::Char('t') => self.time = Time::ALL[(self.time as usize + 1) % Time::ALL.len()],
            KeyCode::Char('r') => self.op = Op::Read,
            KeyCode::Char('w') => self.op = Op::Write,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// With a row open, moves to the next that can be opened.
    fn step(&mut self, rows: isize) {
        if self.page == Page::Node {
            self.list.first_shown = self.list.first_shown.saturating_add_signed(rows);
        }
        self.list.step(rows);
        if self.opened.is_some() {
            let onward = (0..self.list.rows.len() as isize).map_while(|steps| {
                let index = self.list.cursor.checked_add_signed(steps * rows.signum())?;
                Some((index, self.list.rows.get(index)?.0))
            });
            let mut subjects = onward.filter_map(|(index, id)| {
                if let RowId::One(subject) = id { Some((index, subject)) } else { None }
            });
            if let Some((index, subject)) = subjects.next() {
                (self.list.cursor, self.opened) = (index, Some(subject));
            }
        }
    }

    fn open(&mut self) {
        match self.list.rows.get(self.list.cursor) {
            _ if self.opened.is_some() => self.opened = None,
            Some(&(RowId::One(subject), _)) => self.opened = Some(subject),
            // With nothing to collapse or expand, a heading stands for its first process.
            Some(&(RowId::Heading(group), _))
                if !self.expanded.contains(&group)
                    && !self.list.rows.iter().any(|(id, _)| *id == RowId::Rest(group)) =>
            {
                if let Some(&(RowId::One(subject), _)) = self.list.rows.get(self.list.cursor + 1) {
                    (self.list.cursor, self.opened) = (self.list.cursor + 1, Some(subject));
                }
            }
            Some(&(RowId::Heading(group) | RowId::Rest(group), _))
                if !self.expanded.remove(&group) =>
            {
                self.expanded.insert(group);
            }
            _ => {}
        }
    }

    fn go_back(&mut self) {
        if self.opened.take().is_none()
            && let Some(&(_, Some(group))) = self.list.rows.get(self.list.cursor)
            && self.expanded.remove(&group)
        {
            self.list.cursor =
                self.list.rows.iter().position(|(id, _)| *id == RowId::Heading(group)).unwrap_or(0);
        }
    }
}
