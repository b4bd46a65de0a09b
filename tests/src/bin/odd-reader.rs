//! Readers that confuse a tracer that goes by names, PIDs or sleep states. Usage: MODE SOURCE.

use std::{
    env,
    ffi::CString,
    fs::OpenOptions,
    io::{self, Read, Write},
    mem::MaybeUninit,
    net::TcpStream,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    ptr, thread,
    time::Duration,
};

use io_uring::{IoUring, opcode, types};
use rustix::event::epoll;
use stallscope_tests::SlowServer;

#[repr(align(4096))]
struct Block([u8; 4096]);

fn read(device: &str, first: u64, count: u64) {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(device).unwrap();
    let mut block = Block([0; 4096]);
    // Every other block, so that no two reads merge.
    (first..first + count)
        .for_each(|index| file.read_exact_at(&mut block.0, 2 * index * 4096).unwrap());
}

/// Runs `work` in a child with the given PID, or any, and returns the PID when it has exited.
fn in_child(pid: Option<libc::pid_t>, work: impl FnOnce()) -> libc::pid_t {
    let (exit_signal, set_tid) =
        (libc::SIGCHLD as u64, pid.as_ref().map_or(0, |pid| ptr::from_ref(pid) as u64));
    // `struct clone_args`
    let arguments: [u64; 10] = [0, 0, 0, 0, exit_signal, 0, 0, 0, set_tid, pid.is_some().into()];
    // SAFETY: this process has one thread, so the call is an ordinary fork.
    unsafe {
        match libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) as libc::pid_t {
            0 => {
                work();
                libc::_exit(0)
            }
            child => {
                assert!(child > 0, "clone3: {}", std::io::Error::last_os_error());
                libc::waitpid(child, ptr::null_mut(), 0)
            }
        }
    }
}

fn in_turn(device: &str, processes: u64) {
    (0..processes).for_each(|index| _ = in_child(None, || read(device, index % 1000, 1)))
}

/// Each reads ten times a second, until this process ends.
fn a_thousand_at_once(device: &str) {
    for index in 0..1000 {
        // SAFETY: this process has one thread.
        if unsafe { libc::fork() } == 0 {
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
                .unwrap();
            loop {
                read(device, index, 1);
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
    loop {
        thread::park();
    }
}

/// io_uring calls this I/O wait.
fn wait_on_empty_pipe() {
    let ((pipe, mut writer), mut ring) = (io::pipe().unwrap(), IoUring::new(4).unwrap());
    let mut byte = 0;
    let read = opcode::Read::new(types::Fd(pipe.as_raw_fd()), &raw mut byte, 1).build();
    // SAFETY: the pipe and the byte outlive the request, which is waited for.
    unsafe { ring.submission().push(&read) }.unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(1));
        writer.write_all(&[0])
    });
    ring.submit_and_wait(1).unwrap();
}

/// Two threads take turns through pipes. After each 10,000 turns, one of them reads the file.
fn ping_pong_and_read(path: &str) {
    let file = OpenOptions::new().read(true).open(path).unwrap();
    let [(mut first_in, mut first_out), (mut second_in, mut second_out)] =
        [(); 2].map(|()| io::pipe().unwrap());
    let mut one_cpu = rustix::thread::CpuSet::new();
    one_cpu.set(0);
    rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
    thread::spawn(move || {
        while first_in.read_exact(&mut [0]).and_then(|()| second_out.write(&[0])).is_ok() {}
    });
    for _ in 0..20 {
        for _ in 0..10_000 {
            first_out.write_all(&[0]).and_then(|()| second_in.read_exact(&mut [0])).unwrap();
        }
        file.read_exact_at(&mut [0; 4096], 0).unwrap();
    }
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP)
        .unwrap();
}

fn idle_threads(count: usize) {
    let idle = || loop {
        thread::park();
    };
    (0..count).for_each(|_| drop(thread::Builder::new().stack_size(64 << 10).spawn(idle).unwrap()));
    idle()
}

/// Ten requests to a `SlowServer`.
fn download(address: &str, by_epoll: bool) {
    let (mut server, events) =
        (TcpStream::connect(address).unwrap(), epoll::create(epoll::CreateFlags::empty()).unwrap());
    epoll::add(&events, &server, epoll::EventData::new_u64(0), epoll::EventFlags::IN).unwrap();
    let mut answer = vec![0; SlowServer::answer().len()];
    for _ in 0..10 {
        server.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        if by_epoll {
            epoll::wait(&events, &mut [MaybeUninit::uninit()], None).unwrap();
        }
        server.read_exact(&mut answer).unwrap();
    }
}

fn main() {
    let [_, mode, device] = &env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: MODE SOURCE")
    };
    match mode.as_str() {
        "renamed-threads" => thread::scope(|threads| {
            for index in 0..4 {
                threads.spawn(move || {
                    rustix::thread::set_name(&CString::new(format!("helper-{index}")).unwrap())
                        .unwrap();
                    read(device, 1000 * index, 100);
                });
            }
        }),
        "pid-used-again" => {
            let pid = in_child(None, || read(device, 0, 10));
            in_child(Some(pid), || read(device, 0, 20));
        }
        "hostile-name" => {
            rustix::thread::set_name(c"\x1b[2J\n\xff\"x").unwrap();
            read(device, 0, 10);
        }
        "a-thousand-at-once" => a_thousand_at_once(device),
        "ten-thousand-in-turn" => in_turn(device, 10_000),
        "a-hundred-thousand-in-turn" => in_turn(device, 100_000),
        "empty-pipe" => {
            wait_on_empty_pipe();
            // A process with no I/O has no row in the report.
            read(device, 0, 1);
        }
        "idle-threads" => idle_threads(device.parse().unwrap()),
        "ping-pong-and-read" => ping_pong_and_read(device),
        "http" => download(device, false),
        "http-by-epoll" => download(device, true),
        _ => panic!("unknown mode {mode}"),
    }
}
