//! The opening lines and the warnings of a summary, in the live view and the text alike.

use crate::model::{KernelWork, NvmeFacts, Op};
use crate::query::{BlockedRow, HungRow, LatencyOf, Summary};
use crate::render::units::{self, plural};

/// What was traced, where, and for how long.
pub fn subject(summary: &Summary) -> String {
    let traced = &summary.traced.description;
    let place = match &summary.hosts[..] {
        [host] => format!("{} (Linux {})", host.name, host.kernel),
        hosts => plural(hosts.len() as u64, "node"),
    };
    let format = if summary.duration_s < 600.0 { units::time_ns } else { units::clock };
    let length = format((summary.duration_s * 1e9) as u64);
    format!("{traced} on {place}, for {length} from {}", units::utc(&summary.started_at))
}

/// The GPUs' idleness beside the latency of one operation: `preferred`, if there was any.
pub fn gpu_and_latency(summary: &Summary, preferred: Op) -> String {
    let of =
        |host: &str| if summary.hosts.len() > 1 { format!(" of {host}") } else { String::new() };
    let gpu = match summary.idlest_gpu() {
        Some((gpu, idle)) => {
            let remark = match (gpu.shared, summary.gpus.len()) {
                (true, _) => " (shared, so this job may idle more)",
                (false, 1) => "",
                (false, _) => " (the idlest)",
            };
            format!("GPU {}{} idle {}{remark}", gpu.index, of(&gpu.host), units::percent(idle))
        }
        None if summary.gpus.iter().all(|gpu| gpu.pids.is_empty()) => "No GPU seen in use".into(),
        None => "GPU activity unknown".into(),
    };
    match summary.leading_latency(preferred) {
        Some((subject, latency)) => {
            let what = match subject {
                LatencyOf::Block(op) => format!("{} latency", units::op(op)),
                LatencyOf::Waits { kind, name, host } => {
                    format!("{kind} waits on {}{}", units::list(name), of(host))
                }
            };
            let [p50, p99] = [latency.p50, latency.p99].map(units::time_us);
            units::printable(&format!("{gpu}; {what} p50 {p50}, p99 {p99}"))
        }
        None if summary.quality.main_sources_off().next().is_some() => {
            format!("{gpu}; no I/O was seen, but not every source is on")
        }
        None if summary.traced.is_narrowed => format!("{gpu}; no I/O on the selected devices"),
        None if summary.blocked.is_empty() => {
            format!("{gpu}; no I/O, and no wait on a mount or a peer")
        }
        None => format!("{gpu}; no wait has ended"),
    }
}

/// What makes the figures incomplete or needs action, the most urgent first.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let mut warnings = Vec::from_iter(summary.gaps().cloned());
    warnings.extend(summary.hung.first().map(|oldest| hung(oldest, summary.hung.len())));
    warnings.extend(summary.blocked.first().map(|oldest| blocked(oldest, summary.blocked.len())));
    warnings.extend(summary.quality.main_sources_off().map(|source| {
        format!("the {source} source is off, so figures are missing; `doctor` says why")
    }));
    if let errors @ 1.. = summary.total.errors() {
        warnings.push(format!("{} failed", plural(errors, "I/O")));
    }
    if summary.kernel_io.iter().any(|row| row.kind == KernelWork::Throttled) {
        warnings.push(
            "a cgroup limit delays I/O, by a time that is in no figure here; see `doctor`".into(),
        );
    }
    for device in &summary.devices {
        let Some(nvme) = &device.nvme else { continue };
        if let Some(factor) = nvme.slower_by {
            warnings.push(format!(
                "the path {} is {factor:.1} times as slow as its fastest sibling",
                device.name
            ));
        }
        if let Some(state) = nvme
            .facts
            .state
            .as_ref()
            .filter(|state| !["live", NvmeFacts::REMOVED].contains(&state.as_str()))
        {
            warnings.push(format!("{} is {state}", device.name));
        }
    }
    let quality = &summary.quality;
    if let lost @ 1.. = quality.unrecorded_requests() {
        let lost = plural(lost, "request");
        warnings.push(format!("{lost} on this node went unrecorded, so counts may be low"));
    }
    if quality.lost_switches != 0 {
        warnings.push(
            "more threads are watched than fit their table, so some of their time is missing"
                .into(),
        );
    }
    if quality.lost_processes != 0 {
        warnings.push(
            "some processes found no room in the kernel's table, so they may be unnamed or left out"
                .into(),
        );
    }
    if let lost @ 1.. = quality.lost_wakeups {
        warnings.push(format!(
            "{} went unrecorded, which widens the stall's range",
            plural(lost, "wake-up")
        ));
    }
    for job in &summary.jobs {
        if let Some(selectors) = &job.covered_by {
            let ranks = units::list(&job.untraced_pids);
            warnings.push(if summary.traced.omits_recorded {
                format!("for the whole job pass `{selectors}`: the ranks with PID {ranks} are left out")
            } else {
                format!("for the whole job run `sudo stallscope trace {selectors}`: the ranks with PID {ranks} are not traced")
            });
        }
    }
    warnings
}

fn hung(oldest: &HungRow, count: usize) -> String {
    let place = match &oldest.issued_to {
        Some(disk) => format!("in {disk}"),
        None => format!("{} on {}", oldest.stage, oldest.device),
    };
    let who = oldest.pid.map_or(oldest.comm.clone(), |pid| format!("{} ({pid})", oldest.comm));
    let (ios, op) = (plural(count as u64, "I/O"), units::op(oldest.op));
    format!("{ios} hanging: a {op} by {who} for {:.0} s, {place}", oldest.age_s)
}

fn blocked(oldest: &BlockedRow, count: usize) -> String {
    let place = oldest.mount.as_deref().or(oldest.path.as_deref()).unwrap_or("storage");
    let (threads, pid) = (plural(count as u64, "thread"), units::list(oldest.pid));
    let over = if oldest.before_attach { "over " } else { "" };
    format!("{threads} blocked: {} ({pid}) on {place} for {over}{:.0} s", oldest.comm, oldest.age_s)
}
