//! The findings that are said in words, in the live view and the text alike.

use super::units::{self, plural};
use crate::{
    analysis::{Summary, summary::HungRow},
    model::{KernelWork, Op},
};

/// The GPUs' idleness beside the latency of one operation: `preferred`, if there was any.
pub fn headline(summary: &Summary, preferred: Op) -> String {
    let measured = summary.gpus.iter().filter_map(|gpu| Some((gpu, 1.0 - gpu.utilization?)));
    let in_use = measured.filter(|(gpu, _)| !gpu.pids.is_empty());
    let gpu = match in_use.max_by(|(_, one), (_, other)| one.total_cmp(other)) {
        Some((gpu, idle)) => {
            let remark = match (gpu.shared, summary.gpus.len()) {
                (true, _) => " (shared, so this job may idle more)",
                (false, 1) => "",
                (false, _) => " (the idlest)",
            };
            format!("GPU {} idle {}{remark}", gpu.index, units::percent(Some(idle)))
        }
        None if summary.gpus.iter().all(|gpu| gpu.pids.is_empty()) => "No GPU seen in use".into(),
        None => "GPU activity unknown".into(),
    };
    let timed = summary.total.present().filter_map(|(op, figures)| Some((op, figures.latency_us?)));
    match timed.min_by_key(|(op, _)| *op != preferred) {
        Some((op, latency)) => {
            let [p50, p99] = [latency.p50, latency.p99].map(units::time_us);
            format!("{gpu}; {} latency p50 {p50}, p99 {p99}", units::op(op))
        }
        None if summary.is_narrowed => format!("{gpu}; no I/O on the selected devices"),
        None => format!("{gpu}; no block I/O (the page cache, NFS and FUSE are not traced)"),
    }
}

/// What makes the figures incomplete or needs action, the most urgent first.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let mut warnings: Vec<String> =
        summary.hung.first().map(|oldest| hung(oldest, summary.hung.len())).into_iter().collect();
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
    for job in &summary.jobs {
        if let Some(selectors) = &job.covered_by {
            let ranks = units::list(&job.untraced_pids);
            warnings.push(format!("for the whole job run `sudo stallscope trace {selectors}`: ranks {ranks} are not traced"));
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
