//! Finds the other ranks that a holder of a GPU is connected to, whatever its environment says.
//!
//! NCCL and gloo listen on ports that the kernel chose, and connect to such ports. Clients of a
//! store connect to a fixed port, and servers listen on one.

use std::collections::BTreeSet;

use procfs::{
    net::{TcpNetEntry, TcpState},
    process::{FDTarget, Process},
};

use crate::model::{FIRST_EPHEMERAL_PORT, Peers};

/// Of each list.
const MOST_PORTS: usize = 64;

pub fn of_process(pid: u32) -> Option<Peers> {
    let process = Process::new(pid as i32).ok()?;
    let socket = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    let own = BTreeSet::from_iter(process.fd().ok()?.flatten().filter_map(|fd| socket(fd.target)));
    if own.is_empty() {
        return None;
    }
    let all = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
    let is_ephemeral = |entry: &TcpNetEntry| entry.local_address.port() >= FIRST_EPHEMERAL_PORT;
    let sockets =
        Vec::from_iter(all.filter(|entry| own.contains(&entry.inode)).filter(is_ephemeral));
    let listening = sockets.iter().filter(|entry| entry.state == TcpState::Listen);
    let ports =
        BTreeSet::from_iter(listening.map(|entry| entry.local_address.port()).take(MOST_PORTS));
    let (mut local_ports, mut hosts) = (BTreeSet::new(), BTreeSet::new());
    for entry in sockets.iter().filter(|entry| entry.state == TcpState::Established) {
        let (peer, port) = (entry.remote_address.ip().to_canonical(), entry.remote_address.port());
        let is_local = peer.is_loopback() || peer == entry.local_address.ip().to_canonical();
        match (is_local, port >= FIRST_EPHEMERAL_PORT) {
            (_, false) => {}
            (false, true) => _ = hosts.insert(peer),
            (true, true) if ports.contains(&entry.local_address.port()) => {}
            (true, true) => local_ports.extend((local_ports.len() < MOST_PORTS).then_some(port)),
        }
    }
    (!ports.is_empty()).then_some(Peers { ports, local_ports, other_hosts: hosts.len() as u32 })
}
