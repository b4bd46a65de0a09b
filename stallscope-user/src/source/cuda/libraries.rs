//! Finds the libraries to probe among the files that a process has mapped. Any of this can block.
//!
//! This process holds them only as `O_PATH`. Even closing a file that is really open waits for a
//! FUSE server.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use procfs::{
    ProcError, ProcResult,
    process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps},
};
use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, statx};

use super::{elf::Entry, functions::Family};
use crate::source::{
    helpers::{Question, ask},
    sysfs::{file_name, of_process},
};

/// Several times as many as libcuda has.
const MOST_ENTRIES: usize = 256;

/// A file's device and inode, as a process's maps give them.
pub type FileId = ((i32, i32), u64);

pub struct Library {
    pub id: FileId,
    pub name: String,
    pub file: Arc<File>,
    pub entries: Vec<Entry>,
}

/// A library's name, and what could be read of it.
pub type Found = (String, Result<Library>);

/// A part of a file that a process runs.
struct Code {
    pid: u32,
    map: MemoryMap,
    path: String,
}

impl Code {
    fn all_of(pid: u32) -> ProcResult<impl Iterator<Item = Self>> {
        let maps = of_process::<MemoryMaps>(pid, "maps")?.into_iter();
        Ok(maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)).filter_map(move |map| {
            let MMapPath::Path(path) = &map.pathname else { return None };
            Some(Self { pid, path: path.to_string_lossy().into_owned(), map })
        }))
    }

    fn id(&self) -> FileId {
        (self.map.dev, self.map.inode)
    }

    fn name(&self) -> String {
        file_name(Path::new(&self.path))
    }

    fn may_have_functions(&self) -> bool {
        Family::ALL.iter().any(|family| family.may_be_in(&self.name()))
    }

    /// The very file, even after an upgrade has replaced it. That takes `CAP_SYS_ADMIN`.
    fn mapped_file(&self) -> io::Result<File> {
        let (start, end) = self.map.address;
        open_path(format!("/proc/{}/map_files/{start:x}-{end:x}", self.pid))
    }

    fn file(&self) -> io::Result<File> {
        let by_path = |_| open_path(format!("/proc/{}/root{}", self.pid, self.path));
        let file = self.mapped_file().or_else(by_path)?;
        // The process can have put a device or a pipe at the path, which must not be opened.
        cached_status(&file).map(|_| file)
    }

    /// Without `entries`, it reads them.
    fn library(&self, file: File, entries: Option<Vec<Entry>>) -> Result<Library> {
        let entries =
            entries.map_or_else(|| ask(Question::Entries, self.name(), Some(&file)), Ok)?;
        Ok(Library { id: self.id(), name: self.name(), file: Arc::new(file), entries })
    }
}

fn open_path(path: String) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Of a regular file. It asks no server.
fn cached_status(file: &File) -> io::Result<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::UID;
    let status = statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)?;
    let is_regular = FileType::from_raw_mode(status.stx_mode.into()).is_file();
    is_regular.then_some(status).ok_or(io::ErrorKind::InvalidData.into())
}

/// Those of the process's libraries that are not `known`. None if it has exited.
pub fn find(pid: u32, known: &mut Vec<FileId>) -> ProcResult<Option<Vec<Found>>> {
    let (mut found, all) = match Code::all_of(pid) {
        Err(denied @ ProcError::PermissionDenied(_)) => return Err(denied),
        all => (Vec::new(), Vec::from_iter(all.into_iter().flatten())),
    };
    for code in all.iter().filter(|code| code.may_have_functions()) {
        if !known.contains(&code.id()) {
            known.push(code.id());
            let library = code.file().map_err(Into::into).and_then(|file| code.library(file, None));
            found.push((code.name(), library));
        }
    }
    Ok((!all.is_empty()).then_some(found))
}

/// Checks a library that the user `uid` has read for one of their own processes.
pub fn check_offer(pid: u32, uid: u32, offered: &File, entries: Vec<Entry>) -> Result<Library> {
    let identity = |status: &Statx| (status.stx_dev_major, status.stx_dev_minor, status.stx_ino);
    let wanted = cached_status(offered).context("it is no regular file")?;
    ensure!(entries.len() <= MOST_ENTRIES, "it has over {MOST_ENTRIES} functions to probe");
    let mut mapped = Code::all_of(pid)?.filter(Code::may_have_functions).filter_map(|code| {
        let file = code.mapped_file().ok()?;
        (identity(&cached_status(&file).ok()?) == identity(&wanted)).then_some((code, file))
    });
    let (code, file) = mapped.next().context("the rank has not mapped it as a CUDA library")?;
    // A probe within an instruction changes what the code does, and it stays through the exec of a
    // setuid program. So a user chooses the offsets only in a file that they could rewrite anyway.
    code.library(file, (wanted.stx_uid == uid).then_some(entries))
}

/// The file and the offset of an instruction. None unless it has come from a file.
pub fn locate(pid: u32, address: u64) -> Option<(File, u64)> {
    let holds = |code: &Code| (code.map.address.0..code.map.address.1).contains(&address);
    let code = Code::all_of(pid).ok()?.find(holds)?;
    Some((code.file().ok()?, address - code.map.address.0 + code.map.offset))
}

pub fn is_call_site(file: &File, offset: u64) -> bool {
    ask(Question::IsCallSite, offset.to_string(), Some(file)).unwrap_or(false)
}
