//! A verdict in words.

use super::{time::Breakdown, verdict::Verdict};
use crate::{
    analysis::{
        Cause,
        stalls::{Doubt, Slice},
    },
    units::{percent, plural},
};

fn with_range(stall: Option<f64>, range: Option<[f64; 2]>) -> String {
    let [low, high] = range.unwrap_or_default().map(|share| (100.0 * share).round());
    format!("{} of its time ({low} to {high}%)", percent(stall))
}

fn place(verdict: &Verdict) -> String {
    verdict.waits_on.as_ref().map_or("storage".into(), |on| match on.access {
        "write" => format!("writes to {}", on.name),
        "metadata" => format!("opens and lookups on {}", on.name),
        _ => format!("reads from {}", on.name),
    })
}

pub fn sentence(verdict: &Verdict, slice: &Slice, doubt: Option<Doubt>) -> String {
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
    let (storage, place) = (percent(verdict.storage_stall), place(verdict));
    let busy = format!("{gpu} is {} busy", percent(verdict.gpu_idle.map(|idle| 1.0 - idle)));
    let faster = if verdict.partial {
        String::new()
    } else {
        format!("; faster storage would save {storage}")
    };
    let finding = match (verdict.cause, doubt) {
        (Cause::Storage, _) => {
            format!(
                "Storage costs {job} {}: {idles}, waiting for {place}",
                with_range(verdict.storage_stall, verdict.storage_stall_range)
            )
        }
        (Cause::Network, _) => {
            format!(
                "The network costs {job} {}: {idles}, waiting for {place}",
                with_range(verdict.network_stall, verdict.network_stall_range)
            )
        }
        (Cause::Cpu, _) => {
            let working =
                if slice.load.reader_time > 0.0 { slice.load.readers } else { slice.load.trainer };
            let how = if working.queued > working.running { "waits for a CPU" } else { "computes" };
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
            format!(
                "No one cause limits {job}: {idles}; storage costs it {}{others}",
                with_range(verdict.storage_stall, verdict.storage_stall_range)
            )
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
        (Cause::Compute, _) if verdict.reads_beside_busy_gpu => format!(
            "{busy}, but threads of {job} wait {} of the time for {place}, which delays any request that needs them",
            percent(Some((slice.load.inner_wait / slice.length).min(1.0)))
        ),
        (Cause::Compute, _) => format!("The GPU limits {job}: {busy}{faster}"),
        (Cause::Unknown, Some(Doubt::NoGpuSignal)) => {
            format!("No verdict on {job}: the utilization of {gpu} is not known")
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
    let worded = parts
        .iter()
        .filter(|(share, _)| *share >= 0.02)
        .map(|(share, what)| format!("{} {what}", percent(Some(*share))));
    worded.collect::<Vec<_>>().join(", ")
}

pub fn evidence(verdict: &Verdict, slice: &Slice) -> Vec<String> {
    let load = &slice.load;
    let mut lines = Vec::new();
    if let Some(time) = Breakdown::new(load.readers, load.reader_time, load.watched) {
        let threads = plural((time.threads.round() as u64).max(1), "thread");
        lines.push(format!(
            "Loader ({threads}): {}.",
            parts(&time, ["in other sleeps", "idle and ahead"])
        ));
    }
    if let Some(time) = Breakdown::new(load.trainer, load.watched, load.watched) {
        lines.push(format!(
            "Trainer: {}; {} context switches a second.",
            parts(&time, ["in other sleeps", "waiting for input"]),
            time.sleeps_per_s + time.preemptions_per_s
        ));
    }
    if load.cpu_floor >= 0.8 * slice.length && slice.length > 0.0 {
        lines.push(format!(
            "The job uses {} of the CPU time that it may have.",
            percent(Some((load.cpu_floor / slice.length).min(1.0)))
        ));
    }
    if verdict.cause == Cause::Other {
        let reasons = verdict.throttle_reasons.as_ref().map_or("not known".into(), |reasons| {
            if reasons.is_empty() { "none".into() } else { reasons.join(", ") }
        });
        lines.push(format!("GPU throttle reasons: {reasons}. Copies to the GPU and kernel launches were not measured."));
    }
    lines
}
