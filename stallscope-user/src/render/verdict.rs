//! The verdict, the phases, the stalls and the advice, as lines of text.

use std::collections::BTreeSet;

use super::{
    table::Table,
    units::{self, list, or_dash, percent, seconds},
};
use crate::query::{JobRow, PhaseKind, Summary, Text, costliest_episodes};

/// The JSON lists them all.
const ROWS_LISTED: usize = 10;

/// Each job's sentence over its evidence, the worst first.
pub fn opening(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::from_iter(summary.jobs.is_empty().then(|| summary.verdict.to_string()));
    for JobRow { verdict, steps, .. } in
        summary.jobs_worst_first().into_iter().take(2 * ROWS_LISTED)
    {
        lines.push(verdict.to_string());
        lines.extend(verdict.evidence.iter().map(|Text(line)| format!("  {line}")));
        lines.extend(steps.iter().map(|steps| format!("  {steps}")));
    }
    lines.extend(summary.cluster.as_ref().map(|cluster| cluster.finding.to_string()));
    lines.extend(summary.cost.as_ref().map(|cost| cost.sentence()));
    lines
}

/// For the line of each second.
pub fn briefly(summary: &Summary) -> Option<String> {
    let verdict = &summary.verdict;
    let partial = if verdict.partial { " (partial)" } else { "" };
    Some(format!("{}{partial}, stall {}", verdict.cause, percent(verdict.data_stall?)))
}

/// With several jobs, each one's lines stand under its name.
pub fn by_job(summary: &Summary, table: impl Fn(&JobRow) -> Table) -> Vec<Table> {
    let mut all = Vec::new();
    let tables = summary.jobs.iter().map(|job| (job, table(job)));
    for (job, table) in tables.filter(|(_, table)| !table.is_empty()) {
        all.extend((summary.jobs.len() > 1).then(|| Table::prose([format!("Job {}:", job.name)])));
        all.push(table);
    }
    all
}

/// Each rank that a scheduler, a runtime or its launcher has a name for.
pub fn ranks(summary: &Summary) -> Table {
    let mut table = Table::new("PID <GPU <IS");
    let ranks = summary.jobs.iter().flat_map(|job| &job.ranks);
    let of_ranks = ranks.map(|rank| (rank.pid, &rank.gpus, &rank.identity));
    // One process stands for the others of its container or step.
    let mut seen = BTreeSet::new();
    let others =
        summary.processes.iter().filter(|row| row.gpus.is_empty()).chain(&summary.neighbours);
    let of_others = others
        .filter(|row| seen.insert(&row.identity))
        .map(|row| (Some(row.pid), &row.gpus, &row.identity));
    let named = of_ranks.chain(of_others).filter(|(.., identity)| !identity.phrases().is_empty());
    for (pid, gpus, identity) in named.take(4 * ROWS_LISTED) {
        table.add(&[&list(pid), &list(gpus), &identity.phrases().join(", ")]);
    }
    table
}

pub fn phases(job: &JobRow) -> Table {
    if job.phases.iter().all(|phase| phase.kind == PhaseKind::Steady) && job.phases.len() < 2 {
        return Table::prose([]);
    }
    let mut table =
        Table::new("<PHASE START LENGTH <CAUSE GPU-IDLE STORAGE NETWORK FETCHED LOADING RATE");
    let (listed, rest) = job.longest_phases(ROWS_LISTED);
    for phase in listed {
        let verdict = &phase.verdict;
        let [start, length, loading] =
            [phase.offset_s, phase.duration_s, phase.loading_s].map(seconds);
        let shares = [verdict.gpu_idle, verdict.storage_stall, verdict.network_stall].map(percent);
        let fetched = or_dash(phase.fetched_bytes, units::bytes);
        table.add(&[&phase.kind.name(), &start, &length, &verdict.cause]).and(shares);
        table.and([fetched, loading, units::rate(phase.fetched_bytes_per_s)]);
    }
    table.with_rest(rest, "shorter ones")
}

pub fn episodes(job: &JobRow) -> Table {
    let mut table = Table::new("START LENGTH <CAUSE GPU GPU-IDLE STORAGE NETWORK");
    let (listed, rest) = costliest_episodes(std::slice::from_ref(job), ROWS_LISTED);
    for (_, episode) in listed {
        let [start, length] = [episode.offset_s, episode.duration_s].map(seconds);
        let shares = [episode.gpu_idle, episode.storage_stall, episode.network_stall].map(percent);
        table.add(&[&start, &length, &episode.cause, &list(episode.gpu)]).and(shares);
    }
    table.with_rest(rest, "shorter ones")
}

pub fn page_cache(job: &JobRow) -> Vec<String> {
    let cache = &job.page_cache;
    if cache.asked_bytes.max(cache.fetched_bytes) < 1 << 20 {
        return Vec::new();
    }
    let Some((cached, factor)) = cache.cached.zip(cache.amplification) else {
        return vec![
            "The page cache's share is not known: the kernel does not count these reads.".into(),
        ];
    };
    vec![format!(
        "The loader asked for {}, of which memory served {}. It fetched {factor:.2} bytes for each.",
        units::bytes(cache.asked_bytes),
        percent(cached)
    )]
}
