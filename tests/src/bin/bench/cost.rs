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

use crate::Spread;

/// The target holds for those at depth 32.
const LOADS: [(&str, &str); 4] = [
    ("depth 32, 1 process", "--ioengine=libaio --iodepth=32"),
    ("depth 32, 16 processes", "--ioengine=libaio --iodepth=32 --numjobs=16"),
    ("synchronous, 1 process", "--ioengine=psync"),
    ("synchronous, 16 processes", "--ioengine=psync --numjobs=16"),
];
const TARGET_RATIO: f64 = 1.0;

const EACH_REQUEST: &str = r#"
    tracepoint:block:block_rq_issue { @issued[args->dev, args->sector] = nsecs; }
    tracepoint:block:block_rq_complete /@issued[args->dev, args->sector]/ {
        printf("%d %d %d\n", args->dev, args->sector, nsecs - @issued[args->dev, args->sector]);
        delete(@issued[args->dev, args->sector]);
    }"#;

/// Fails with the words of a tracer that cannot run on this kernel.
type Round = fn(&LoopDevice, &str) -> Result<Cost, String>;

const TRACERS: [(&str, Round); 5] = [
    ("no tracer", |disk, load| Ok(measure(disk, load, None))),
    ("biolatency", |disk, load| beside(&mut Command::new("/usr/sbin/biolatency"), disk, load)),
    ("stallscope", |disk, load| Ok(with_stallscope(disk, load))),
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
}

const ROUNDS: usize = 7;

impl Default for Options {
    fn default() -> Self {
        Self { rounds: ROUNDS, name: String::new() }
    }
}

/// Times are for each request.
struct Cost {
    bpf_ns: f64,
    user_ns: f64,
    /// Of all CPUs, the load's own work included. blktrace's kernel side shows only here.
    node_ns: f64,
    iops: f64,
    requests: u64,
    profile: Vec<String>,
}

impl Cost {
    fn total_ns(&self) -> f64 {
        self.bpf_ns + self.user_ns
    }
}

fn measure(disk: &LoopDevice, load: &str, tracer: Option<u32>) -> Cost {
    let spent = || {
        let ([bpf_ns, user_ns], cpu) =
            (tracer.map_or([0.0; 2], cpu_ns), KernelStats::current().unwrap().total);
        let busy_ms = cpu.user_ms()
            + cpu.system_ms()
            + cpu.irq_ms().unwrap_or(0)
            + cpu.softirq_ms().unwrap_or(0);
        [bpf_ns, user_ns, 1e6 * busy_ms as f64]
    };
    let (before, stats) = (spent(), disk.stats());
    let fio = Fio::new(disk, &format!("{load} --time_based --runtime=2 --group_reporting")).run();
    let (after, requests) = (spent(), (disk.stats() - stats).reads);
    let [bpf_ns, user_ns, node_ns] =
        [0, 1, 2].map(|part| (after[part] - before[part]) / requests as f64);
    let iops = 1000.0 * fio.total("read/total_ios") as f64 / fio.total("read/runtime") as f64;
    Cost { bpf_ns, user_ns, node_ns, iops, requests, profile: Vec::new() }
}

fn with_stallscope(disk: &LoopDevice, load: &str) -> Cost {
    let mut tracer = Tracer::start("");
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
    assert_eq!(
        report.device(&disk.name).count("read/requests"),
        cost.requests,
        "{}",
        report["quality"]
    );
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

fn beside(command: &mut Command, disk: &LoopDevice, load: &str) -> Result<Cost, String> {
    let messages = NamedTempFile::new().unwrap();
    let mut tracer =
        Running::start(command.stdout(Stdio::null()).stderr(messages.reopen().unwrap()));
    let pid = tracer.pid();
    // blktrace has a thread for each CPU, and the others have their programs.
    let is_attached = || {
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() > 1
            || descriptor_fields(pid, ["run_time_ns"]).len() >= 2
    };
    let has_attached = (0..30).any(|_| {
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
    assert!(LOADS.iter().any(|(name, _)| name.contains(&options.name)), "--name fits no load");
    // On only while the descriptor is open, unlike the sysctl.
    let _statistics =
        aya::sys::enable_stats(aya::sys::Stats::RunTime).expect("BPF statistics need root");
    let disk = LoopDevice::in_memory(256);
    Fio::new(&disk, "--rw=write --bs=1M").run();
    println!(
        "fio, 4 KiB random reads on a loop device in memory; medians of {} interleaved rounds",
        options.rounds
    );
    let (mut all, mut has_met_target) = (TRACERS.map(|_| Ok(Vec::new())), true);
    for (name, load) in LOADS.into_iter().filter(|(name, _)| name.contains(&options.name)) {
        all.iter_mut().flatten().for_each(Vec::clear);
        for _ in 0..options.rounds {
            for (costs, (_, round)) in all.iter_mut().zip(TRACERS) {
                if let Ok(so_far) = costs
                    && let Err(reason) = round(&disk, load).map(|cost| so_far.push(cost))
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
        for ((tracer, _), costs) in TRACERS.into_iter().zip(&all) {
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
            let is_judged = tracer == "stallscope" && load.contains("iodepth=32");
            has_met_target &= !is_judged || ratio.median <= TARGET_RATIO;
            let target =
                if is_judged { format!("; the target is {TARGET_RATIO}") } else { String::new() };
            println!("{tracer:<26}{}  {ratio:.2}{target}", medians.concat());
            let typical = costs.iter().min_by_key(|cost| {
                (cost.bpf_ns - Spread::of(costs.iter().map(parts[0])).median).abs() as u64
            });
            typical.iter().flat_map(|cost| &cost.profile).for_each(|line| println!("  {line}"));
        }
    }
    has_met_target
}
