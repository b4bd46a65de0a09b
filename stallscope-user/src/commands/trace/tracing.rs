//! What makes the intervals: this process's own probes, or else the node's agent.

use std::{io::BufReader, net::Shutdown, os::unix::net::UnixStream, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use crate::model::Header;
use crate::recording;
use crate::source::{
    Feed, Reader, Settings, chosen_host, start_trace,
    user::client::{Connection, connect_if_unprivileged},
};

/// For the agent's last interval, once it has been asked to end the trace.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(30);

pub enum Tracing {
    Own(Box<Reader>),
    /// With the task that receives the recording.
    ThroughAgent(Arc<UnixStream>, JoinHandle<Result<()>>),
}

impl Tracing {
    /// It must then be run, and the feed read on another thread.
    pub fn start(settings: Settings) -> Result<(Header, Self, Feed)> {
        let Some(Connection { socket, intervals, feed }) = connect_if_unprivileged(&settings)?
        else {
            let (header, reader, feed) = start_trace(settings)?;
            return Ok((header, Self::Own(Box::new(reader)), feed));
        };
        let mut recording = recording::Reader::open(BufReader::new(socket.try_clone()?))
            .map_err(|problem| anyhow!("the recording from the node's agent {problem}"))?;
        let host = chosen_host().unwrap_or_else(|| recording.header.host.clone());
        let header =
            Header { host, recorder_pid: settings.recorder_pid, ..recording.header.clone() };
        let receiving = spawn_blocking(move || {
            loop {
                match recording.next(0) {
                    Ok(Some(interval)) => {
                        let Ok(()) = intervals.blocking_send(interval) else { return Ok(()) };
                    }
                    // The socket is reset if the agent has left an update unread.
                    _ if recording.is_whole => return Ok(()),
                    Ok(None) => bail!("it has died, or its time for this trace is over"),
                    Err(problem) => bail!("its recording {problem}"),
                }
            }
        });
        Ok((header, Self::ThroughAgent(socket, receiving), feed))
    }

    /// Until `stop`, or until the trace ends by itself. After an error the feed ends too.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (socket, mut receiving) = match self {
            Self::Own(reader) => {
                reader.run(stop).await;
                return Ok(());
            }
            Self::ThroughAgent(socket, receiving) => (socket, receiving),
        };
        let received = tokio::select! {
            received = &mut receiving => Ok(received),
            () = stop => {
                _ = socket.shutdown(Shutdown::Write);
                timeout(PATIENCE_AT_THE_END, &mut receiving).await
            }
        };
        _ = socket.shutdown(Shutdown::Both);
        let received = received.context("it does not answer").and_then(|joined| joined?);
        received.context("the trace through the node's agent is cut short")
    }
}
