//! The round-trip times of NVMe/TCP's sockets, through sock_diag(7).

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;
const HEADER_BYTES: usize = 16;
const DIAG_MESSAGE_BYTES: usize = 72;
/// A socket that has been quiet for longer has an old estimate.
const ACTIVE_MS: u32 = 2000;

pub struct Connection {
    source: IpAddr,
    peer: SocketAddr,
    quiet_ms: u32,
    smoothed_us: u32,
    least_us: u32,
}

pub fn connections() -> Vec<Connection> {
    let dumps = [libc::AF_INET, libc::AF_INET6].map(|family| dump(family as u8));
    let log_error = |error: &io::Error| log::debug!("sock_diag: {error}");
    dumps.into_iter().flat_map(|dump| dump.inspect_err(log_error).unwrap_or_default()).collect()
}

/// A field of a controller's `address`, such as `traddr=10.0.0.1,trsvcid=4420`.
fn address_field<'a>(address: &'a str, name: &str) -> Option<&'a str> {
    let value = address.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='))?;
    // A link-local address carries its interface.
    value.split('%').next()
}

/// This node's end of a controller's `address`.
pub fn source_address(address: &str) -> Option<IpAddr> {
    address_field(address, "src_addr").or(address_field(address, "host_traddr"))?.parse().ok()
}

/// The smoothed and the least round trip, over a controller's queues.
pub fn to_controller(connections: &[Connection], address: &str) -> Option<(u64, u64)> {
    let field = |name| address_field(address, name);
    let port = field("trsvcid").unwrap_or("4420").parse().ok()?;
    let peer = SocketAddr::new(field("traddr")?.parse().ok()?, port);
    let source = source_address(address);
    let mut queues = Vec::from_iter(connections.iter().filter(|socket| socket.peer == peer));
    queues.retain(|socket| source.is_none_or(|source| source == socket.source));
    let least_us = queues.iter().map(|queue| queue.least_us).min()?;
    if queues.iter().any(|queue| queue.quiet_ms < ACTIVE_MS) {
        queues.retain(|queue| queue.quiet_ms < ACTIVE_MS);
    }
    let sum_us: u64 = queues.iter().map(|queue| u64::from(queue.smoothed_us)).sum();
    Some((sum_us / queues.len() as u64, least_us.into()))
}

fn dump(family: u8) -> io::Result<Vec<Connection>> {
    let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
    let socket = net::socket_with(AddressFamily::NETLINK, kind, flags, Some(netlink::SOCK_DIAG))?;
    // `struct nlmsghdr`, then `struct inet_diag_req_v2`.
    let mut request = [0u8; 72];
    request[..4].copy_from_slice(&72u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[16..19].copy_from_slice(&[family, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1)]);
    request[20..24].copy_from_slice(&ESTABLISHED.to_ne_bytes());
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut connections, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(length) = field(rest, 0).map(u32::from_ne_bytes) {
            // Any other type ends the dump, or is an error.
            let is_socket = field(rest, 4) == Some(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
            let message = rest.get(HEADER_BYTES..length as usize).filter(|_| is_socket);
            let Some(message) = message else { return Ok(connections) };
            connections.extend(parse(message));
            rest = rest.get((length as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// `struct inet_diag_msg`, then attributes, of which one is `struct tcp_info`.
fn parse(message: &[u8]) -> Option<Connection> {
    let address = |at: usize| match i32::from(*message.first()?) {
        libc::AF_INET => field::<4>(message, at).map(IpAddr::from),
        _ => field::<16>(message, at).map(IpAddr::from),
    };
    let mut attributes = message.get(DIAG_MESSAGE_BYTES..)?;
    while u16::from_ne_bytes(field(attributes, 2)?) != INET_DIAG_INFO {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        attributes = attributes.get(length.max(4).next_multiple_of(4)..)?;
    }
    let info = |at: usize| field(attributes, 4 + at).map(u32::from_ne_bytes);
    Some(Connection {
        source: address(8)?,
        peer: SocketAddr::new(address(24)?, u16::from_be_bytes(field(message, 6)?)),
        quiet_ms: info(52)?,
        smoothed_us: info(68)?,
        least_us: info(148)?,
    })
}

fn field<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<[u8; BYTES]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn finds_a_connection_by_a_controllers_address() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let address = format!("traddr=127.0.0.1,trsvcid={}", listener.local_addr().unwrap().port());
        let connections = connections();
        let (smoothed_us, least_us) =
            to_controller(&connections, &format!("{address},src_addr=127.0.0.1")).unwrap();
        // The handshake is the only measurement so far.
        assert!(least_us > 0 && smoothed_us == least_us, "{smoothed_us} and {least_us}");
        assert_eq!(to_controller(&connections, &format!("{address},src_addr=127.0.0.9")), None);
    }
}
