//! The signals that end a trace.

use std::io;

use rustix::process::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// Each arrival is sent on the channel. Others may send None, to end a trace without a signal.
pub fn endings() -> io::Result<watch::Sender<Option<Signal>>> {
    let stop = watch::Sender::new(None);
    for ending in [Signal::INT, Signal::TERM, Signal::HUP] {
        let (mut arrivals, stop) = (signal(SignalKind::from_raw(ending.as_raw()))?, stop.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                stop.send_replace(Some(ending));
            }
        });
    }
    Ok(stop)
}
