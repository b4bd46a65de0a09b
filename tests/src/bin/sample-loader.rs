//! A training job in the shape of PyTorch's: ranks, whose workers read batches ahead, deliver them
//! in order, and are replaced each epoch. Its GPU steps are sleeps, logged for the NVML double.

use std::{
    env,
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use clap::Parser;
use rustix::{
    process::{Signal, set_parent_process_death_signal},
    time::{ClockId, clock_gettime},
};

const LARGEST_SAMPLE_BYTES: usize = 64 << 10;
const PREFETCH: usize = 2;

#[derive(Parser)]
#[command(args_override_self = true)]
struct Job {
    /// The device to read
    #[arg(long)]
    data: PathBuf,
    /// With more than one, this process is their launcher and rank N takes GPU N
    #[arg(long, default_value_t = 1)]
    ranks: u32,
    #[arg(long, default_value_t = 0)]
    gpu: u32,
    /// The RANK of the first of several
    #[arg(long, default_value_t = 0)]
    first_rank: u32,
    /// Also hold a small context on GPU 0
    #[arg(long)]
    touch_gpu_0: bool,
    #[arg(long, default_value_t = 2)]
    workers: usize,
    /// Samples in a batch
    #[arg(long, default_value_t = 8)]
    batch: u32,
    #[arg(long, default_value_t = LARGEST_SAMPLE_BYTES)]
    sample_bytes: usize,
    #[arg(long, default_value = "20ms", value_parser = humantime::parse_duration)]
    step: Duration,
    #[arg(long, default_value_t = usize::MAX)]
    steps_per_epoch: usize,
    #[arg(long, hide = true)]
    is_worker: bool,
}

fn main() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let job = Job::parse();
    match (job.is_worker, job.ranks) {
        (true, _) => load(&job),
        (false, 1) => train(&job),
        (false, ranks) => {
            let ranks: io::Result<Vec<Child>> = (0..ranks)
                .map(|rank| {
                    again(&["--ranks=1", &format!("--gpu={rank}")])
                        .env("RANK", (job.first_rank + rank).to_string())
                        .spawn()
                })
                .collect();
            ranks?.iter_mut().try_for_each(|rank| rank.wait().map(drop))
        }
    }
}

/// This program with the same arguments, and more.
fn again(more: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(env::args_os().skip(1)).args(more);
    command
}

fn train(job: &Job) -> io::Result<()> {
    rustix::thread::set_name(c"trainer")?;
    let folder = PathBuf::from(env::var_os("NVML_DOUBLE_DIR").expect("NVML_DOUBLE_DIR is set"));
    let hold = |gpu: u32, bytes: u64| {
        fs::write(folder.join(format!("context-{gpu}-{}", std::process::id())), bytes.to_string())
    };
    if job.touch_gpu_0 {
        hold(0, 400 << 20)?;
    }
    hold(job.gpu, 30 << 30)?;
    let mut kernels =
        File::options().create(true).append(true).open(folder.join(format!("busy-{}", job.gpu)))?;
    loop {
        let start =
            |_| again(&["--is-worker"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut workers: Vec<Child> = (0..job.workers).map(start).collect::<io::Result<_>>()?;
        let order = |worker: &Child, batches: usize| {
            worker.stdin.as_ref().unwrap().write_all(&vec![0; batches])
        };
        workers.iter().try_for_each(|worker| order(worker, PREFETCH))?;
        for step in 0..job.steps_per_epoch {
            if let Some(worker) = workers.get_mut(step % job.workers.max(1)) {
                worker.stdout.as_mut().unwrap().read_exact(&mut [0])?;
                order(worker, 1)?;
            }
            let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
            kernels.write_all(
                format!("{} {}\n", now.as_nanos(), (now + job.step).as_nanos()).as_bytes(),
            )?;
            thread::sleep(job.step);
        }
        workers.iter_mut().try_for_each(|worker| worker.wait().map(drop))?;
    }
}

/// Reads a batch for each byte of standard input, and answers with a byte.
fn load(job: &Job) -> io::Result<()> {
    #[repr(align(4096))]
    struct Sample([u8; LARGEST_SAMPLE_BYTES]);

    rustix::thread::set_name(c"data_worker")?;
    let data = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(&job.data)?;
    let samples = io::Seek::seek(&mut &data, io::SeekFrom::End(0))? / job.sample_bytes as u64;
    let mut sample = Box::new(Sample([0; LARGEST_SAMPLE_BYTES]));
    for _ in io::stdin().lock().bytes() {
        for _ in 0..job.batch {
            data.read_exact_at(
                &mut sample.0[..job.sample_bytes],
                fastrand::u64(..samples) * job.sample_bytes as u64,
            )?;
        }
        // The trainer may be gone.
        _ = io::stdout().write_all(&[0]).and_then(|()| io::stdout().flush());
    }
    Ok(())
}
