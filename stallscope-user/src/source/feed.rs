//! The intervals of a live trace, as the output thread takes them.

use std::{collections::BTreeSet, task::Poll};

use tokio::sync::mpsc::{self, error::TryRecvError};

use super::describe::Describer;
use crate::model::{Interval, OwnerId};

/// Dropping it ends the trace.
pub struct Feed {
    intervals: mpsc::Receiver<Interval>,
    describer: Describer,
    watcher: std::sync::mpsc::Sender<OwnerId>,
    watched: BTreeSet<OwnerId>,
}

impl Feed {
    pub(super) fn new(
        intervals: mpsc::Receiver<Interval>,
        describer: Describer,
        watcher: std::sync::mpsc::Sender<OwnerId>,
    ) -> Self {
        Self { intervals, describer, watcher, watched: BTreeSet::new() }
    }

    /// Has the threads of these processes watched. Which ones feed a GPU is a conclusion, and to
    /// watch all until then would slow every context switch on the node.
    pub fn watch(&mut self, processes: impl Iterator<Item = OwnerId>) {
        let before = std::mem::replace(&mut self.watched, processes.collect());
        self.watched.difference(&before).for_each(|id| _ = self.watcher.send(*id));
    }

    /// Ready with None at the end.
    pub fn poll(&mut self) -> Poll<Option<Interval>> {
        match self.intervals.try_recv() {
            Ok(interval) => Poll::Ready(Some(self.described(interval))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        }
    }

    fn described(&mut self, mut interval: Interval) -> Interval {
        self.describer.describe(&mut interval);
        interval
    }
}

impl Iterator for Feed {
    type Item = Interval;

    fn next(&mut self) -> Option<Interval> {
        let interval = self.intervals.blocking_recv()?;
        Some(self.described(interval))
    }
}
