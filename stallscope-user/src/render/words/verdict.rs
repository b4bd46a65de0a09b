//! A verdict in words.

use std::fmt::{self, Display, Formatter};

use crate::model::some_of;
use crate::query::{Breakdown, Cause, Doubt, Observation, Verdict, WaitKind};
use crate::render::units::{percent, plural};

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
            Some(_) => out.write_str(&sentence(self)),
            None => out.write_str("No verdict: no traced process was seen to use a GPU."),
        }
    }
}

fn sentence(verdict: &Verdict) -> String {
    let job = format!("job {}", verdict.job_name);
    let gpu = verdict.gpu.map_or("the GPU".into(), |index| format!("GPU {index}"));
    let gpu = gpu + &verdict.host.as_ref().map_or(String::new(), |host| format!(" of {host}"));
    let idles = match (verdict.gpu_idle, verdict.straggler_pid) {
        (None, _) => format!("{gpu} is shared, but the trainer stands still"),
        (idle, None) => format!("{gpu} idles {}", percent(idle)),
        (idle, Some(pid)) => {
            let who = verdict
                .straggler_rank
                .map_or(format!("PID {pid}"), |rank| format!("rank {rank} (PID {pid})"));
            format!("all ranks wait for {who}, whose {gpu} idles {}", percent(idle))
        }
    };
    let (storage, target) = (percent(verdict.storage_stall), target(verdict));
    let busy = format!("{gpu} is {} busy", percent(verdict.gpu_busy()));
    let faster = if verdict.partial {
        String::new()
    } else {
        format!("; faster storage would save {storage}")
    };
    let storage_cost = with_range(verdict.storage_stall, verdict.storage_stall_range);
    let finding = match (verdict.cause, verdict.doubt) {
        (Cause::Storage, _) => {
            format!("Storage costs {job} {storage_cost}: {idles}, waiting for {target}")
        }
        (Cause::Network, _) => {
            let cost = with_range(verdict.network_stall, verdict.network_stall_range);
            format!("The network costs {job} {cost}: {idles}, waiting for {target}")
        }
        (Cause::Cpu, _) => {
            let how = if verdict.loader_waits_for_cpu { "waits for a CPU" } else { "computes" };
            format!("The CPU limits {job}: {idles} while its loader {how}{faster}")
        }
        (Cause::Other, _) => {
            format!("The trainer itself limits {job}: {idles} while its loader has slack{faster}")
        }
        (Cause::Mixed, _) => {
            let others = [
                ("the network", verdict.network_stall),
                ("the CPU", verdict.cpu_stall),
                ("the trainer", verdict.trainer_stall),
            ];
            let others = others.into_iter().filter(|(_, stall)| *stall >= Some(0.05));
            let others: String =
                others.map(|(name, stall)| format!(", {name} {}", percent(stall))).collect();
            format!("No one cause limits {job}: {idles}; storage costs it {storage_cost}{others}")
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
        (Cause::Compute, _) => format!("The GPU limits {job}: {busy}{faster}"),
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
            Self::GpuThrottles(reasons) => write!(
                out,
                "GPU throttle reasons: {}. Copies to the GPU and kernel launches were not measured.",
                reasons.as_ref().map_or("not known".into(), some_of)
            ),
        }
    }
}
