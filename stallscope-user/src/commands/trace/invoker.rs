//! The user who ran sudo, for whom the COMMAND runs and files are written.

use std::{env, ffi::CString, fs::File, io, os::unix::fs::fchown};

use nix::unistd::{self, User, getgrouplist, setfsgid, setfsuid};
use rustix::{
    fs::{Mode, OFlags},
    path::Arg,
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

    /// The calling thread keeps the user's groups afterwards, which mean nothing to root.
    fn with_file_access<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        set_thread_groups(&self.groups)?;
        let (gid, uid) = (setfsgid(self.gid.into()), setfsuid(self.uid.into()));
        let result = call();
        setfsuid(uid);
        setfsgid(gid);
        result
    }
}

#[derive(Clone, Copy)]
pub struct Opening {
    pub must_be_new: bool,
    /// Of a new file, before the umask.
    pub mode: u32,
}

/// Opens a file for writing, without emptying it. A new one belongs to the invoker. With a `&CStr`,
/// it is safe between fork and exec.
pub fn open(
    invoker: Option<&Invoker>,
    path: impl Arg + Copy,
    opening: Opening,
) -> io::Result<File> {
    let open = |must_be_new| {
        let mut flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
        flags.set(OFlags::EXCL, must_be_new);
        io::Result::Ok(File::from(rustix::fs::open(path, flags, Mode::from(opening.mode))?))
    };
    let Some(invoker) = invoker else { return open(opening.must_be_new) };
    // As the user first: root may not write to a home directory on NFS.
    if let Ok(file) = invoker.with_file_access(|| open(opening.must_be_new)) {
        return Ok(file);
    }
    match open(true) {
        Ok(file) => fchown(&file, Some(invoker.uid), Some(invoker.gid)).map(|()| file),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => open(opening.must_be_new),
        Err(error) => Err(error),
    }
}
