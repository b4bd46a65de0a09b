//! What a client and the agent say to each other.
//!
//! A message is its length in four bytes, then JSON. Its descriptors come with its first byte. The
//! client sends a `Request`, and the agent a `Reply` and then a recording. Meanwhile the client
//! sends `Update`s, and it ends the trace by closing its half of the socket.

use std::{
    collections::BTreeSet,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::caller::is_pidfd;
use crate::model::{DeviceId, OwnerId};
use crate::source::{
    clock::Clock,
    cuda::{elf::Entry, search::Ranks},
};

/// A client from pip can be of another release than the agent. A new field needs only a default.
pub const VERSION: u32 = 1;
pub const LARGEST_MESSAGE_BYTES: usize = 64 << 10;
pub const MOST_DESCRIPTORS: usize = 64;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

/// It names no file, so that the agent has none to open.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub version: u32,
    /// As the client knows them, only for messages. Each comes with a pidfd.
    pub pids: Vec<u32>,
    pub jobs: Vec<String>,
    pub gpus: Vec<String>,
    pub devices: BTreeSet<DeviceId>,
    pub has_command: bool,
    pub description: String,
    pub interval: Duration,
    pub duration: Option<Duration>,
}

/// The error is for the user.
pub type Reply = Result<Accepted, String>;

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub clock: Clock,
    pub probes_cuda: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Watch {
        processes: Vec<OwnerId>,
        ranks: Ranks,
    },
    /// It comes with the library's descriptor, which is `O_PATH`.
    Library {
        rank: OwnerId,
        entries: Vec<Entry>,
    },
}

/// Tells a client why it gets no trace. It may have gone already.
pub fn refuse(socket: &UnixStream, reason: String) {
    _ = send(socket, &Reply::Err(reason), &[]);
}

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let (text, mut space) = (serde_json::to_vec(message)?, [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::ArgumentListTooLong.into());
    }
    let bytes = [&(text.len() as u32).to_le_bytes()[..], &text].concat();
    let sent = rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&bytes[sent..])
}

/// None at the end.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let first = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    if first.bytes == 0 {
        return Ok(None);
    }
    let rights = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    let is_path =
        |file: &OwnedFd| fcntl_getfl(file).is_ok_and(|flags| flags.contains(OFlags::PATH));
    let (descriptors, open): (Vec<_>, Vec<_>) =
        rights.flatten().partition(|one| is_path(one) || is_pidfd(one));
    if !open.is_empty() {
        // Closing one can wait for ever on the sender's FUSE server, and the probes have to go first.
        std::mem::forget(open);
        bail!("a descriptor is neither a pidfd nor O_PATH");
    }
    ensure!(
        descriptors.len() <= MOST_DESCRIPTORS && !first.flags.contains(ReturnFlags::CTRUNC),
        "a message has over {MOST_DESCRIPTORS} descriptors"
    );
    socket.read_exact(&mut length[first.bytes..])?;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(
        length <= LARGEST_MESSAGE_BYTES,
        "a message has over {} KiB",
        LARGEST_MESSAGE_BYTES >> 10
    );
    let mut text = vec![0; length];
    socket.read_exact(&mut text)?;
    Ok(Some((serde_json::from_slice(&text)?, descriptors)))
}
