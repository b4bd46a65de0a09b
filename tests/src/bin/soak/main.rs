//! The checks that take too long for the tests. Usage: MINUTES [PART]. A failure panics.

mod churn;

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::json;
use stallscope_tests::*;

/// The allocator's own slack, between the second and the last third of a run.
const FLAT_WITHIN: f64 = 0.05;

fn odd_reader(mode: &str, disk: &Disk) -> Running {
    Running::start(Command::new(built("odd-reader")).args([mode, &disk.path()]))
}

/// The first third is for the tables to fill.
fn assert_flat(what: &str, mebibytes: &[f64]) {
    let third = mebibytes.len() / 3;
    assert!(third > 0, "{what}: too few samples");
    let [middle, last] = [&mebibytes[third..2 * third], &mebibytes[2 * third..]]
        .map(|part| part.iter().copied().fold(0.0, f64::max));
    println!("{what}: at most {middle:.1} MiB in the second third, and {last:.1} MiB in the last");
    assert!(last <= middle * (1.0 + FLAT_WITHIN), "{mebibytes:.1?}");
}

fn short_lived_processes(is_output_blocked: bool) {
    let disk = LoopDevice::in_memory(64);
    let mut command = stallscope(&format!("trace --format jsonl --device {}", disk.name));
    let mut tracer = Running::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut messages = BufReader::new(tracer.0.stderr.take().unwrap());
    messages.read_line(&mut String::new()).unwrap();
    let mut output = tracer.0.stdout.take();
    let mut read = || {
        let output = BufReader::new(output.take().unwrap());
        thread::spawn(|| Report::parse(&output.lines().last().unwrap().unwrap()))
    };
    let reading = (!is_output_blocked).then(&mut read);

    let (mut readers, mut mebibytes) =
        (odd_reader("a-hundred-thousand-in-turn", &disk), Vec::new());
    while readers.0.try_wait().unwrap().is_none() {
        mebibytes.push(memory_mib(tracer.pid()));
        thread::sleep(ms(500));
    }
    let reading = reading.unwrap_or_else(read);
    tracer.signal(Signal::INT);
    let report = reading.join().unwrap();
    let processes = report.rows("processes").len() as u64 + report.count("other_processes/count");
    assert_eq!(
        (processes, report.count("total/read/requests"), report.count("total/read/bytes")),
        (100_000, 100_000, 4096 * 100_000)
    );
    assert_flat(
        &format!(
            "100,000 processes, all counted{}",
            if is_output_blocked { ", with the output blocked" } else { "" }
        ),
        &mebibytes,
    );
}

fn long_load(length: Duration) {
    let (disk, slow, gpus) = (
        LoopDevice::in_memory(64),
        SlowDisk::parallel(ms(5)),
        SimulatedGpus::new(json!({"gpus": 2})),
    );
    let fast = LoopDevice::in_memory(64);
    let (mut quiet, (live, _)) =
        (Tracer::spawn(&mut gpus.tracer("trace --format json")), live_view(gpus.tracer("trace")));
    let _job = Running::start(&mut shell(
        gpus.loader(&slow, "--ranks 2 --workers 8 --steps-per-epoch 20"),
    ));
    let _readers = odd_reader("a-thousand-at-once", &disk);
    let options = format!(
        "--ioengine=libaio --iodepth=32 --rate_iops=20000 --time_based --runtime={}",
        length.as_secs()
    );
    let fio = Fio::new(&fast, &options);
    let (mut load, mut mebibytes) = (Running::start(&mut fio.command()), [Vec::new(), Vec::new()]);
    while load.0.try_wait().unwrap().is_none() {
        mebibytes[0].push(memory_mib(quiet.process.pid()));
        mebibytes[1].push(memory_mib(live.pid()));
        thread::sleep(length / 120);
    }
    assert_eq!(quiet.stop().device(&fast.name).count("read/bytes"), fio.total("read/io_bytes"));
    assert_flat("Under load, with exact totals", &mebibytes[0]);
    assert_flat("Under load, with the live view", &mebibytes[1]);
}

fn main() {
    let minutes = env::args().nth(1).and_then(|minutes| minutes.parse().ok());
    let length = Duration::from_mins(minutes.expect("usage: MINUTES [PART]"));
    let wants = |part: &str| env::args().nth(2).is_none_or(|only| only == part);
    if wants("exits") {
        short_lived_processes(false);
        short_lived_processes(true);
    }
    if wants("load") {
        long_load(length);
    }
    if wants("churn") {
        churn::run(length / 2);
    }
}
