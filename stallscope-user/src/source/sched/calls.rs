//! The system calls of this architecture in which a sleep means something.

use libc::*;
use stallscope_common::Call;

const COMMON: &[(Call, &[c_long])] = &[
    (Call::Read, &[SYS_read, SYS_pread64]),
    (Call::ReadSome, &[SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg]),
    (Call::ReadSome, &[SYS_readahead]),
    (Call::Copy, &[SYS_splice, SYS_copy_file_range]),
    (Call::Sync, &[SYS_msync, SYS_sync]),
    (Call::Write, &[SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2]),
    (Call::Write, &[SYS_fsync, SYS_fdatasync, SYS_syncfs, SYS_fallocate, SYS_ftruncate]),
    (Call::Inspect, &[SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_getdents64]),
    (Call::Inspect, &[SYS_lseek, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_fgetxattr]),
    (Call::Inspect, &[SYS_unlinkat, SYS_mkdirat, SYS_renameat2, SYS_utimensat]),
    (Call::InspectPath, &[SYS_statfs, SYS_getxattr, SYS_lgetxattr]),
    (Call::Close, &[SYS_close]),
    (Call::Poll, &[SYS_ppoll]),
    (Call::Select, &[SYS_pselect6]),
    (Call::Events, &[SYS_epoll_pwait, SYS_epoll_pwait2, SYS_io_uring_enter]),
    (Call::Aio, &[SYS_io_getevents]),
    (Call::Sleep, &[SYS_nanosleep, SYS_clock_nanosleep]),
    (Call::Control, &[SYS_ioctl]),
    (Call::Wake, &[SYS_futex]),
    (Call::Send, &[SYS_sendto, SYS_sendmsg, SYS_sendmmsg]),
];

/// The numbers are those that the libc crate lacks: `io_pgetevents`, and on arm64 `fadvise64`,
/// `sync_file_range` and `sendfile`.
#[cfg(target_arch = "x86_64")]
const OWN: &[(Call, &[c_long])] = &[
    (Call::ReadSome, &[SYS_fadvise64]),
    (Call::Write, &[SYS_sync_file_range]),
    (Call::SendFile, &[SYS_sendfile]),
    (Call::Inspect, &[SYS_getdents, SYS_renameat]),
    (Call::InspectPath, &[SYS_stat, SYS_lstat, SYS_access, SYS_readlink]),
    (Call::InspectPath, &[SYS_unlink, SYS_mkdir, SYS_rmdir, SYS_rename]),
    (Call::Poll, &[SYS_poll]),
    (Call::Select, &[SYS_select]),
    (Call::Events, &[SYS_epoll_wait]),
    (Call::Aio, &[333]),
];
#[cfg(target_arch = "aarch64")]
const OWN: &[(Call, &[c_long])] =
    &[(Call::Aio, &[292]), (Call::ReadSome, &[223]), (Call::Write, &[84]), (Call::SendFile, &[71])];

/// By number.
pub fn table() -> [u8; Call::NUMBERS] {
    let mut table = [Call::Other as u8; _];
    for (call, numbers) in COMMON.iter().chain(OWN) {
        numbers.iter().for_each(|&number| table[number as usize] = *call as u8);
    }
    table
}
