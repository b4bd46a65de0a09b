//! `stallscope serve`. The ring buffers' reader, the metrics, the clients and the flight recorder
//! each have a thread, so none of them can hold up the one before it.

mod flight_recorder;
mod http;

use std::{net::TcpListener, process::ExitCode, thread, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::{
    flight_recorder::{FlightRecorder, Folder},
    http::Page,
};
use super::{
    cli::{ServeArguments, Switch},
    signals,
};
use crate::model::{Header, Interval, SECOND_NS};
use crate::query::Trace;
use crate::render::{Metrics, message};
use crate::source::{Feed, Settings, own_usage, start_trace};

/// Its last I/O and its last verdict have come by then.
const FORGOTTEN_AFTER_NS: u64 = 30 * SECOND_NS;
/// For the last interval to reach a disk that may hang.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(10);

pub fn run(arguments: ServeArguments) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(serve(arguments));
    runtime.shutdown_background();
    status
}

async fn serve(arguments: ServeArguments) -> Result<ExitCode> {
    let mut stopping = signals::endings()?.subscribe();
    let ServeArguments { listen, interval, .. } = arguments;
    let listener = TcpListener::bind(listen).with_context(|| {
        format!("cannot listen on {listen}; choose another address with --listen")
    })?;
    let (header, reader, feed) = start_trace(Settings {
        description: "all processes".into(),
        interval,
        nvml_library: arguments.nvml_lib,
        is_recorded: arguments.record_dir.is_some(),
        releases_gpus: true,
        probes_cuda: arguments.cuda == Switch::On,
        samples_python: arguments.python == Switch::On,
        ..Settings::default()
    })?;
    let claim = |path| Folder::claim(path, &header.host, arguments.record_size.as_u64());
    let folder = arguments.record_dir.map(claim).transpose()?;
    let recorder = folder.map(|folder| FlightRecorder::start(folder, header.clone()));

    let mut metrics =
        Metrics::new(arguments.max_series as usize, arguments.expire.as_nanos() as u64);
    let first = metrics.update(&Trace::new(header.clone()), &Interval::default(), own_usage(), 0);
    let (pages, latest) = watch::channel(Page::new(first));
    let address = listener.local_addr()?;
    let server = http::Server::new(listener, latest, 3 * interval + Duration::from_secs(5))?;
    thread::spawn(move || server.run());
    message(&format!("tracing all processes; metrics are at http://{address}/metrics"));

    let exporter =
        tokio::task::spawn_blocking(move || export(header, feed, metrics, &pages, recorder));
    reader.run(async { _ = stopping.changed().await }).await;
    let ended = tokio::time::timeout(PATIENCE_AT_THE_END, exporter).await;
    ended
        .context("the flight recorder's disk does not answer, so its last file is cut short")?
        .context("the metrics failed")?;
    Ok(ExitCode::SUCCESS)
}

fn export(
    header: Header,
    mut feed: Feed,
    mut metrics: Metrics,
    pages: &watch::Sender<Page>,
    mut recorder: Option<FlightRecorder>,
) {
    let kept_ns = FORGOTTEN_AFTER_NS + 2 * header.interval_ns;
    let mut trace = Trace::new(header);
    while let Some(interval) = feed.next() {
        trace.forget(interval.start_ns.saturating_sub(kept_ns));
        trace.absorb(&interval);
        feed.watch(trace.store().selected_by_inference(), trace.store().live_ranks());
        feed.sample(trace.live_job_processes());
        interval.notes.iter().for_each(|note| message(note));
        let errors = recorder.as_ref().map_or(0, FlightRecorder::errors);
        pages.send_replace(Page::new(metrics.update(&trace, &interval, own_usage(), errors)));
        if let Some(recorder) = &mut recorder {
            recorder.add(interval);
        }
    }
    recorder.into_iter().for_each(FlightRecorder::finish);
}
