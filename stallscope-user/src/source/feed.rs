//! The intervals of a live trace, as the output thread takes them.

use std::{collections::BTreeSet, task::Poll};

use tokio::sync::mpsc::{Receiver, error::TryRecvError};

use super::{cuda::search::Ranks, python::feed::Sampled};
use crate::model::{Interval, OwnerId};

/// With the queue full, the reader merges further intervals into one.
pub const QUEUED_INTERVALS: usize = 4;

/// Dropping it ends the trace.
pub struct Feed {
    intervals: Receiver<Interval>,
    complete: Box<dyn FnMut(Interval) -> Interval + Send>,
    order_watch: Box<dyn Fn(Vec<OwnerId>, Ranks) + Send>,
    watched: BTreeSet<OwnerId>,
    /// None without the sampling of Python.
    sampled: Option<Sampled>,
}

impl Iterator for Feed {
    type Item = Interval;

    fn next(&mut self) -> Option<Interval> {
        self.intervals.blocking_recv().map(&mut self.complete)
    }
}

impl Feed {
    /// `complete` may block. `order_watch` gets each process once, and all ranks each time.
    pub(super) fn new(
        intervals: Receiver<Interval>,
        complete: impl FnMut(Interval) -> Interval + Send + 'static,
        order_watch: impl Fn(Vec<OwnerId>, Ranks) + Send + 'static,
        sampled: Option<Sampled>,
    ) -> Self {
        let (complete, order_watch) = (Box::new(complete), Box::new(order_watch));
        Self { intervals, complete, order_watch, watched: BTreeSet::new(), sampled }
    }

    /// Has the threads of these processes watched, and the CUDA calls of these ranks. Which ones feed
    /// a GPU is a conclusion, and to watch all until then would slow every context switch on the node.
    pub fn watch(&mut self, processes: impl Iterator<Item = OwnerId>, ranks: Ranks) {
        let before = std::mem::replace(&mut self.watched, processes.collect());
        (self.order_watch)(self.watched.difference(&before).copied().collect(), ranks);
    }

    /// Has the Python stacks of these processes sampled, and those of their new children.
    pub fn sample(&self, processes: impl Iterator<Item = OwnerId>) {
        if let Some(sampled) = &self.sampled {
            sampled.add(processes);
        }
    }

    /// Ready with None at the end.
    pub fn poll(&mut self) -> Poll<Option<Interval>> {
        match self.intervals.try_recv() {
            Ok(interval) => Poll::Ready(Some((self.complete)(interval))),
            Err(TryRecvError::Empty) => Poll::Pending,
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
        }
    }
}
