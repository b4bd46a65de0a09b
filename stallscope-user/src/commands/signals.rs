//! The signals that end a trace, and those that this process was started to ignore.

use std::{
    io, ptr,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Child,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// A bit for each of the standard signals.
static IGNORED_AT_START: AtomicU32 = AtomicU32::new(0);
static IS_FROM_KEYBOARD: AtomicBool = AtomicBool::new(false);

/// Runs before `main`, by when Rust has changed SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_ignored;

extern "C" fn note_ignored() {
    for number in 1..32 {
        // SAFETY: zeroes are a valid `sigaction`, and without a new one the call only reads.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        };
        IGNORED_AT_START.fetch_or(u32::from(is_ignored) << number, Relaxed);
    }
}

fn was_ignored(number: i32) -> bool {
    IGNORED_AT_START.load(Relaxed) >> number & 1 != 0
}

/// It is safe between fork and exec.
pub fn ignore(number: i32) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(number, libc::SIG_IGN) };
}

/// For a COMMAND, between fork and exec.
pub fn ignore_as_at_start() {
    (1..32).filter(|number| was_ignored(*number)).for_each(ignore);
}

/// Does nothing once the child has been waited for.
pub fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        _ = kill_process(pid, signal);
    }
}

/// Undoes `endings`, for work that has nothing to finish.
pub fn end_at_once() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let action = if was_ignored(number) { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: no handler is installed.
        unsafe { libc::signal(number, action) };
    }
}

/// Each arrival is sent on the channel. Others may send None, to end a trace without a signal.
///
/// A signal that was ignored at the start, as under `nohup`, stays so. But a script ignores SIGINT
/// for all that it puts in the background, to keep Ctrl-C from it, so `kill -INT` still counts.
pub fn endings() -> io::Result<watch::Sender<Option<Signal>>> {
    let stop = watch::Sender::new(None);
    if was_ignored(libc::SIGINT) {
        let note_sender = |info: &libc::siginfo_t| {
            IS_FROM_KEYBOARD.store(info.si_code == libc::SI_KERNEL, Relaxed)
        };
        // SAFETY: it only stores to an atomic.
        unsafe { signal_hook_registry::register_sigaction(libc::SIGINT, note_sender) }?;
    }
    for ending in [Signal::INT, Signal::TERM, Signal::HUP] {
        if ending != Signal::INT && was_ignored(ending.as_raw()) {
            continue;
        }
        let (mut arrivals, stop) = (signal(SignalKind::from_raw(ending.as_raw()))?, stop.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                if ending != Signal::INT || !IS_FROM_KEYBOARD.load(Relaxed) {
                    stop.send_replace(Some(ending));
                }
            }
        });
    }
    Ok(stop)
}
