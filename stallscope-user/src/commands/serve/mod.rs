//! `stallscope serve`. The ring buffers' reader, the metrics, the clients and the flight recorder
//! each have a thread, so none of them can hold up the one before it.

mod file_series;
mod flight_recorder;
mod folder;
mod http;
mod quota;
mod user_socket;
pub mod user_trace;

use std::{net::TcpListener, process::ExitCode, thread, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::{flight_recorder::FlightRecorder, folder::Folder, http::Page, user_socket::UserSocket};
use super::{
    cli::{ServeArguments, Switch},
    file_process::FileProcess,
    signals,
};
use crate::model::{Header, Interval, SECOND_NS};
use crate::query::Trace;
use crate::render::{Metrics, RecorderHealth, message};
use crate::source::{Feed, Settings, host_and_kernel, own_usage, start_trace};

/// Its last I/O and its last verdict have come by then.
const FORGOTTEN_AFTER_NS: u64 = 30 * SECOND_NS;
/// For the last interval to reach a disk that is slow.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(10);

pub fn run(arguments: ServeArguments) -> Result<ExitCode> {
    let fork = |path| {
        let folder = Folder::new(path, &host_and_kernel().0, arguments.record_size.as_u64());
        FileProcess::fork(folder, false).context("cannot start a process to write the recordings")
    };
    let folder = arguments.record_dir.clone().map(fork).transpose()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(serve(arguments, folder));
    runtime.shutdown_background();
    status
}

async fn serve(arguments: ServeArguments, folder: Option<FileProcess<Folder>>) -> Result<ExitCode> {
    let mut stopping = signals::endings()?.subscribe();
    let ServeArguments { listen, interval, .. } = arguments;
    let listener = TcpListener::bind(listen).with_context(|| {
        format!("cannot listen on {listen}; choose another address with --listen")
    })?;
    let user_socket = UserSocket::bind(&arguments.users, arguments.nvml_lib.clone())?;
    let (header, reader, feed) = start_trace(Settings {
        description: "all processes".into(),
        interval,
        nvml_library: arguments.nvml_lib,
        recorder_pid: folder.as_ref().map(FileProcess::pid),
        releases_gpus: true,
        closes_early: true,
        probes_cuda: arguments.cuda == Switch::On,
        samples_python: arguments.python == Switch::On,
        ..Settings::default()
    })?;
    let most_bytes = arguments.record_size.as_u64();
    let start = |(folder, path)| FlightRecorder::start(folder, path, most_bytes, header.clone());
    let recorder = folder.zip(arguments.record_dir).map(start).transpose()?;

    let expiry_ns = arguments.expire.as_nanos() as u64;
    let mut metrics = Metrics::new(arguments.max_series as usize, expiry_ns);
    let first = metrics.update(
        &Trace::new(header.clone()),
        &Interval::default(),
        own_usage(),
        RecorderHealth::default(),
    );
    let (pages, latest) = watch::channel(Page::new(first, Duration::ZERO));
    let address = listener.local_addr()?;
    let server = http::Server::new(listener, latest, 3 * interval + Duration::from_secs(5))?;
    thread::spawn(move || server.run());
    user_socket.iter().try_for_each(UserSocket::start_serving)?;
    message(&format!("tracing all processes; metrics are at http://{address}/metrics"));

    let exporter = tokio::task::spawn_blocking(move || {
        export(header, feed, metrics, expiry_ns, &pages, recorder)
    });
    reader.run(async { _ = stopping.changed().await }).await;
    let ended = tokio::time::timeout(PATIENCE_AT_THE_END, exporter).await;
    ended
        .context("the flight recorder's disk is too slow, so its last file is cut short")?
        .context("the metrics failed")??;
    Ok(ExitCode::SUCCESS)
}

fn export(
    header: Header,
    mut feed: Feed,
    mut metrics: Metrics,
    expiry_ns: u64,
    pages: &watch::Sender<Page>,
    mut recorder: Option<FlightRecorder>,
) -> Result<()> {
    let kept_ns = FORGOTTEN_AFTER_NS + 2 * header.interval_ns;
    let mut trace = Trace::new(header);
    while let Some(interval) = feed.next() {
        let gone_by_ns = interval.start_ns.saturating_sub(kept_ns);
        trace.forget(gone_by_ns);
        // The metrics show an NVMe path as removed until its series expire.
        trace.store_mut().forget_unused(gone_by_ns, gone_by_ns.saturating_sub(expiry_ns));
        trace.absorb(&interval);
        feed.watch(trace.store().selected_by_inference(), trace.store().live_ranks());
        feed.sample(trace.live_job_processes());
        interval.notes.iter().for_each(|note| message(note));
        let health = recorder.as_mut().map(FlightRecorder::check).unwrap_or_default();
        let text = metrics.update(&trace, &interval, own_usage(), health);
        pages.send_replace(Page::new(text, health.blocked));
        if let Some(recorder) = &mut recorder {
            recorder.add(interval);
        }
    }
    recorder.map_or(Ok(()), FlightRecorder::finish)
}
