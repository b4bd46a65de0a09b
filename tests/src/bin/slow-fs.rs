//! A FUSE filesystem of zeroes, whose operations take a set time.
//!
//! `disk` passes the page cache by, `cached` does not, and each number names a small file. It
//! takes the lines of `main` on standard input, and unmounts at its end.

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
    InitFlags, IoctlFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEntry,
    ReplyIoctl, ReplyOpen, ReplyWrite, Request, WriteFlags,
};

const CACHED_FOR: Duration = Duration::from_hours(1);
const SPIKE: Duration = Duration::from_millis(500);

const DISK: INodeNo = INodeNo(2);
const CACHED: INodeNo = INodeNo(3);
const FIRST_SMALL: u64 = 4;

#[derive(Clone, Copy)]
enum Pace {
    /// With what multiplies the delay.
    Data(f64),
    /// With when its bytes have passed.
    Limited(Instant),
    Metadata,
    Spike,
}

struct Pending {
    arrived: Instant,
    pace: Pace,
    answer: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct State {
    delay: Duration,
    metadata_delay: Duration,
    variation: Option<fastrand::Rng>,
    spike_every: u64,
    reads: u64,
    bytes_per_s: u64,
    busy_until: Option<Instant>,
    waiting: Vec<Pending>,
}

impl State {
    fn next_read(&mut self, bytes: u32) -> Pace {
        self.reads += 1;
        if self.bytes_per_s != 0 {
            let start = self.busy_until.max(Some(Instant::now())).unwrap();
            let length = Duration::from_secs_f64(f64::from(bytes) / self.bytes_per_s as f64);
            return Pace::Limited(*self.busy_until.insert(start + length));
        }
        if self.reads.is_multiple_of(self.spike_every) {
            return Pace::Spike;
        }
        Pace::Data(self.variation.as_mut().map_or(1.0, |random| match random.u8(..20) {
            0 => 2.0 + 2.0 * random.f64(),
            _ => 2f64.powf(random.f64() + random.f64() - 1.0),
        }))
    }
}

#[derive(Clone, Default)]
struct SlowFs(Arc<(Mutex<State>, Condvar)>);

impl SlowFs {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.0.lock().unwrap());
        self.0.1.notify_one();
    }

    fn later(&self, pace: impl FnOnce(&mut State) -> Pace, answer: impl FnOnce() + Send + 'static) {
        self.change(|state| {
            let pace = pace(state);
            state.waiting.push(Pending { arrived: Instant::now(), pace, answer: Box::new(answer) });
        });
    }

    fn answer_when_due(&self) {
        let mut state = self.0.0.lock().unwrap();
        loop {
            let (delay, metadata_delay, now) = (state.delay, state.metadata_delay, Instant::now());
            let due = |pending: &Pending| match pending.pace {
                Pace::Data(luck) => pending.arrived + delay.mul_f64(luck),
                Pace::Limited(passed) => passed + delay,
                Pace::Metadata => pending.arrived + metadata_delay,
                Pace::Spike => pending.arrived + SPIKE,
            };
            for pending in state.waiting.extract_if(.., |pending| due(pending) <= now) {
                (pending.answer)();
            }
            let pause =
                state.waiting.iter().map(due).min().map_or(CACHED_FOR, |due| due - Instant::now());
            state = self.0.1.wait_timeout(state, pause).unwrap().0;
        }
    }
}

fn attributes(inode: INodeNo) -> FileAttr {
    let size = if inode.0 >= FIRST_SMALL { 1 << 20 } else { 4 << 30 };
    FileAttr {
        ino: inode,
        size,
        blocks: size / 512,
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
        config
            .add_capabilities(InitFlags::FUSE_ASYNC_DIO | InitFlags::FUSE_PARALLEL_DIROPS)
            .unwrap();
        config.set_max_background(256).unwrap();
        Ok(())
    }

    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found =
            |reply: ReplyEntry, inode| reply.entry(&CACHED_FOR, &attributes(inode), Generation(0));
        match (name.to_str(), name.to_string_lossy().parse::<u32>()) {
            (Some("disk"), _) => found(reply, DISK),
            (Some("cached"), _) => found(reply, CACHED),
            (_, Ok(number)) => self.later(
                |_| Pace::Metadata,
                move || found(reply, INodeNo(FIRST_SMALL + u64::from(number))),
            ),
            _ => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&CACHED_FOR, &attributes(inode));
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let caching = if inode == CACHED {
            FopenFlags::FOPEN_KEEP_CACHE
        } else {
            FopenFlags::FOPEN_DIRECT_IO
        };
        self.later(|_| Pace::Metadata, move || reply.opened(FileHandle(0), caching));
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
        self.later(|state| state.next_read(bytes), move || reply.data(&vec![0; bytes as usize]));
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let bytes = data.len() as u32;
        self.later(|_| Pace::Data(1.0), move || reply.written(bytes));
    }

    /// Stands in for a transfer by nvidia-fs.
    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        request: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        if (request >> 8) as u8 != b't' {
            return reply.error(Errno::ENOTTY);
        }
        self.later(|_| Pace::Data(1.0), move || reply.ioctl(0, &[]));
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
    thread::spawn(move || server.answer_when_due());
    for line in io::stdin().lines() {
        let line = line?;
        let (name, value) = line.split_once(' ').expect("a name and a number");
        let value = value.parse().expect("a number");
        filesystem.change(|state| match name {
            "delay-us" => state.delay = Duration::from_micros(value),
            "metadata-delay-us" => state.metadata_delay = Duration::from_micros(value),
            "vary-by-seed" => state.variation = Some(fastrand::Rng::with_seed(value)),
            "bytes-per-s" => state.bytes_per_s = value,
            "spike-every" => state.spike_every = value,
            _ => panic!("unknown setting {name}"),
        });
    }
    Ok(())
}
