//! A FUSE filesystem with one file of zeroes, `disk`, whose reads take a set time.
//!
//! It takes `delay MICROSECONDS` and `vary 1` on standard input, and unmounts at its end.

use std::{
    env,
    ffi::OsStr,
    io,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEntry, ReplyOpen,
    Request,
};

const SIZE: u64 = 4 << 30;
const CACHED_FOR: Duration = Duration::from_hours(1);

struct Read {
    arrived: Instant,
    /// Multiplies the delay.
    luck: f64,
    bytes: usize,
    reply: ReplyData,
}

#[derive(Default)]
struct State {
    delay: Duration,
    variation: Option<fastrand::Rng>,
    waiting: Vec<Read>,
}

#[derive(Clone, Default)]
struct SlowFs(Arc<(Mutex<State>, Condvar)>);

impl SlowFs {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_one();
    }

    fn answer_reads(&self) {
        let mut state = self.0.0.lock().unwrap();
        loop {
            let (delay, now) = (state.delay, Instant::now());
            let due = |read: &Read| read.arrived + delay.mul_f64(read.luck);
            for read in state.waiting.extract_if(.., |read| due(read) <= now) {
                read.reply.data(&vec![0; read.bytes]);
            }
            let pause =
                state.waiting.iter().map(due).min().map_or(CACHED_FOR, |due| due - Instant::now());
            state = self.0.1.wait_timeout(state, pause).unwrap().0;
        }
    }
}

fn attributes(inode: INodeNo) -> FileAttr {
    FileAttr {
        ino: inode,
        size: SIZE,
        blocks: SIZE / 512,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if inode == INodeNo::ROOT { FileType::Directory } else { FileType::RegularFile },
        perm: 0o755,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 4096,
    }
}

impl Filesystem for SlowFs {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        config.add_capabilities(InitFlags::FUSE_ASYNC_DIO).unwrap();
        config.set_max_background(256).unwrap();
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if name == "disk" {
            reply.entry(&CACHED_FOR, &attributes(INodeNo(2)), Generation(0))
        } else {
            reply.error(Errno::ENOENT)
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&CACHED_FOR, &attributes(inode));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        bytes: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.change(|state| {
            let luck = state.variation.as_mut().map_or(1.0, |random| match random.u8(..20) {
                0 => 2.0 + 2.0 * random.f64(),
                _ => 2f64.powf(random.f64() + random.f64() - 1.0),
            });
            state.waiting.push(Read {
                arrived: Instant::now(),
                luck,
                bytes: bytes as usize,
                reply,
            });
        });
    }
}

fn main() -> io::Result<()> {
    // Ctrl-C in the demo reaches this process too, but the loop device has to go first.
    rustix::process::setsid()?;
    let filesystem = SlowFs::default();
    let _mounted = fuser::spawn_mount(
        filesystem.clone(),
        env::args_os().nth(1).expect("a mount point"),
        &Config::default(),
    )?;
    let server = filesystem.clone();
    thread::spawn(move || server.answer_reads());
    for line in io::stdin().lines() {
        match line?.split_once(' ').map(|(name, value)| (name, value.parse::<u64>())) {
            Some(("delay", Ok(delay_us))) => {
                filesystem.change(|state| state.delay = Duration::from_micros(delay_us))
            }
            Some(("vary", Ok(seed))) => {
                filesystem.change(|state| state.variation = Some(fastrand::Rng::with_seed(seed)))
            }
            _ => panic!("expected `delay MICROSECONDS` or `vary SEED`"),
        }
    }
    Ok(())
}
