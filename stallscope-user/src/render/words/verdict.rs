//! A verdict in words.

use std::fmt::{self, Display, Formatter};

use crate::model::some_of;
use crate::query::{Breakdown, Cause, Doubt, Observation, TrainerLimit, Verdict, WaitKind};
use crate::render::units::{count, percent, plural, rate, seconds};

/// Any start reads a few libraries.
const STARTUP_MENTIONED_S: f64 = 0.5;

fn with_range(stall: Option<f64>, range: Option<[f64; 2]>) -> String {
    let [low, high] = range.unwrap_or_default().map(|share| (100.0 * share).round());
    format!("{} of its time ({low} to {high}%)", percent(stall))
}

fn target(verdict: &Verdict) -> String {
    verdict.waits_on.as_ref().map_or("storage".into(), |on| match on.access {
        WaitKind::Write => format!("writes to {}", on.name),
        WaitKind::Metadata => format!("opens and lookups on {}", on.name),
        WaitKind::Read => format!("reads from {}", on.name),
    })
}

impl Display for Verdict {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.job {
            Some(_) => write!(out, "{}{}", sentence(self), caveats(self)),
            None => out.write_str("No verdict: no traced process was seen to use a GPU."),
        }
    }
}

fn caveats(verdict: &Verdict) -> String {
    let startup = verdict.startup_lost_s.filter(|lost_s| *lost_s >= STARTUP_MENTIONED_S);
    let startup =
        startup.map(|lost_s| format!(" Waiting for data cost its start {}.", seconds(lost_s)));
    let highest =
        verdict.data_stall_range.filter(|_| verdict.is_in_doubt && verdict.cause != Cause::Unknown);
    let doubt = highest.map(|[_, highest]| {
        format!(
            " Not all of its waiting is explained, so data may cost it up to {}.",
            percent(highest)
        )
    });
    startup.into_iter().chain(doubt).collect()
}

fn sentence(verdict: &Verdict) -> String {
    let job = format!("job {}", verdict.job_name);
    let gpu = verdict.gpu.map_or("the GPU".into(), |index| format!("GPU {index}"));
    let gpu = gpu + &verdict.host.as_ref().map_or(String::new(), |host| format!(" of {host}"));
    let has_gpu = verdict.trainers_without_gpu.is_empty();
    let idles = match (verdict.gpu_idle, verdict.straggler_pid) {
        (None, _) if !has_gpu => "its trainer stands still".into(),
        (None, _) => format!("{gpu} is shared, but the trainer stands still"),
        (idle, None) if verdict.are_late_in_turn => {
            format!("its GPUs idle or spin for a late rank {} of the time", percent(idle))
        }
        (idle, None) => format!("{gpu} idles {}", percent(idle)),
        (idle, Some(pid)) => {
            let who = verdict
                .straggler_rank
                .map_or(format!("PID {pid}"), |rank| format!("rank {rank} (PID {pid})"));
            format!("all ranks wait for {who}, whose {gpu} idles {}", percent(idle))
        }
    };
    let (storage, target) = (percent(verdict.data_stall), target(verdict));
    let busy = if has_gpu {
        format!("{gpu} is {} busy", percent(verdict.gpu_busy()))
    } else {
        "its trainer hardly waits".into()
    };
    let faster = if verdict.partial || verdict.is_in_doubt {
        String::new()
    } else {
        format!("; faster storage would save {storage}")
    };
    let cost = with_range(verdict.data_stall, verdict.data_stall_range);
    let has_both = verdict
        .storage_stall
        .zip(verdict.network_stall)
        .is_some_and(|(one, other)| one.min(other) >= 0.05);
    let finding = match (verdict.cause, verdict.doubt) {
        (Cause::Storage | Cause::Network, _) if has_both => {
            format!("Storage and the network cost {job} {cost}: {idles}, waiting for {target}")
        }
        (Cause::Storage, _) => {
            format!("Storage costs {job} {cost}: {idles}, waiting for {target}")
        }
        (Cause::Network, _) => {
            format!("The network costs {job} {cost}: {idles}, waiting for {target}")
        }
        (Cause::Cpu, _) => {
            let how = if verdict.loader_waits_for_cpu { "waits for a CPU" } else { "computes" };
            format!("The CPU limits {job}: {idles} while its loader {how}{faster}")
        }
        (Cause::Other, _) if verdict.waits_for_ranks => {
            format!(
                "The ranks of {job} wait for each other: {idles} until another rank has done its work{faster}"
            )
        }
        (Cause::Other, _) if verdict.trainer_limit == Some(TrainerLimit::Copies) => format!(
            "Copies to the GPU limit {job}: {idles}, {} for copies of {}{faster}",
            percent(verdict.copy_stall),
            rate(verdict.copied_bytes_per_s)
        ),
        (Cause::Other, _) if verdict.trainer_limit == Some(TrainerLimit::Launches) => format!(
            "Kernel launches limit {job}: {idles} while its trainer launches {} small kernels a second{faster}",
            count(verdict.launches_per_s)
        ),
        (Cause::Other, _) => {
            format!("The trainer itself limits {job}: {idles} while its loader has slack{faster}")
        }
        (Cause::Mixed, _) => {
            let trainer = match verdict.trainer_limit {
                Some(TrainerLimit::Copies) => ("copies to the GPU", verdict.copy_stall),
                Some(TrainerLimit::Launches) => ("kernel launches", verdict.trainer_stall),
                None => ("the trainer", verdict.trainer_stall),
            };
            let others = [("the CPU", verdict.cpu_stall), trainer];
            let others = others.into_iter().filter(|(_, stall)| *stall >= Some(0.05));
            let others: String =
                others.map(|(name, stall)| format!(", {name} {}", percent(stall))).collect();
            format!("No one cause limits {job}: {idles}; waiting for data costs it {cost}{others}")
        }
        (Cause::Compute, _) if verdict.partial => {
            return format!(
                "Not all ranks of {job} are traced: {busy}, but may be waiting for one that is not."
            );
        }
        (Cause::Compute, _) if verdict.may_starve_in_turn => format!(
            "{busy}, but the ranks of {job} wait for input in turn, which may cost it up to {}",
            percent(verdict.storage_stall_range.map(|[_, highest]| highest))
        ),
        (Cause::Compute, _) if verdict.wait_beside_busy_gpu.is_some() => format!(
            "{busy}, but threads of {job} wait {} of the time for {target}, which delays any request that needs them",
            percent(verdict.wait_beside_busy_gpu)
        ),
        (Cause::Compute, _) if verdict.may_be_draining => format!(
            "The loader of {job} reads without a pause: {busy}, but perhaps only until the prefetched batches run out"
        ),
        (Cause::Compute, _) if !has_gpu => format!("Training itself limits {job}: {busy}{faster}"),
        (Cause::Compute, _) => format!("The GPU limits {job}: {busy}{faster}"),
        (Cause::Unknown, Some(Doubt::NoGpuSignal | Doubt::TooShort)) if !has_gpu => {
            format!("No verdict on {job}: it takes a second of its trainer's time")
        }
        (Cause::Unknown, Some(Doubt::NoGpuSignal)) => {
            format!("No verdict on {job}: the utilization of {gpu} is not known")
        }
        (Cause::Unknown, Some(Doubt::NoThreadTimes)) => {
            format!("No verdict on {job}: the sched source is off, so its threads are not seen")
        }
        (Cause::Unknown, Some(Doubt::TooShort)) => {
            format!("No verdict on {job}: it takes a second of GPU samples")
        }
        (Cause::Unknown, Some(Doubt::Untraced)) => {
            return format!("No verdict on {job}: {idles}, and that rank is not traced.");
        }
        (Cause::Unknown, Some(Doubt::Unexplained)) => {
            format!(
                "No verdict on {job}: {idles}, waiting for work or for something that is not traced"
            )
        }
        (Cause::Unknown, None) => {
            format!("No verdict on {job}: {gpu} is shared, and the trainer hardly waits")
        }
    };
    finding + if verdict.partial { "; ranks that are not traced may hold it up too." } else { "." }
}

/// The parts of a breakdown that are worth a word, the largest first.
fn parts(time: &Breakdown, [other, idle]: [&str; 2]) -> String {
    let mut parts = [
        (time.device, "blocked on a block device"),
        (time.filesystem, "blocked on a filesystem"),
        (time.socket, "blocked on a socket"),
        (time.running, "running"),
        (time.cpu_wait, "waiting for a CPU"),
        (time.other, other),
        (time.idle, idle),
    ];
    parts.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    let worth = parts.iter().filter(|(share, _)| *share >= 0.02);
    Vec::from_iter(worth.map(|(share, what)| format!("{} {what}", percent(*share)))).join(", ")
}

impl Display for Observation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Chain(chain) => chain.fmt(out),
            Self::Code(row) => write!(out, "Code ({}): {row}.", row.role),
            Self::Trainers(trainers) => {
                let named = trainers.iter().map(|(pid, name)| format!("{name} (PID {pid})"));
                write!(
                    out,
                    "No GPU is seen, so the trainer is taken to be the topmost process that does more than start others: {}.",
                    some_of(Vec::from_iter(named))
                )
            }
            Self::Loader(time) => {
                let threads = plural((time.threads.round() as u64).max(1), "thread");
                let parts = parts(time, ["in other sleeps", "idle and ahead"]);
                write!(out, "Loader ({threads}): {parts}.")
            }
            Self::Trainer(time) => {
                let parts = parts(time, ["in other sleeps", "waiting for input"]);
                let switches = time.switches_per_s();
                write!(out, "Trainer: {parts}; {switches} context switches a second.")
            }
            Self::CpuUse(share) => {
                write!(out, "The job uses {} of the CPU time that it may have.", percent(*share))
            }
            Self::GpuThrottles(reasons, sees_cuda) => {
                let reasons = reasons.as_ref().map_or("not known".into(), some_of);
                let unseen = " Copies to the GPU and kernel launches were not measured.";
                write!(
                    out,
                    "GPU throttle reasons: {reasons}.{}",
                    if *sees_cuda { "" } else { unseen }
                )
            }
        }
    }
}
