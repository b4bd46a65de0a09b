//! A latency that can be changed while it is in use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

#[derive(Clone, Default)]
pub struct Delay(Arc<AtomicU64>);

impl Delay {
    pub fn set(&self, delay: Duration) {
        self.0.store(delay.as_micros() as u64, Relaxed);
    }

    fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }
}

type Action = Box<dyn FnOnce() + Send>;

/// Runs actions in order, each one delay after it came. They wait side by side, as on a long wire.
pub struct DelayLine {
    delay: Delay,
    queue: mpsc::Sender<(Instant, Action)>,
}

impl DelayLine {
    pub fn new(delay: Delay) -> Self {
        let (queue, pending) = mpsc::channel::<(Instant, Action)>();
        thread::spawn(move || {
            for (due, action) in pending {
                thread::sleep(due - Instant::now());
                action();
            }
        });
        Self { delay, queue }
    }

    pub fn later(&self, action: impl FnOnce() + Send + 'static) {
        self.queue.send((Instant::now() + self.delay.get(), Box::new(action))).unwrap();
    }
}
