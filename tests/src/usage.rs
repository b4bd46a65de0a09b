//! What a tracer takes of the node.

use std::{collections::BTreeMap, fs, process::Command};

use procfs::process::Process;

/// Some numeric fields of each of a process's descriptors that has them all.
pub fn descriptor_fields<const N: usize>(pid: u32, fields: [&str; N]) -> Vec<[u64; N]> {
    let values = |info: String| {
        let value = |field: &str| {
            info.lines()
                .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.trim().parse().ok())
        };
        fields.into_iter().map(value).collect::<Option<Vec<u64>>>()?.try_into().ok()
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    descriptors.filter_map(|entry| values(fs::read_to_string(entry.path()).ok()?)).collect()
}

/// A zombie takes no memory and no time, and so would meet every target.
fn alive(pid: u32) -> Process {
    let process = Process::new(pid as i32).unwrap();
    assert_ne!(process.stat().unwrap().state, 'Z', "process {pid} has exited");
    process
}

/// Each object counts once, however many descriptors it has.
fn sum_by_id(pid: u32, id: &str, field: &str) -> u64 {
    BTreeMap::from_iter(descriptor_fields(pid, [id, field]).into_iter().map(<(u64, u64)>::from))
        .values()
        .sum()
}

/// The time that its BPF programs have run while the statistics were on, and that it has itself.
pub fn cpu_ns(pid: u32) -> [f64; 2] {
    alive(pid);
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both calls write to the variables that they are given.
    assert!(unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    });
    [
        sum_by_id(pid, "prog_id", "run_time_ns") as f64,
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64,
    ]
}

/// Its resident memory, and that of its BPF maps, whether it has mapped them or not.
pub fn memory_mib(pid: u32) -> f64 {
    let mappings = alive(pid).smaps().unwrap();
    let own =
        mappings.iter().filter(|mapping| !format!("{:?}", mapping.pathname).contains("bpf-map"));
    let resident: u64 = own.map(|mapping| mapping.extension.map["Rss"]).sum();
    (resident + sum_by_id(pid, "map_id", "memlock")) as f64 / f64::from(1 << 20)
}

/// Runs a command, which has to succeed, and returns the most memory that it held.
pub fn peak_memory_mib(command: &mut Command) -> f64 {
    let (mut status, mut usage) = (0, libc::rusage::default());
    let pid = command.spawn().map(|child| child.id()).unwrap() as i32;
    // SAFETY: it writes to the two variables that it is given.
    assert!(unsafe { libc::wait4(pid, &mut status, 0, &mut usage) } == pid && status == 0);
    usage.ru_maxrss as f64 / 1024.0
}
