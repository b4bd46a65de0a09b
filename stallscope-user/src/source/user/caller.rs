//! Who is at the other end of the agent's socket, as the kernel says.

use std::{
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::MetadataExt, net::UnixStream},
    },
};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerPidfd};
use procfs::process::Status;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::sockopt::socket_peercred,
    process::{PidfdFlags, pidfd_open},
};
use stallscope_common::Credentials;

use crate::source::sysfs::of_process;

pub struct Caller {
    pub pid: u32,
    pub credentials: Credentials,
    pub pidfd: OwnedFd,
}

impl Caller {
    /// It holds only if `pidfd` is still alive afterwards.
    pub fn of(socket: &UnixStream) -> Result<Self> {
        let peer = socket_peercred(socket)?;
        let pidfd = match getsockopt(socket, PeerPidfd) {
            // Before Linux 6.5.
            Err(nix::Error::ENOPROTOOPT) => pidfd_open(peer.pid, PidfdFlags::empty())?,
            pinned => pinned?,
        };
        let (pid, uid, gid) = (peer.pid.as_raw_pid() as u32, peer.uid.as_raw(), peer.gid.as_raw());
        let status = of_process::<Status>(pid, "status")?;
        ensure!(
            [status.ruid, status.euid, status.suid] == [uid; 3]
                && [status.rgid, status.egid, status.sgid] == [gid; 3],
            "its real, effective and saved ids differ"
        );
        let namespace =
            |kind| io::Result::Ok(fs::metadata(format!("/proc/{pid}/ns/{kind}"))?.ino());
        let credentials = Credentials {
            uid,
            gid,
            capabilities_low: status.capprm as u32,
            capabilities_high: (status.capprm >> 32) as u32,
            user_namespace: namespace("user")? as u32,
            pid_namespace: namespace("pid")? as u32,
            pid_level: status.nspid.context("the kernel has no PID namespaces")?.len() as u32 - 1,
        };
        Ok(Self { pid, credentials, pidfd })
    }
}

/// The process that is never selected, and whose new child is the COMMAND.
pub fn tracer_pid(caller: Option<&Caller>) -> u32 {
    caller.map_or(std::process::id(), |caller| caller.pid)
}

pub fn is_pidfd(descriptor: &OwnedFd) -> bool {
    let kind =
        fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).unwrap_or_default();
    kind.to_str().is_some_and(|kind| kind == "anon_inode:[pidfd]" || kind.starts_with("pidfd:"))
}

/// In this process's namespace. None if the descriptor is no pidfd, or its process has exited.
pub fn live_pid(pidfd: &OwnedFd) -> Option<u32> {
    let descriptor = is_pidfd(pidfd).then(|| pidfd.as_raw_fd())?;
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    let pid = info.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    let exits = poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default()));
    (exits == Ok(0)).then_some(pid)
}
