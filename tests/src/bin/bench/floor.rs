//! The least that any tracer pays on stallscope's tracepoints: programs that return at once.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

/// Those that can run for each read, and whether a latency begins or ends there.
const TRACEPOINTS: [(&CStr, bool); 11] = [
    (c"block_bio_queue", true),
    (c"block_bio_remap", false),
    (c"block_rq_issue", true),
    (c"block_rq_complete", true),
    (c"block_bio_complete", true),
    (c"nvme_setup_cmd", false),
    (c"nvme_complete_rq", false),
    (c"nvmet_req_init", true),
    (c"nvmet_req_complete", true),
    (c"sched_switch", false),
    (c"sched_waking", false),
];

/// `call bpf_ktime_get_ns`, `r0 = 0` and `exit`.
const PROGRAM: [u64; 3] = [0x5_0000_0085, 0xb7, 0x95];

/// The programs and their links. Dropping them detaches.
pub fn attach() -> Vec<OwnedFd> {
    const PROG_LOAD: u32 = 5;
    const RAW_TRACEPOINT_OPEN: u32 = 17;
    const RAW_TRACEPOINT: u64 = 17;
    let attach = |(name, reads_clock): (&CStr, bool)| {
        let code = &PROGRAM[usize::from(!reads_clock)..];
        let kind_and_length = RAW_TRACEPOINT | (code.len() as u64) << 32;
        let attributes = [kind_and_length, code.as_ptr() as u64, c"GPL".as_ptr() as u64];
        let program = bpf(PROG_LOAD, &attributes).expect("the program loads");
        match bpf(RAW_TRACEPOINT_OPEN, &[name.as_ptr() as u64, program.as_raw_fd() as u64]) {
            // Its module is not loaded.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            link => Some([program, link.expect("the program attaches")]),
        }
    };
    TRACEPOINTS.into_iter().filter_map(attach).flatten().collect()
}

/// `attributes` are the first words of a `bpf_attr`.
fn bpf(command: u32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: both commands only read the attributes and what they point to, and open a descriptor.
    unsafe {
        match libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes)) {
            ..0 => Err(io::Error::last_os_error()),
            opened => Ok(OwnedFd::from_raw_fd(opened as i32)),
        }
    }
}
