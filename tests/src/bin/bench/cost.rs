//! CPU time for each request, beside that of other tracers in the same run.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
};

use clap::Args;
use procfs::{CurrentSI, KernelStats};
use rustix::process::Signal;
use stallscope_tests::*;
use tempfile::NamedTempFile;

use crate::{Spread, floor};

/// Each with its target, as a multiple of biolatency's cost.
const LOADS: [(&str, &str, f64); 4] = [
    ("depth 32, 1 process", DEPTH_32, 0.9),
    ("depth 32, 16 processes", "--ioengine=libaio --iodepth=32 --numjobs=16", 1.0),
    ("synchronous, 1 process", "--ioengine=psync", 1.5),
    ("synchronous, 16 processes", "--ioengine=psync --numjobs=16", 1.5),
];
const DEPTH_32: &str = "--ioengine=libaio --iodepth=32";
const TARGET_ON_STACKS: f64 = 2.0;

const EACH_REQUEST: &str = r#"
    tracepoint:block:block_rq_issue { @issued[args->dev, args->sector] = nsecs; }
    tracepoint:block:block_rq_complete /@issued[args->dev, args->sector]/ {
        printf("%d %d %d\n", args->dev, args->sector, nsecs - @issued[args->dev, args->sector]);
        delete(@issued[args->dev, args->sector]);
    }"#;

/// Fails with the words of a tracer that cannot run on this kernel.
type Round = fn(&Disk, &str) -> Result<Cost, String>;

const TRACERS: [(&str, Round); 7] = [
    ("no tracer", |disk, load| Ok(measure(disk, load, None))),
    ("biolatency", |disk, load| beside(&mut Command::new("/usr/sbin/biolatency"), disk, load)),
    ("stallscope", |disk, load| Ok(with_stallscope(disk, load, ""))),
    ("empty programs", |disk, load| {
        let _attached = floor::attach();
        Ok(Cost { user_ns: 0.0, ..measure(disk, load, Some(std::process::id())) })
    }),
    // The scheduler's programs run, but only find that the thread is not watched.
    ("stallscope, other PID", |disk, load| {
        let other = Running::start(&mut shell("exec sleep 1h"));
        Ok(with_stallscope(disk, load, &format!("--pid {} --device {}", other.pid(), disk.name)))
    }),
    ("bpftrace", |disk, load| beside(with_debugfs("bpftrace -e").arg(EACH_REQUEST), disk, load)),
    ("blktrace", |disk, load| {
        beside(with_debugfs("blktrace -o - -d").arg(disk.path()), disk, load)
    }),
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = ROUNDS)]
    rounds: usize,
    /// Run only the loads whose names contain this
    #[arg(long, default_value = "")]
    name: String,
    /// Leave out bpftrace and blktrace
    #[arg(long)]
    only_biolatency: bool,
}

const ROUNDS: usize = 7;

impl Default for Options {
    fn default() -> Self {
        Self { rounds: ROUNDS, name: String::new(), only_biolatency: false }
    }
}

/// Times are for each request.
struct Cost {
    bpf_ns: f64,
    user_ns: f64,
    /// Of all CPUs, the load's own work included. blktrace's kernel side shows only here.
    node_ns: f64,
    iops: f64,
    /// With those of the warm-up.
    requests: u64,
    profile: Vec<String>,
}

impl Cost {
    fn total_ns(&self) -> f64 {
        self.bpf_ns + self.user_ns
    }
}

fn measure(disk: &Disk, load: &str, tracer: Option<u32>) -> Cost {
    let spent = || {
        let ([bpf_ns, user_ns], cpu) =
            (tracer.map_or([0.0; 2], cpu_ns), KernelStats::current().unwrap().total);
        let busy_ms = cpu.user_ms()
            + cpu.system_ms()
            + cpu.irq_ms().unwrap_or(0)
            + cpu.softirq_ms().unwrap_or(0);
        [bpf_ns, user_ns, 1e6 * busy_ms as f64]
    };
    let run = |seconds: u32| {
        let (stats, options) = (disk.stats(), format!("--time_based --runtime={seconds}"));
        let fio = Fio::new(disk, &format!("{load} {options} --group_reporting")).run();
        let ios = fio.total("read/total_ios");
        // Only a disk counts its requests reliably.
        let requests =
            if disk.name.starts_with("loop") { (disk.stats() - stats).reads } else { ios };
        (requests, 1000.0 * ios as f64 / fio.total("read/runtime") as f64)
    };
    // A tracer's first page faults, and an emulator's first translation of its code, come only once.
    let (warming_requests, _) = run(1);
    let (before, (requests, iops), after) = (spent(), run(2), spent());
    let [bpf_ns, user_ns, node_ns] =
        [0, 1, 2].map(|part| (after[part] - before[part]) / requests as f64);
    Cost {
        bpf_ns,
        user_ns,
        node_ns,
        iops,
        requests: warming_requests + requests,
        profile: Vec::new(),
    }
}

fn with_stallscope(disk: &Disk, load: &str, selectors: &str) -> Cost {
    let mut tracer = Tracer::start(selectors);
    let mut cost = measure(disk, load, Some(tracer.process.pid()));
    let programs = descriptor_fields(tracer.process.pid(), ["prog_id"]).concat();
    let own = aya::programs::loaded_programs()
        .flatten()
        .filter(|program| programs.contains(&program.id().into()));
    let each = |amount: f64| amount / cost.requests as f64;
    let profile = own.filter(|program| each(program.run_count() as f64) > 0.01).map(|program| {
        let (name, runs) =
            (program.name_as_str().unwrap_or_default(), each(program.run_count() as f64));
        format!("{name} {:.0} ns in {runs:.1} runs", each(program.run_time().as_nanos() as f64))
    });
    cost.profile = profile.collect();
    // A tracer that drops requests would look cheap.
    let report = tracer.stop();
    let counted = if disk.name.starts_with("loop") { "read/requests" } else { "read/ios" };
    assert_eq!(report.device(&disk.name).count(counted), cost.requests, "{}", report["quality"]);
    cost
}

/// In a mount namespace of its own.
fn with_debugfs(program: &str) -> Command {
    let script = format!(
        "mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing; exec {program} \"$0\""
    );
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", &script]);
    command
}

fn beside(command: &mut Command, disk: &Disk, load: &str) -> Result<Cost, String> {
    let messages = NamedTempFile::new().unwrap();
    let mut tracer =
        Running::start(command.stdout(Stdio::null()).stderr(messages.reopen().unwrap()));
    let pid = tracer.pid();
    // blktrace has a thread for each CPU, and the others have their programs.
    let is_attached = || {
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() > 1
            || descriptor_fields(pid, ["run_time_ns"]).len() >= 2
    };
    // biolatency takes long in an emulated guest.
    let tries = if command.get_program() == "unshare" { 30 } else { 600 };
    let has_attached = (0..tries).any(|_| {
        thread::sleep(ms(100));
        is_attached()
    });
    thread::sleep(ms(200));
    let messages = fs::read_to_string(messages.path()).unwrap();
    // A kernel in lockdown refuses blktrace its files, and it then hangs.
    let refusal = messages.lines().find(|line| line.contains("failed"));
    if let Some(reason) = refusal.or((!has_attached).then_some("it did not attach")) {
        return Err(reason.to_owned());
    }
    let cost = measure(disk, load, Some(pid));
    // blktrace has to undo its set-up. bpftrace can miss the signal, and is then killed.
    tracer.signal(Signal::INT);
    thread::sleep(ms(500));
    Ok(cost)
}

pub fn run(options: &Options) -> bool {
    assert!(LOADS.iter().any(|(name, ..)| name.contains(&options.name)), "--name fits no load");
    // On only while the descriptor is open, unlike the sysctl.
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("BPF statistics need root");
    let disk = LoopDevice::in_memory(256);
    Fio::new(&disk, "--rw=write --bs=1M").run();
    println!(
        "fio, 4 KiB random reads on a loop device in memory; medians of {} interleaved rounds",
        options.rounds
    );
    let tracers = if options.only_biolatency { &TRACERS[..5] } else { &TRACERS };
    let loads = LOADS.into_iter().filter(|(name, ..)| name.contains(&options.name));
    loads.fold(true, |has_met, load| has_met & compare(&disk, load, tracers, options.rounds))
}

/// Emulation slows the kernel programs and user space by different amounts, so this is rough.
pub fn run_on_stacks() -> bool {
    guest::assert_in_guest();
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap();
    let on =
        |name, disk: &Disk| compare(disk, (name, DEPTH_32, TARGET_ON_STACKS), &TRACERS[..5], 3);
    let on_raid = {
        let _members = guest::Device::null(2, 0);
        let create = "modprobe raid0; MDADM_NO_UDEV=1 mdadm -q --build /dev/md0 -c 512 -n 2 -l 0 /dev/nullb0 /dev/nullb1";
        on("depth 32, md RAID 0", &guest::Device::new("md0", create, "mdadm -q --stop /dev/md0"))
    };
    let _fabric = guest::Fabric::new("tcp", 0);
    on_raid & on("depth 32, NVMe multipath", &guest::Fabric::namespace())
}

fn compare(
    disk: &Disk,
    (name, load, target): (&str, &str, f64),
    tracers: &[(&str, Round)],
    rounds: usize,
) -> bool {
    let (mut all, mut has_met_target) =
        (Vec::from_iter(tracers.iter().map(|_| Ok(Vec::new()))), true);
    for _ in 0..rounds {
        for (costs, (_, round)) in all.iter_mut().zip(tracers) {
            if let Ok(so_far) = costs
                && let Err(reason) = round(disk, load).map(|cost| so_far.push(cost))
            {
                *costs = Err(reason);
            }
        }
    }
    let theirs = all[1].as_ref().expect("biolatency runs");
    println!(
        "\n{name:<26}{:>9}{:>9}{:>9}{:>9}{:>9}  of biolatency's",
        "BPF ns", "user ns", "total", "node ns", "IOPS"
    );
    for (&(tracer, _), costs) in tracers.iter().zip(&all) {
        let Ok(costs) =
            costs.as_ref().inspect_err(|reason| println!("{tracer:<26}not run: {reason}"))
        else {
            continue;
        };
        let parts: [fn(&Cost) -> f64; 5] = [
            |cost| cost.bpf_ns,
            |cost| cost.user_ns,
            Cost::total_ns,
            |cost| cost.node_ns,
            |cost| cost.iops,
        ];
        let medians =
            parts.map(|part| format!("{:>9.0}", Spread::of(costs.iter().map(part)).median));
        let ratio = Spread::of(
            costs.iter().zip(theirs).map(|(own, theirs)| own.total_ns() / theirs.total_ns()),
        );
        let is_judged = tracer == "stallscope";
        has_met_target &= !is_judged || ratio.median <= target;
        let target = if is_judged { format!("; the target is {target}") } else { String::new() };
        println!("{tracer:<26}{}  {ratio:.2}{target}", medians.concat());
        let typical = costs.iter().min_by_key(|cost| {
            (cost.bpf_ns - Spread::of(costs.iter().map(parts[0])).median).abs() as u64
        });
        typical.iter().flat_map(|cost| &cost.profile).for_each(|line| println!("  {line}"));
    }
    has_met_target
}
