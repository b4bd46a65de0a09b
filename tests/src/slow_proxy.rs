//! A TCP proxy on loopback that adds a delay to each round trip.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use crate::{Delay, DelayLine};

pub struct SlowProxy {
    pub address: SocketAddr,
    pub delay: Delay,
    /// The proxy ends when this does.
    alive: Option<Arc<()>>,
}

impl SlowProxy {
    pub fn start(server: SocketAddr) -> Self {
        let (listener, alive) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(()));
        let (address, owner) = (listener.local_addr().unwrap(), Arc::downgrade(&alive));
        let proxy = Self { address, delay: Delay::default(), alive: Some(alive) };
        let delay = proxy.delay.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| owner.strong_count() > 0) {
                let line = DelayLine::new(delay.clone());
                thread::spawn(move || relay(client, server, &line));
            }
        });
        proxy
    }
}

fn relay(client: TcpStream, server: SocketAddr, line: &DelayLine) -> io::Result<()> {
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(server)?));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (answers, asker) = (server.clone(), client.clone());
    thread::spawn(move || {
        for_each_chunk(&answers, |chunk| _ = (&*asker).write_all(chunk));
        asker.shutdown(Shutdown::Both)
    });
    for_each_chunk(&client, |chunk| {
        let (server, chunk) = (server.clone(), chunk.to_vec());
        line.later(move || _ = (&*server).write_all(&chunk));
    });
    line.later(move || _ = server.shutdown(Shutdown::Both));
    Ok(())
}

fn for_each_chunk(mut stream: &TcpStream, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 256 << 10];
    while let Ok(bytes @ 1..) = stream.read(&mut buffer) {
        take(&buffer[..bytes]);
    }
}

impl Drop for SlowProxy {
    fn drop(&mut self) {
        self.alive = None;
        _ = TcpStream::connect(self.address);
    }
}
