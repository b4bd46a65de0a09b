//! A FUSE filesystem that mirrors a folder, and delays each open, read and write. Usage: FOLDER
//! MOUNT-POINT.
//!
//! Each open empties the file's page cache, and each name is a file of its own. It takes a delay
//! in microseconds on each line of standard input, and unmounts at its end.

use std::{
    collections::HashMap,
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use fuser::{
    BsdFileFlags, Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyWrite, Request, TimeOrNow,
    WriteFlags,
};
use stallscope_tests::{Delay, DelayLine};

const CACHED_FOR: Duration = Duration::from_hours(1);

#[derive(Default)]
struct Inodes {
    /// The root's, which is number 1, comes first.
    paths: Vec<PathBuf>,
    numbers: HashMap<PathBuf, INodeNo>,
}

struct Mirror {
    inodes: Mutex<Inodes>,
    line: DelayLine,
}

impl Mirror {
    fn path(&self, inode: INodeNo) -> PathBuf {
        self.inodes.lock().unwrap().paths[inode.0 as usize - 1].clone()
    }

    fn inode(&self, path: &Path) -> INodeNo {
        let Inodes { paths, numbers } = &mut *self.inodes.lock().unwrap();
        *numbers.entry(path.into()).or_insert_with(|| {
            paths.push(path.into());
            INodeNo(paths.len() as u64)
        })
    }

    fn attributes(&self, path: &Path) -> io::Result<FileAttr> {
        let metadata = path.metadata()?;
        Ok(FileAttr {
            ino: self.inode(path),
            size: metadata.len(),
            blocks: metadata.len().div_ceil(512),
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: kind(metadata.is_dir()),
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        })
    }

    fn reply_entry(&self, path: &Path, reply: ReplyEntry) {
        match self.attributes(path) {
            Ok(attributes) => reply.entry(&CACHED_FOR, &attributes, Generation(0)),
            Err(error) => reply.error(error.into()),
        }
    }
}

fn kind(is_folder: bool) -> FileType {
    if is_folder { FileType::Directory } else { FileType::RegularFile }
}

fn for_writing(path: PathBuf) -> io::Result<File> {
    File::options().write(true).open(path)
}

impl Filesystem for Mirror {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        config.set_max_background(256).unwrap();
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.reply_entry(&self.path(parent).join(name), reply);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.attributes(&self.path(inode)) {
            Ok(attributes) => reply.attr(&CACHED_FOR, &attributes),
            Err(error) => reply.error(error.into()),
        }
    }

    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        _: Option<u32>,
        _: Option<u32>,
        _: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        match size.map(|size| for_writing(self.path(inode))?.set_len(size)) {
            Some(Err(error)) => reply.error(error.into()),
            _ => self.getattr(request, inode, None, reply),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let entries = fs::read_dir(self.path(inode)).into_iter().flatten().flatten();
        for (entry, next) in entries.zip(1..).skip(offset as usize) {
            let path = entry.path();
            if reply.add(self.inode(&path), next, kind(path.is_dir()), entry.file_name()) {
                break;
            }
        }
        reply.ok();
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let path = self.path(parent).join(name);
        match fs::create_dir(&path) {
            Ok(()) => self.reply_entry(&path, reply),
            Err(error) => reply.error(error.into()),
        }
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        _: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (from, to) = (self.path(parent).join(name), self.path(new_parent).join(new_name));
        if let Err(error) = fs::rename(&from, &to) {
            return reply.error(error.into());
        }
        let (inode, mut inodes) = (self.inode(&from), self.inodes.lock().unwrap());
        inodes.numbers.remove(&from);
        inodes.numbers.insert(to.clone(), inode);
        inodes.paths[inode.0 as usize - 1] = to;
        reply.ok();
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let path = self.path(parent).join(name);
        let created = File::create(&path).and_then(|_| self.attributes(&path));
        let (handle, flags) = (FileHandle(0), FopenFlags::empty());
        self.line.later(move || match created {
            Ok(attributes) => reply.created(&CACHED_FOR, &attributes, Generation(0), handle, flags),
            Err(error) => reply.error(error.into()),
        });
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.line.later(move || reply.opened(FileHandle(0), FopenFlags::empty()));
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut data = vec![0; bytes as usize];
        let read = File::open(self.path(inode)).and_then(|file| file.read_at(&mut data, offset));
        self.line.later(move || match read {
            Ok(bytes) => reply.data(&data[..bytes]),
            Err(error) => reply.error(error.into()),
        });
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = for_writing(self.path(inode)).and_then(|file| file.write_at(data, offset));
        self.line.later(move || match written {
            Ok(bytes) => reply.written(bytes as u32),
            Err(error) => reply.error(error.into()),
        });
    }
}

fn main() -> io::Result<()> {
    // Ctrl-C must leave this process to unmount.
    rustix::process::setsid()?;
    let [_, folder, mount_point] = &env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: FOLDER MOUNT-POINT")
    };
    let delay = Delay::default();
    let mirror = Mirror { inodes: Mutex::default(), line: DelayLine::new(delay.clone()) };
    mirror.inode(Path::new(folder));
    let _mounted = fuser::spawn_mount(mirror, mount_point, &Config::default())?;
    for line in io::stdin().lines() {
        delay.set(Duration::from_micros(line?.parse().expect("a number")));
    }
    Ok(())
}
