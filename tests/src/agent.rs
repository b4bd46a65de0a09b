//! `stallscope serve`, and a client for servers on loopback.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    time::Duration,
};

use rustix::process::Signal;

use crate::{Tracer, wait_until};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The status and the body.
pub fn get(port: u16, path: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.to_owned()))
}

pub struct Agent {
    pub tracer: Tracer,
    pub port: u16,
}

impl Agent {
    /// `command` is a `serve` with no address yet.
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        let tracer = Tracer::spawn(command.args(["--listen", "127.0.0.1:0"]));
        let messages = tracer.messages();
        let port = messages
            .split_once("127.0.0.1:")
            .and_then(|(_, rest)| rest.split_once('/')?.0.parse().ok());
        Self { port: port.expect(&messages), tracer }
    }

    pub fn metrics(&self) -> String {
        let (status, page) = get(self.port, "/metrics").unwrap();
        assert_eq!(status, 200, "{page}");
        page
    }

    /// The sum of a metric's series that have all of `labels`. There must be one.
    #[track_caller]
    pub fn sum(&self, metric: &str, labels: &[&str]) -> f64 {
        let sum = self.try_sum(metric, labels);
        sum.unwrap_or_else(|| panic!("no {metric} with {labels:?} in {}", self.metrics()))
    }

    /// Waits until there is such a sum, and it passes `test`.
    #[track_caller]
    pub fn wait_for(&self, metric: &str, labels: &[&str], test: impl Fn(f64) -> bool) {
        wait_until(&format!("{metric} with {labels:?} is as expected"), || {
            self.try_sum(metric, labels).is_some_and(&test)
        });
    }

    fn try_sum(&self, metric: &str, labels: &[&str]) -> Option<f64> {
        let page = self.metrics();
        let own = page
            .lines()
            .filter_map(|line| line.strip_prefix("stallscope_")?.strip_prefix(metric))
            .filter(|rest| rest.starts_with([' ', '{']));
        let fitting = own.filter(|rest| labels.iter().all(|label| rest.contains(label)));
        fitting
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|sum, more| sum + more)
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.tracer.process.signal(Signal::TERM);
        assert!(self.tracer.exit_status().success(), "{}", self.tracer.messages());
    }
}
