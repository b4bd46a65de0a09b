//! An HTTP server on loopback that answers every request with zeroes, after a set time.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

const BODY_BYTES: usize = 32 << 10;

pub struct SlowServer {
    pub address: SocketAddr,
    /// The server ends when this does.
    delay: Option<Arc<Duration>>,
}

impl SlowServer {
    pub fn start(delay: Duration) -> Self {
        let (listener, delay) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(delay));
        let (address, shared) = (listener.local_addr().unwrap(), Arc::downgrade(&delay));
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| shared.strong_count() > 0) {
                let shared = shared.clone();
                thread::spawn(move || serve(&client, &shared));
            }
        });
        Self { address, delay: Some(delay) }
    }

    pub fn answer() -> Vec<u8> {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {BODY_BYTES}\r\n\r\n");
        [head.as_bytes(), &[0; BODY_BYTES]].concat()
    }
}

fn serve(mut client: &TcpStream, delay: &Weak<Duration>) -> Option<()> {
    client.set_nodelay(true).ok()?;
    let answer = SlowServer::answer();
    for line in BufReader::new(client).lines() {
        if line.ok()?.is_empty() {
            let delay = *delay.upgrade()?;
            thread::sleep(delay);
            client.write_all(&answer).ok()?;
        }
    }
    None
}

impl Drop for SlowServer {
    fn drop(&mut self) {
        self.delay = None;
        _ = TcpStream::connect(self.address);
    }
}
