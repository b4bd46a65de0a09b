//! A client that speaks the agent's protocol by hand, and need not keep to it. It is this process, so root.

use std::{
    io::{IoSlice, Read},
    mem::MaybeUninit,
    os::{fd::BorrowedFd, unix::net::UnixStream},
    time::Duration,
};

use rustix::fs::{Mode, OFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::{Value, json};
use stallscope_tests::{Report, UserAgent};

pub struct RawClient(pub UnixStream);

pub fn open_path(path: impl AsRef<std::path::Path>) -> std::os::fd::OwnedFd {
    rustix::fs::open(path.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap()
}

/// With `fields` in place of the usual ones.
pub fn request(fields: Value) -> Value {
    let mut request =
        json!({"version": 1, "has_command": true, "interval": {"secs": 0, "nanos": 100_000_000}});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

impl RawClient {
    pub fn connect(node: &UserAgent) -> Self {
        let socket = UnixStream::connect(node.path("socket")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(socket)
    }

    pub fn send(&self, message: &Value, descriptors: &[BorrowedFd]) {
        let text = message.to_string();
        self.send_bytes(
            &[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat(),
            descriptors,
        );
    }

    pub fn send_bytes(&self, bytes: &[u8], descriptors: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(200))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let sent = sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
        assert_eq!(sent, Ok(bytes.len()));
    }

    pub fn reply(&mut self) -> Report {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut text = vec![0; u32::from_le_bytes(length) as usize];
        self.0.read_exact(&mut text).unwrap();
        Report(serde_json::from_slice(&text).unwrap())
    }

    /// Waits for the trace to end.
    pub fn recording(&self) -> String {
        String::from_utf8(zstd::decode_all(&self.0).unwrap()).unwrap()
    }
}
