//! The state of the simulated GPUs, which is a folder named by `NVML_DOUBLE_DIR`:
//!
//! - `scenario.json`: a `Scenario`, read at each call, so a test can change it mid-run.
//! - `context-GPU-PID`: the bytes that a process holds on a GPU. `mps-GPU-PID` is an MPS client's.
//! - `busy-GPU`: a line `START END` for each kernel, in nanoseconds of `CLOCK_MONOTONIC`.
//! - `spin-GPU`: the same for the kernels that only wait for other ranks.
//! - `handles`: written here, a line `open` or `closed` each time that NVML is.

use std::{
    env, fs,
    io::{Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;

/// The driver's shortest sampling period.
pub const PERIOD_NS: u64 = 166_666_667;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub gpus: u32,
    /// An `nvmlReturn_t` for `nvmlInit`.
    pub init_error: u32,
    pub init_hangs: bool,
    pub lost_gpu: Option<u32>,
    pub hanging_gpu: Option<u32>,
    pub mig: bool,
    /// Like a GPU before Hopper, with no GPM.
    pub old: bool,
    pub boot_clock: bool,
    /// Sample buffers also hold impossible times and values, and repeat themselves.
    pub junk: bool,
    /// `nvmlDeviceGetSamples` only ever says `NotFound`.
    pub no_samples: bool,
    /// The buffer has no samples of the times in which no kernel ran.
    pub skips_idle: bool,
    /// As under MIG without the capability to monitor it.
    pub hides_holders: bool,
    /// NVML's bits.
    pub throttle_reasons: u64,
}

fn folder() -> PathBuf {
    env::var_os("NVML_DOUBLE_DIR").expect("NVML_DOUBLE_DIR names the simulation's folder").into()
}

pub fn scenario() -> Scenario {
    // The folder is removed at the end of a test, perhaps before the last call.
    let text = fs::read_to_string(folder().join("scenario.json")).unwrap_or("{}".into());
    serde_json::from_str(&text).expect("scenario.json is valid")
}

pub fn log_handle(state: &str) {
    let log = fs::File::options().create(true).append(true).open(folder().join("handles"));
    _ = log.and_then(|mut log| log.write_all(format!("{state}\n").as_bytes()));
}

pub fn now_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The PID and memory of each live process with a context.
pub fn contexts(kind: &str, gpu: u32) -> Vec<(u32, u64)> {
    let context = |entry: fs::DirEntry| {
        let pid: u32 =
            entry.file_name().to_str()?.strip_prefix(&format!("{kind}-{gpu}-"))?.parse().ok()?;
        let bytes = fs::read_to_string(entry.path()).ok()?.parse().ok()?;
        Path::new(&format!("/proc/{pid}/exe")).exists().then_some((pid, bytes))
    };
    fs::read_dir(folder()).into_iter().flatten().flatten().filter_map(context).collect()
}

/// The recent kernels of one GPU.
pub struct Kernels {
    working: Vec<(u64, u64)>,
    spinning: Vec<(u64, u64)>,
}

impl Kernels {
    pub fn read(gpu: u32, since_ns: u64) -> Self {
        let [working, spinning] =
            ["busy", "spin"].map(|log| recent(&format!("{log}-{gpu}"), since_ns));
        Self { working, spinning }
    }

    pub fn busy_percent(&self, from_ns: u64, to_ns: u64) -> u32 {
        let parts = [&self.working, &self.spinning].map(|spans| percent(spans, from_ns, to_ns));
        (parts[0] + parts[1]).round().min(100.0) as u32
    }

    /// Work keeps four fifths of the multiprocessors busy, and a wait in a collective a tenth.
    pub fn sm_percent(&self, from_ns: u64, to_ns: u64) -> f64 {
        0.8 * percent(&self.working, from_ns, to_ns) + 0.1 * percent(&self.spinning, from_ns, to_ns)
    }
}

fn percent(spans: &[(u64, u64)], from_ns: u64, to_ns: u64) -> f64 {
    let overlaps =
        spans.iter().map(|&(start, end)| end.min(to_ns).saturating_sub(start.max(from_ns)));
    (100.0 * overlaps.sum::<u64>() as f64 / (to_ns - from_ns).max(1) as f64).min(100.0)
}

/// The end of a log, from a second before `since_ns` on. Parsing the rest would cost more than the
/// tracer's own work.
fn recent(log: &str, since_ns: u64) -> Vec<(u64, u64)> {
    const TAIL_BYTES: u64 = 64 << 10;
    const DISORDER_NS: u64 = 1_000_000_000;
    let mut text = String::new();
    let mut is_cut = false;
    if let Ok(mut file) = fs::File::open(folder().join(log)) {
        is_cut = file.seek(SeekFrom::End(-(TAIL_BYTES as i64))).is_ok();
        file.read_to_string(&mut text).expect("the log is text");
    }
    let span = |line: &str| {
        line.split_once(' ').and_then(|(start, end)| Some((start.parse().ok()?, end.parse().ok()?)))
    };
    let whole = if is_cut { text.split_once('\n').map_or("", |(_, rest)| rest) } else { &text };
    // The last line may be half written, and the jobs that share a GPU write out of order.
    let is_recent =
        |(start, end): &(u64, u64)| start.max(end).saturating_add(DISORDER_NS) > since_ns;
    whole.lines().rev().filter_map(span).take_while(is_recent).collect()
}
