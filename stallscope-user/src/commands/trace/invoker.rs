//! The user who ran sudo, for whom the COMMAND runs and files are written.

use std::{
    env,
    ffi::CString,
    fs::File,
    io,
    os::unix::fs::{OpenOptionsExt, fchown},
    path::Path,
    thread,
};

use nix::unistd::{self, User, getgrouplist};
use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

#[derive(Clone)]
pub struct Invoker {
    uid: u32,
    gid: u32,
    groups: Vec<Gid>,
    /// None if the user database has no such user, as in a container.
    pub account: Option<User>,
}

impl Invoker {
    pub fn under_sudo() -> Option<Self> {
        let id = |name: &str| env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let (uid, gid) =
            (id("SUDO_UID").filter(|&uid| uid != 0 && geteuid().is_root())?, id("SUDO_GID")?);
        let account = User::from_uid(unistd::Uid::from_raw(uid)).ok().flatten();
        let name = account.as_ref().and_then(|account| CString::new(account.name.as_str()).ok());
        let groups = name.and_then(|name| getgrouplist(&name, unistd::Gid::from_raw(gid)).ok());
        let groups = groups.iter().flatten().map(|group| Gid::from_raw(group.as_raw())).collect();
        Some(Self { uid, gid, groups, account })
    }

    /// Makes the calling thread this user for good. It is safe between fork and exec.
    pub fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(uid, uid, uid)?)
    }
}

#[derive(Clone, Copy)]
pub struct Opening {
    pub must_be_new: bool,
    /// Of a new file, before the umask.
    pub mode: u32,
}

/// Opens a file for writing, without emptying it. A new one belongs to the invoker.
pub fn open(invoker: Option<&Invoker>, path: &Path, opening: Opening) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(opening.mode);
    let open = || options.clone().create_new(opening.must_be_new).open(path);
    let Some(invoker) = invoker else { return open() };
    // As the user first: root may not write to a home directory on NFS.
    let as_user =
        thread::scope(|threads| threads.spawn(|| invoker.assume().and_then(|()| open())).join());
    if let Ok(Ok(file)) = as_user {
        return Ok(file);
    }
    match options.clone().create_new(true).open(path) {
        Ok(file) => fchown(&file, Some(invoker.uid), Some(invoker.gid)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open(),
        Err(error) => Err(error),
    }
}
