//! A live view on a terminal that only takes its output.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use crate::Running;

/// Returns at its first frame, with the time that this took.
pub fn live_view(mut command: Command) -> (Running, Duration) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut screen = File::from(openpt(flags).unwrap());
    unlockpt(&screen).unwrap();
    tcsetwinsize(&screen, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
    command.stdin(terminal.try_clone().unwrap()).stdout(terminal).stderr(Stdio::null());
    // SAFETY: it is one system call. It parts the tracer from this program's own terminal.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let (started, mut shown) = (Instant::now(), Vec::new());
    let tracer = Running::start(&mut command);
    drop(command);
    while !String::from_utf8_lossy(&shown).contains("quit") {
        let mut chunk = [0; 4096];
        let length = screen.read(&mut chunk).expect("the live view starts");
        shown.extend(&chunk[..length]);
    }
    let taken = started.elapsed();
    thread::spawn(move || io::copy(&mut screen, &mut io::sink()));
    (tracer, taken)
}
