//! The agent's process for one user's trace. Its standard input is the client's socket.

use std::{
    env, io,
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

use anyhow::{Context, Result};
use humantime::format_duration;
use rustix::process::Signal;
use tokio::{task::spawn_blocking, time::sleep};

use crate::commands::signals;
use crate::model::Header;
use crate::recording::Writer;
use crate::source::{
    Feed, take_role,
    user::session::{self, Session, Terms, yield_memory},
};

/// Its name, and its first argument.
pub const ROLE: &str = "stallscope-user";
/// For a client to take the last intervals once the agent is ending.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(5);

/// None unless this process was started for that.
pub fn run_if_asked() -> Option<Result<ExitCode>> {
    env::args_os().nth(1).filter(|role| role == ROLE)?;
    Some(run().map(|()| ExitCode::SUCCESS))
}

fn run() -> Result<()> {
    take_role(ROLE, Signal::TERM)?;
    yield_memory();
    let terms: Terms =
        serde_json::from_str(&env::args().nth(2).context("the agent gives the terms")?)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(session) = session::accept(&socket, &terms) else { return Ok(()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let traced = runtime.block_on(trace(session, socket, terms.longest));
    runtime.shutdown_background();
    traced
}

async fn trace(session: Session, socket: UnixStream, longest: Duration) -> Result<()> {
    let Session { header, reader, feed, closed } = session;
    let stop = signals::endings()?;
    let (mut signalled, mut insisted) = (stop.subscribe(), stop.subscribe());
    let (reason, reasons) = channel();
    let sending = spawn_blocking(move || send(&header, feed, &socket, &reasons));
    let whole = async {
        let stop = async {
            let why = tokio::select! {
                _ = closed => return,
                _ = signalled.changed() => "is stopping, so the trace has ended".into(),
                () = sleep(longest) => format!("ends a user's trace after {}", format_duration(longest)),
            };
            _ = reason.send(format!("the node's agent {why}"));
        };
        reader.run(stop).await;
        // An error only means that the client has gone.
        _ = sending.await;
    };
    tokio::select! {
        () = whole => {}
        () = async { _ = insisted.changed().await; sleep(PATIENCE_AT_THE_END).await } => {}
    }
    Ok(())
}

/// While a slow client holds this up, the reader merges the intervals.
fn send(
    header: &Header,
    feed: Feed,
    socket: &UnixStream,
    notes: &Receiver<String>,
) -> io::Result<()> {
    let mut writer = Writer::start(socket, header, 0)?;
    for mut interval in feed {
        interval.notes.extend(notes.try_iter());
        writer.write(&interval)?;
        writer.end_frame()?;
    }
    writer.finish().map(drop)
}
