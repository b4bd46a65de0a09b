//! The bytes on the followed processes' TCP connections, and how soon each answer begins.

use aya_ebpf::{macros::map, maps::LruHashMap};
use stallscope_common::{Access, State, ThreadCells, Wait, WaitRecord, wait_flags::TRANSFER};

use crate::{
    hash::mix,
    kernel::{Socket, Untyped, now_ns},
    memory::passed_ref,
    names::name_peer,
    output::send_to_ring,
};

/// A new connection's window admits no more before its first read.
const FIRST_WINDOW_BYTES: u64 = 128 << 10;

#[repr(C)]
#[derive(Clone, Copy)]
struct Reported {
    bytes: u64,
    sent_at_us: u64,
}

#[map]
static CONNECTIONS: LruHashMap<u64, Reported> = LruHashMap::with_max_entries(1 << 14, 0);

/// Call as the thread reads from the socket. With the ring full, the next read makes up for it.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn note_transfer(thread: *const ThreadCells, socket: u64) -> u32 {
    let (Some(thread), socket) = (passed_ref(thread), Socket(Untyped(socket))) else { return 0 };
    let (access, bytes) = if socket.is_download() {
        (Access::Read, socket.received_bytes())
    } else if socket.is_upload() && socket.is_client() {
        (Access::Write, socket.sent_bytes())
    } else {
        return 0;
    };
    // The address alone is used again for the next connection.
    let key = mix(mix(access as u64, socket.0.0), socket.ports().into());
    let now = Reported { bytes, sent_at_us: socket.sent_at_us() };
    // SAFETY: the copy may be torn only if two threads read one connection at once.
    let before = match unsafe { CONNECTIONS.get(key) } {
        Some(before) if before.bytes == bytes => return 0,
        Some(before) if before.bytes < bytes => *before,
        _ if socket.received_bytes() <= FIRST_WINDOW_BYTES => Reported { bytes: 0, sent_at_us: 0 },
        // It was in use before the attach.
        _ => now,
    };
    let is_answer = now.sent_at_us != before.sent_at_us && now.sent_at_us != 0;
    let waited_us = socket.active_at_us().saturating_sub(now.sent_at_us).max(1);
    let record = WaitRecord {
        owner: thread.owner.get(),
        ended_ns: now_ns(),
        length_ns: if is_answer { 1000 * waited_us } else { 0 },
        wait: Wait {
            name: name_peer(socket.0.0),
            bytes: (bytes - before.bytes).min(u32::MAX.into()) as u32,
            state: State::Socket as u8,
            access: access as u8,
            flags: TRANSFER,
            ..Wait::default()
        },
    };
    if send_to_ring(&record) {
        _ = CONNECTIONS.insert(key, now, 0);
    }
    0
}
