//! A rank that calls libcuda, libnccl and libcufile. The ordinary library search finds those.

use std::{
    ffi::{CStr, c_void},
    fs::File,
    io, mem,
    os::fd::AsRawFd,
    panic,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use rustix::process::{Signal, set_parent_process_death_signal};

#[derive(Parser)]
struct Job {
    /// Do not train, but make a known set of calls for each line of standard input
    #[arg(long)]
    known_calls: bool,
    #[arg(long, default_value_t = 0)]
    rank: usize,
    #[arg(long, default_value_t = 1)]
    ranks: usize,
    /// In each step
    #[arg(long, default_value_t = 4)]
    launches: usize,
    #[arg(long, default_value = "5ms", value_parser = humantime::parse_duration)]
    kernel: Duration,
    /// The work before each launch
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    work: Duration,
    #[arg(long, default_value_t = 0)]
    copy_bytes: usize,
    #[arg(long)]
    pinned: bool,
    /// A pause before each step
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    late: Duration,
    /// A file of `slow-fs`, of which each step reads 1 MiB through cuFile
    #[arg(long)]
    cufile: Option<PathBuf>,
    /// Every second read ends in an exception
    #[arg(long)]
    throws: bool,
}

/// Takes up to eight integers or pointers.
#[derive(Clone, Copy)]
struct Function(
    extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> i32,
);

impl Function {
    fn named(name: &CStr) -> Self {
        // SAFETY: the name ends in a zero, and the function is called as C's are.
        let found = unsafe {
            mem::transmute::<*mut c_void, Option<_>>(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
        };
        Self(found.unwrap_or_else(|| panic!("{name:?} is missing")))
    }

    /// Inlined, so that a caller can have a call instruction of its own, as a linked program has.
    #[inline(always)]
    fn call(self, arguments: &[usize]) {
        let [a, b, c, d, e, f, g, h] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.0(a, b, c, d, e, f, g, h);
    }
}

fn call(name: &CStr, arguments: &[usize]) {
    Function::named(name).call(arguments);
}

fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

/// The double's own.
#[repr(C)]
struct FileHandle {
    file: i32,
    device: i32,
    may_throw: Option<extern "C-unwind" fn()>,
}

extern "C-unwind" fn throw() {
    panic::resume_unwind(Box::new(()));
}

fn main() {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    for library in [c"libcuda.so.1", c"libnccl.so.2", c"libcufile.so.0"] {
        // SAFETY: the name ends in a zero.
        let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        assert!(!handle.is_null(), "cannot load {library:?}");
    }
    let (job, mut unused) = (Job::parse(), 0_usize);
    call(c"cuDevicePrimaryCtxRetain", &[(&raw mut unused).expose_provenance(), job.rank]);
    if job.ranks > 1 {
        call(c"ncclCommInitRank", &[0, job.ranks, job.rank]);
    }
    if job.known_calls {
        println!("loaded");
        return io::stdin().lines().for_each(|_| known_calls());
    }
    train(&job);
}

/// tests/kernel/cuda.rs has their sums.
fn known_calls() {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let gpu = unsafe {
        mmap_anonymous(std::ptr::null_mut(), 4096, ProtFlags::empty(), MapFlags::PRIVATE)
    };
    let (gpu, buffer) = (gpu.unwrap() as usize, [1_u8; 64]);
    let host = address(&buffer);
    for name in [c"cuLaunchKernel", c"cuLaunchKernel_ptsz", c"cuLaunchKernelEx", c"cuGraphLaunch"] {
        call(name, &[]);
    }
    call(c"cuMemcpyHtoDAsync_v2", &[gpu, host, 1]);
    call(c"cuMemcpyHtoD_v2", &[gpu, host, 10]);
    call(c"cuMemcpyAsync", &[gpu, host, 100]);
    call(
        c"cuMemcpyBatchAsync_v2",
        &[address(&[gpu; 2]), address(&[host; 2]), address(&[1000_usize, 10_000]), 2],
    );
    call(c"cuMemcpyDtoHAsync_v2", &[host, gpu, 2]);
    call(c"cuMemcpyAsync", &[host, gpu, 20]);
    call(c"cuMemcpyAsync", &[gpu, gpu, 3]);
    for name in [
        c"cuStreamSynchronize",
        c"cuEventSynchronize",
        c"cuCtxSynchronize",
        c"ncclAllReduce",
        c"ncclAllGather",
        c"ncclSend",
    ] {
        call(name, &[]);
    }
    call(c"cuFileRead", &[0, gpu, 4]);
    call(c"cuFileReadAsync", &[0, gpu, address(&40_usize)]);
    // Each is a `CUfileIOParams_t`.
    let batch = |opcode: usize| [400, 4000].map(|size| [1, gpu, 0, 0, size, 0, opcode, 0]);
    call(c"cuFileBatchIOSubmit", &[0, 2, address(&batch(0))]);
    call(c"cuFileWrite", &[0, gpu, 5]);
    call(c"cuFileBatchIOSubmit", &[0, 2, address(&batch(1))]);
    println!("called");
}

/// It goes by the clock, since a virtual CPU's speed varies by more than a trace costs. A gap
/// between two readings is an interruption, in which no work gets done.
fn work(mut left: Duration) {
    const SHORTEST_INTERRUPTION: Duration = Duration::from_nanos(250);
    let mut read = Instant::now();
    while !left.is_zero() {
        let before = mem::replace(&mut read, Instant::now());
        left = left.saturating_sub(SHORTEST_INTERRUPTION.min(read - before));
    }
}

fn train(job: &Job) {
    let (mut host, launch) = (address(job), Function::named(c"cuLaunchKernel"));
    if job.pinned {
        call(c"cuMemHostAlloc", &[(&raw mut host).expose_provenance(), 64]);
    }
    let open = |path: PathBuf| File::open(path).unwrap();
    let files = job.cufile.clone().map(|path| [path.with_file_name("cached"), path].map(open));
    for step in 0_u64.. {
        thread::sleep(job.late);
        if let Some([device, file]) = &files {
            let may_throw = (job.throws && step % 2 == 1).then_some(throw as _);
            let handle =
                FileHandle { file: file.as_raw_fd(), device: device.as_raw_fd(), may_throw };
            let read = Function::named(c"cuFileRead");
            let read = panic::catch_unwind(|| read.call(&[address(&handle), 0, 1 << 20]));
            assert_eq!(read.is_err(), may_throw.is_some());
        }
        if job.copy_bytes != 0 {
            call(c"cuMemcpyHtoDAsync_v2", &[0, host, job.copy_bytes]);
            call(c"cuStreamSynchronize", &[]);
        }
        for _ in 0..job.launches {
            work(job.work);
            launch.call(&[job.kernel.as_nanos() as usize]);
        }
        if job.ranks > 1 {
            call(c"ncclAllReduce", &[]);
        }
        call(c"cuStreamSynchronize", &[]);
    }
}
