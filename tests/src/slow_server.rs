//! An HTTP server on loopback that answers every request with zeroes, after a set time.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

const BODY_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 8 << 10;
const REFUSAL: &[u8] = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 4\r\n\r\nslow";
/// The requests that a client may make at once after a pause.
const BURST: u32 = 6;

/// For all its clients together.
#[derive(Clone, Copy, Default)]
pub struct ServerLimits {
    /// Past this it refuses them.
    pub requests_per_s: Option<f64>,
    pub bytes_per_s: Option<f64>,
}

struct Shared {
    delay: Duration,
    limits: ServerLimits,
    /// Until when each limit is used up.
    requests_until: Mutex<Instant>,
    bytes_until: Mutex<Instant>,
}

pub struct SlowServer {
    pub address: SocketAddr,
    /// The server ends when this does.
    shared: Option<Arc<Shared>>,
}

impl SlowServer {
    pub fn start(delay: Duration) -> Self {
        Self::with_limits(delay, ServerLimits::default())
    }

    pub fn with_limits(delay: Duration, limits: ServerLimits) -> Self {
        let [requests_until, bytes_until] = [Instant::now(); 2].map(Mutex::new);
        let own = Arc::new(Shared { delay, limits, requests_until, bytes_until });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::downgrade(&own));
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| shared.strong_count() > 0) {
                let shared = shared.clone();
                thread::spawn(move || serve(&client, &shared));
            }
        });
        Self { address, shared: Some(own) }
    }

    pub fn answer() -> Vec<u8> {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {BODY_BYTES}\r\n\r\n");
        [head.as_bytes(), &[0; BODY_BYTES]].concat()
    }
}

impl Shared {
    fn admits_request(&self) -> bool {
        let Some(per_s) = self.limits.requests_per_s else { return true };
        let (mut until, each) =
            (self.requests_until.lock().unwrap(), Duration::from_secs_f64(1.0 / per_s));
        let admits = *until < Instant::now() + each * BURST;
        if admits {
            *until = Instant::now().max(*until) + each;
        }
        admits
    }

    fn time_to_send(&self, bytes: usize, per_s: f64) -> Duration {
        let mut until = self.bytes_until.lock().unwrap();
        *until = Instant::now().max(*until) + Duration::from_secs_f64(bytes as f64 / per_s);
        *until - Instant::now()
    }
}

fn serve(mut client: &TcpStream, shared: &Weak<Shared>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let answer = SlowServer::answer();
    for line in BufReader::new(client).lines() {
        if !line.ok()?.is_empty() {
            continue;
        }
        let shared = shared.upgrade()?;
        thread::sleep(shared.delay);
        if !shared.admits_request() {
            client.write_all(REFUSAL).ok()?;
        } else if let Some(per_s) = shared.limits.bytes_per_s {
            for chunk in answer.chunks(answer.len().div_ceil(BODY_BYTES / CHUNK_BYTES)) {
                thread::sleep(shared.time_to_send(chunk.len(), per_s));
                client.write_all(chunk).ok()?;
            }
        } else {
            client.write_all(&answer).ok()?;
        }
    }
    None
}

impl Drop for SlowServer {
    fn drop(&mut self) {
        self.shared = None;
        _ = TcpStream::connect(self.address);
    }
}
