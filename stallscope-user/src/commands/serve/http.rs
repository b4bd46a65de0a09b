//! Answers /metrics and /healthz from the latest page. A client costs no work of the tracer's.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io, net,
    time::{Duration, Instant},
};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, body::Bytes, header, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, runtime::Runtime, sync::watch, task::JoinHandle};

/// Past this many the oldest is closed, so that idle clients cannot lock a scraper out.
const MOST_CLIENTS: usize = 128;
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);
const LONGEST_REQUEST_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Page {
    text: Bytes,
    made: Instant,
    recorder_blocked: Duration,
}

impl Page {
    pub fn new(text: String, recorder_blocked: Duration) -> Self {
        Self { text: text.into(), made: Instant::now(), recorder_blocked }
    }
}

pub struct Server {
    runtime: Runtime,
    listener: TcpListener,
    pages: watch::Receiver<Page>,
    /// An older page means that tracing is stuck.
    fresh_for: Duration,
}

impl Server {
    pub fn new(
        listener: net::TcpListener,
        pages: watch::Receiver<Page>,
        fresh_for: Duration,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        Ok(Self { runtime, listener, pages, fresh_for })
    }

    pub fn run(self) -> ! {
        let mut clients: VecDeque<JoinHandle<()>> = VecDeque::new();
        self.runtime.block_on(async {
            loop {
                let Ok((stream, _)) = self.listener.accept().await else {
                    // Most likely out of descriptors.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                clients.retain(|client| !client.is_finished());
                let excess = (clients.len() + 1).saturating_sub(MOST_CLIENTS);
                clients.drain(..excess).for_each(|oldest| oldest.abort());
                let (pages, fresh_for) = (self.pages.clone(), self.fresh_for);
                let service = service_fn(move |request| {
                    let response = answer(&request, pages.borrow().clone(), fresh_for);
                    std::future::ready(Ok::<_, Infallible>(response))
                });
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .max_buf_size(LONGEST_REQUEST_BYTES)
                    .serve_connection(TokioIo::new(stream), service);
                clients.push_back(tokio::spawn(async {
                    _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await
                }));
                // Lets the closed ones go, and the new one be answered, before a flood brings more.
                tokio::task::yield_now().await;
            }
        })
    }
}

fn answer<B>(request: &Request<B>, page: Page, fresh_for: Duration) -> Response<Full<Bytes>> {
    let (status, text) = match request.uri().path() {
        "/metrics" | "/healthz" if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "Use GET.\n".into())
        }
        // Old counters would pass for a node with no stalls.
        "/metrics" | "/healthz" if page.made.elapsed() > fresh_for => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("No interval has ended for {} s.\n", page.made.elapsed().as_secs()).into(),
        ),
        "/metrics" => (StatusCode::OK, page.text),
        // A failed liveness probe would end the metrics just when storage hangs.
        "/healthz" if !page.recorder_blocked.is_zero() => {
            let seconds = page.recorder_blocked.as_secs();
            (
                StatusCode::OK,
                format!("The flight recorder's disk has not answered for {seconds} s.\n").into(),
            )
        }
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "stallscope answers /metrics and /healthz.\n".into()),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(header::ALLOW, "GET, HEAD")
        .body(Full::new(text))
        .expect("the headers are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_page_is_neither_healthy_nor_served() {
        let page = Page {
            made: Instant::now() - Duration::from_secs(2),
            ..Page::new(String::new(), Duration::ZERO)
        };
        for path in ["/metrics", "/healthz"] {
            let request = Request::get(path).body(()).unwrap();
            let status =
                |seconds| answer(&request, page.clone(), Duration::from_secs(seconds)).status();
            assert_eq!([status(60), status(1)], [StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE]);
        }
    }
}
