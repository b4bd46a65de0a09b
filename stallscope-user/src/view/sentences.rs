//! The findings that are said in words, in the live view and the text alike.

use super::units::{self, plural};
use crate::{
    analysis::{
        Summary,
        summary::{BlockedRow, HungRow},
    },
    model::{KernelWork, Op},
};

/// What was traced, where, and for how long.
pub fn subject(summary: &Summary, traced: &str) -> String {
    let place = match &summary.hosts[..] {
        [host] => format!("{} (Linux {})", host.name, host.kernel),
        hosts => plural(hosts.len() as u64, "node"),
    };
    let length_ns = (summary.duration_s * 1e9) as u64;
    let length = if summary.duration_s < 600.0 {
        units::time_ns(length_ns)
    } else {
        units::clock(length_ns)
    };
    format!("{traced} on {place}, for {length} from {}", units::utc(&summary.started_at))
}

/// The GPUs' idleness beside the latency of one operation: `preferred`, if there was any.
pub fn headline(summary: &Summary, preferred: Op) -> String {
    let of =
        |host: &str| if summary.hosts.len() > 1 { format!(" of {host}") } else { String::new() };
    let measured = summary.gpus.iter().filter_map(|gpu| Some((gpu, 1.0 - gpu.utilization?)));
    let in_use = measured.filter(|(gpu, _)| !gpu.pids.is_empty());
    let gpu = match in_use.max_by(|(_, one), (_, other)| one.total_cmp(other)) {
        Some((gpu, idle)) => {
            let remark = match (gpu.shared, summary.gpus.len()) {
                (true, _) => " (shared, so this job may idle more)",
                (false, 1) => "",
                (false, _) => " (the idlest)",
            };
            format!(
                "GPU {}{} idle {}{remark}",
                gpu.index,
                of(&gpu.host),
                units::percent(Some(idle))
            )
        }
        None if summary.gpus.iter().all(|gpu| gpu.pids.is_empty()) => "No GPU seen in use".into(),
        None => "GPU activity unknown".into(),
    };
    let timed = summary.total.present().filter_map(|(op, figures)| Some((op, figures.latency_us?)));
    let block = timed
        .min_by_key(|(op, _)| *op != preferred)
        .map(|(op, latency)| (format!("{} latency", units::op(op)), latency));
    let on_mounts = summary.mounts.iter().flat_map(|mount| {
        mount.waits.present().map(|(kind, figures)| (kind, figures, (&mount.path, &mount.host)))
    });
    let on_peers =
        summary.peers.iter().map(|peer| ("read", &peer.read, (&peer.address, &peer.host)));
    let longest = on_mounts
        .chain(on_peers)
        .max_by(|(_, one, _), (_, other, _)| one.blocked_s.total_cmp(&other.blocked_s));
    let in_block_io_us = summary.total.waited_us();
    let waits = longest
        .filter(|(_, figures, _)| 1e6 * figures.blocked_s > 2.0 * in_block_io_us as f64)
        .and_then(|(kind, figures, (place, host))| {
            Some((
                format!("{kind} waits on {}{}", units::list(place), of(host)),
                figures.latency_us?,
            ))
        });
    match waits.filter(|_| block.is_none() || preferred == Op::Read).or(block) {
        Some((what, latency)) => {
            let [p50, p99] = [latency.p50, latency.p99].map(units::time_us);
            units::printable(&format!("{gpu}; {what} p50 {p50}, p99 {p99}"))
        }
        None if summary.is_narrowed => format!("{gpu}; no I/O on the selected devices"),
        None if summary.blocked.is_empty() => {
            format!("{gpu}; no I/O, and no wait on a mount or a peer")
        }
        None => format!("{gpu}; no wait has ended"),
    }
}

/// What makes the figures incomplete or needs action, the most urgent first.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let mut warnings: Vec<String> =
        summary.hung.first().map(|oldest| hung(oldest, summary.hung.len())).into_iter().collect();
    warnings.extend(summary.blocked.first().map(|oldest| blocked(oldest, summary.blocked.len())));
    let errors: u64 = summary.total.present().map(|(_, figures)| figures.errors).sum();
    if errors != 0 {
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
        if let Some(state) =
            nvme.facts.state.as_ref().filter(|state| !["live", "removed"].contains(&state.as_str()))
        {
            warnings.push(format!("{} is {state}", device.name));
        }
    }
    let quality = &summary.quality;
    if quality.lost_requests + quality.lost_ios != 0 {
        let lost = plural(quality.lost_requests.max(quality.lost_ios), "request");
        warnings.push(format!("{lost} on this node went unrecorded, so counts may be low"));
    }
    if quality.lost_switches != 0 {
        warnings.push(
            "more threads are watched than fit their table, so some of their time is missing"
                .into(),
        );
    }
    for job in &summary.jobs {
        if let Some(selectors) = &job.covered_by {
            let ranks = units::list(&job.untraced_pids);
            warnings.push(if summary.omits_recorded {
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
    format!(
        "{} hanging: a {} by {who} for {:.0} s, {place}",
        plural(count as u64, "I/O"),
        units::op(oldest.op),
        oldest.age_s
    )
}

fn blocked(oldest: &BlockedRow, count: usize) -> String {
    let place = oldest.mount.as_deref().or(oldest.path.as_deref()).unwrap_or("storage");
    format!(
        "{} blocked: {} ({}) on {place} for {}{:.0} s",
        plural(count as u64, "thread"),
        oldest.comm,
        units::list(oldest.pid),
        if oldest.before_attach { "over " } else { "" },
        oldest.age_s
    )
}
