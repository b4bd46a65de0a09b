//! The size of real recordings, and what it takes to report on generated long and wide ones.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use clap::Args;
use serde_json::json;
use stallscope_tests::{
    Disk, LoopDevice, Report, Running, SimulatedGpus, SlowDisk, Tracer, cpu_ns, memory_mib, ms,
    peak_memory_mib, shell, stallscope,
};
use tempfile::TempDir;

use crate::generate::Template;

const HOUR_NS: u64 = 3_600_000_000_000;
const WATCHED: Duration = Duration::from_secs(16);
const NODES: u64 = 192;
const SLOW_NODE: u64 = 77;

#[derive(Args)]
pub struct Options {
    /// Leave the recordings and the reports in this folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Measure only the size
    #[arg(long)]
    size_only: bool,
}

/// 8 ranks of 16 workers, which ask for 50,000 reads of 4 KiB a second. Returns what they got, and
/// the tracer's share of a core in user space and its memory in MiB.
fn record(disk: &Disk, interval: &str, path: &Path) -> (Report, f64, f64) {
    let gpus = SimulatedGpus::new(json!({"gpus": 8}));
    let options = "--ranks 8 --workers 16 --sample-bytes 4096 --batch 66 --step 10ms";
    let job =
        Running::start(shell(gpus.loader(disk, options)).env("WORLD_SIZE", "8").process_group(0));
    gpus.wait_for_first_step(7);
    let mut command = gpus.tracer(&format!(
        "trace -f json -d 20s -i {interval} --pid {} --overwrite --record",
        job.pid()
    ));
    let mut tracer = Tracer::spawn(command.arg(path));
    let pid = tracer.process.pid();
    let before_ns = cpu_ns(pid)[1];
    thread::sleep(WATCHED);
    let (cores, memory) =
        ((cpu_ns(pid)[1] - before_ns) / WATCHED.as_nanos() as f64, memory_mib(pid));
    (tracer.wait(), cores, memory)
}

/// Returns the time that it took, and its peak memory in MiB.
fn report(source: &Path, output: &Path) -> (Duration, f64) {
    let started = Instant::now();
    let mebibytes = peak_memory_mib(stallscope("report --output").args([output, source]));
    (started.elapsed(), mebibytes)
}

fn megabytes(path: &Path) -> f64 {
    fs::metadata(path).unwrap().len() as f64 / 1e6
}

pub fn run(options: &Options) -> bool {
    let scratch = TempDir::new().unwrap();
    let path = |name: &str| options.keep.as_deref().unwrap_or(scratch.path()).join(name);
    let mut is_met = true;
    // A quarter more than the same job takes without its wake-ups.
    for (interval, target) in [("250ms", 531.0), ("5s", 80.0)] {
        let file = path(&format!("{interval}.jsonl.zst"));
        let (summary, cores, memory) = record(&LoopDevice::in_memory(4096), interval, &file);
        let (iops, hourly) = (
            summary.number("total/read/iops"),
            megabytes(&file) * 3600.0 / summary.number("duration_s"),
        );
        println!(
            "128 workers at {iops:.0} IOPS, every {interval}: {hourly:.0} MB an hour (target {target})."
        );
        println!(
            "The tracer takes {cores:.3} cores (target 0.1) and {memory:.0} MiB (target 150)."
        );
        is_met &= hourly < target && iops >= 45_000.0 && cores < 0.1 && memory < 150.0;
    }
    if options.size_only {
        return is_met;
    }

    let template = Template::read(&path("5s.jsonl.zst"));
    let [short, long] = [3, 24].map(|hours| {
        let (file, page) = (path(&format!("{hours}h.jsonl.zst")), path(&format!("{hours}h.html")));
        template.write(&file, 0, 1, hours * HOUR_NS);
        let (taken, mebibytes) = report(&file, &page);
        println!("Generated, {hours} hours: {taken:.1?}, {mebibytes:.0} MiB (target 500), a page of {:.1} MB (target 20).", megabytes(&page));
        is_met &= mebibytes < 500.0 && megabytes(&page) < 20.0;
        taken.as_secs_f64() / hours as f64
    });
    println!(
        "An hour of the long one takes {:.2} times as long as one of the short (target 1.25).",
        long / short
    );
    is_met &= long / short < 1.25;

    record(&SlowDisk::parallel(ms(10)), "5s", &path("slow.jsonl.zst"));
    let (slow, folder) = (Template::read(&path("slow.jsonl.zst")), path("nodes"));
    fs::create_dir_all(&folder).unwrap();
    for node in 0..NODES {
        if node == SLOW_NODE { &slow } else { &template }.write(
            &folder.join(format!("{node}.jsonl.zst")),
            node,
            NODES,
            HOUR_NS / 6,
        );
    }
    for name in ["nodes.json", "nodes.html"] {
        let (taken, mebibytes) = report(&folder, &path(name));
        println!(
            "Generated, {NODES} nodes for 10 minutes, as {name}: {taken:.1?} (target 60s), {mebibytes:.0} MiB (target 1024)."
        );
        is_met &= taken.as_secs() < 60 && mebibytes < 1024.0;
    }
    let summary = Report::parse(&fs::read_to_string(path("nodes.json")).unwrap());
    println!("{}", summary.text("cluster/sentence"));
    is_met && summary["cluster/stragglers/0/host"] == format!("generated-{SLOW_NODE:03}")
}
