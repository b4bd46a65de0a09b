//! CPU time for each request, beside biolatency's in the same run.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::Signal;
use stallscope_tests::{Fio, LoopDevice, Running, Tracer, wait_until};

const ROUNDS: usize = 7;
const LOAD: &str = "--ioengine=libaio --iodepth=32 --time_based --runtime=3";
const TARGET_RATIO: f64 = 1.5;

/// For each request, but for the rate.
#[derive(Clone, Copy)]
struct Cost {
    kernel_ns: f64,
    user_ns: f64,
    iops: f64,
}

impl Cost {
    fn total_ns(&self) -> f64 {
        self.kernel_ns + self.user_ns
    }
}

/// A numeric field of each of a process's descriptors that has it.
fn descriptor_fields(pid: u32, field: &str) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let value =
        |info: String| info.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok());
    descriptors.filter_map(|entry| value(fs::read_to_string(entry.path()).ok()?)).collect()
}

/// The time that a process's BPF programs have run, and that it has itself.
fn spent_ns(pid: u32) -> [f64; 2] {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: both calls write to the variables that they are given.
    assert!(unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    });
    [
        descriptor_fields(pid, "run_time_ns:").iter().sum::<u64>() as f64,
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64,
    ]
}

fn measure(disk: &LoopDevice, tracer: Option<u32>) -> (Cost, u64) {
    let spent = || tracer.map_or([0.0; 2], spent_ns);
    let (before, stats) = (spent(), disk.stats());
    let fio = Fio::new(disk, LOAD).run();
    let (after, requests) = (spent(), (disk.stats() - stats).reads);
    let [kernel_ns, user_ns] = [0, 1].map(|side| (after[side] - before[side]) / requests as f64);
    (
        Cost {
            kernel_ns,
            user_ns,
            iops: 1000.0 * fio.total("read/total_ios") as f64 / fio.total("read/runtime") as f64,
        },
        requests,
    )
}

fn stallscope(disk: &LoopDevice) -> Cost {
    let mut tracer = Tracer::start("");
    let (cost, requests) = measure(disk, Some(tracer.process.pid()));
    // A tracer that drops requests would look cheap.
    let report = tracer.stop();
    assert_eq!(report.device(&disk.name).count("read/requests"), requests, "{}", report["quality"]);
    cost
}

fn biolatency(disk: &LoopDevice) -> Cost {
    let mut tracer = Running::start(Command::new("/usr/sbin/biolatency").stdout(Stdio::null()));
    wait_until("biolatency is attached", || descriptor_fields(tracer.pid(), "link_id:").len() >= 2);
    thread::sleep(Duration::from_millis(200));
    let (cost, _) = measure(disk, Some(tracer.pid()));
    tracer.signal(Signal::INT);
    tracer.wait();
    cost
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

pub fn run() -> bool {
    // On only while the descriptor is open, unlike the sysctl.
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("BPF statistics need root");
    let disk = LoopDevice::in_memory(256);
    Fio::new(&disk, "--rw=write --bs=1M").run();
    println!(
        "fio, 4 KiB random reads on a loop device in memory ({LOAD}); medians of {ROUNDS} interleaved rounds"
    );
    let rounds: Vec<[Cost; 3]> = (0..ROUNDS)
        .map(|_| [measure(&disk, None).0, biolatency(&disk), stallscope(&disk)])
        .collect();
    println!("{:<12}{:>10}{:>10}{:>10}{:>10}", "", "kernel ns", "user ns", "total ns", "IOPS");
    for (index, name) in ["no tracer", "biolatency", "stallscope"].into_iter().enumerate() {
        let parts: [fn(&Cost) -> f64; 4] =
            [|cost| cost.kernel_ns, |cost| cost.user_ns, Cost::total_ns, |cost| cost.iops];
        let medians = parts.map(|part| {
            format!("{:>10.0}", spread(rounds.iter().map(|round| part(&round[index])))[1])
        });
        println!("{name:<12}{}", medians.concat());
    }
    let [least, ratio, greatest] =
        spread(rounds.iter().map(|[_, theirs, ours]| ours.total_ns() / theirs.total_ns()));
    println!(
        "stallscope / biolatency: {ratio:.2} (from {least:.2} to {greatest:.2}); the target is at most {TARGET_RATIO}"
    );
    ratio <= TARGET_RATIO
}
