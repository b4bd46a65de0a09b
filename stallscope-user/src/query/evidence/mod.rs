//! Gathers the measurements that advice rests on.

mod block;
mod reads;

use super::{
    figures::share,
    rows::{
        advice::AdviceRow,
        chain::{ChainRow, LinkRole},
        code::{CodeRole, CodeRow, CodeState},
        jobs::JobRow,
        time::Breakdown,
        waits::{WaitKind, WaitsOn},
    },
    summary::Summary,
    verdict::cpu_use,
};
use crate::diagnose::{
    CpuEvidence, Evidence, Judged, LoaderLayout, NetworkEvidence, PhaseKind, Slice,
    StartupEvidence, ThreadShares, advise,
};
use crate::model::{Access, SECOND_NS, WaitTarget};
use crate::store::{Job, Store};

/// A worker that is on the path to the trainer for this share of the time only stops to hand over.
const FLAT_OUT: f64 = 0.8;

pub fn advice_for(
    store: &Store,
    summary: &Summary,
    job: &Job,
    row: &JobRow,
    judged: &Judged,
) -> Vec<AdviceRow> {
    let evidence = gather_evidence(store, summary, job, row, judged);
    evidence.iter().flat_map(advise).map(AdviceRow::from).collect()
}

/// None if the job has no verdict.
fn gather_evidence(
    store: &Store,
    summary: &Summary,
    job: &Job,
    row: &JobRow,
    judged: &Judged,
) -> Option<Evidence> {
    let (catalog, verdict) = (store.catalog(), &row.verdict);
    let savings = judged.judgement.filter(|_| verdict.data_stall.is_some())?;
    // A loader that is swamped in one phase and idle in the next is neither on average.
    let slice = judged.costliest_phase();
    let costliest = |is_write: bool| {
        let named =
            verdict.waits_on.as_ref().filter(|on| matches!(on.access, WaitKind::Write) == is_write);
        let longest = || {
            judged.sum.waits.iter().find(|((_, access), _)| (*access == Access::Write) == is_write)
        };
        named.map(|on| on.target).or_else(|| Some(longest()?.0.0))
    };
    let target = costliest(false);
    // A job on NFS reads its libraries from some disk, which says nothing of its stall.
    let on_disk = target.filter(|target| catalog.is_on_block_device(*target));
    let (block, disk) = on_disk.map(|_| block::block(store, summary, job)).unwrap_or_default();
    let mut reads = target.map(|target| reads::reads(store, job, target, disk)).unwrap_or_default();
    reads.amplification = row.page_cache.amplification;
    reads.mean_bytes = reads.mean_bytes.or(block.mean_bytes);
    let alone = verdict.chain.iter().flat_map(|chain| &chain.savings);
    let is_one_of_several = alone.clone().count() > 1 && reads.peer.is_none();
    let mut alone =
        alone.filter(|one| is_one_of_several && Some(&one.name) == reads.target.as_ref());
    reads.saving = alone.next().map(|one| one.saving);

    let (startups, others): (Vec<_>, Vec<_>) =
        row.phases.iter().partition(|phase| phase.kind == PhaseKind::Startup);
    let startup_s: f64 = startups.iter().map(|phase| phase.stalled_s()).sum();
    let shares = |Breakdown { threads, running, cpu_wait, idle, .. }| ThreadShares {
        threads,
        running,
        cpu_wait,
        idle,
    };
    let pools = job.ranks.iter().flat_map(|rank| catalog.cpu_pools(*rank));
    let limit = pools.min_by(|one, other| one.cpus().total_cmp(&other.cpus()));
    let sharing = job
        .ranks
        .iter()
        .filter(|rank| limit.is_some_and(|pool| catalog.cpu_pools(**rank).contains(pool)));
    let gpus = summary.gpus.iter().filter(|gpu| job.gpus.contains(&gpu.index));
    let has_loader = slice.time.unaided < slice.length / 2.0;
    let loader = Breakdown::of_loader(&slice.time).filter(|_| has_loader).map(shares);
    // The mean thread may only wait for a helper such as curl, or feed a rank that waits for a slow
    // one. The path to the trainer tells. A lock or a daemon is busy for all the workers at once.
    let on_path = (savings.reading + savings.computing).min(1.0);
    let is_own = |chain: &ChainRow| {
        !chain.lock && chain.links.iter().all(|link| link.role != LinkRole::Process)
    };
    let is_flat_out = on_path >= FLAT_OUT && verdict.chain.as_ref().is_some_and(is_own);
    let flat_out = |own: ThreadShares| ThreadShares { idle: own.idle.min(1.0 - on_path), ..own };
    let is_loading = |code: &&CodeRow| {
        code.state == CodeState::Running && (code.role == CodeRole::Loader || !has_loader)
    };
    let hot_code = row.code.iter().flatten().find(is_loading);
    Some(Evidence {
        cause: verdict.cause,
        savings,
        is_conclusive: verdict.clears_storage().is_some()
            && !verdict.shared_gpu
            && startup_s < summary.duration_s / 20.0,
        has_phases: others.len() > 1,
        loader: if is_flat_out { loader.map(flat_out) } else { loader },
        trainer: Breakdown::of_trainer(&slice.time).map(shares).unwrap_or_default(),
        layout: layout(store, job, row, slice),
        steps_per_s: row.steps.as_ref().map(|steps| steps.per_s),
        cpus: CpuEvidence {
            used: cpu_use(slice),
            limit: limit.cloned(),
            ranks: sharing.count() as u64,
        },
        hot_code: hot_code.map(|code| {
            let own = code.caller.as_ref().unwrap_or(&code.frame);
            format!("{}, {}:{}", own.function, own.file, own.line)
        }),
        memory: reads::memory(store, job, &reads),
        reads,
        block,
        network: network(summary, target),
        write_target: costliest(true)
            .map(|target| WaitsOn::new(store, job, (target, Access::Write)).name),
        startup: startup(store, job, row),
        pcie_bytes_per_s: gpus.filter_map(|gpu| gpu.pcie_rx_bytes_per_s).sum::<u64>() as f64,
    })
}

fn layout(store: &Store, job: &Job, row: &JobRow, slice: &Slice) -> LoaderLayout {
    let (time, own) = (&slice.time, slice.time.layout);
    let mean = |sum: f64, length: f64| (sum / length.max(1e-9)).round() as u64;
    let is_mostly = |length: f64| length >= time.watched / 2.0;
    LoaderLayout {
        workers: mean(own.workers, time.watched),
        replaced_workers: replaced_workers(store, job),
        threads_in_turn: if is_mostly(own.turn_time) {
            mean(own.turn_threads, own.turn_time)
        } else {
            0
        },
        pools: mean(own.pools, time.watched),
        pool_threads: mean(own.pool_threads, own.pools),
        in_pools: (own.pool_running / time.readers.running.max(1e-9)).min(1.0),
        has_lock: row.verdict.chain.as_ref().is_some_and(|chain| chain.lock),
    }
}

/// The ranks' workers that began after another had exited. A command that a rank runs is none.
fn replaced_workers(store: &Store, job: &Job) -> u64 {
    let (catalog, attribution) = (store.catalog(), store.scope().judged());
    let workers = catalog.processes().filter(|(id, facts)| {
        let activity = |id| store.totals().activities.get(id).copied().unwrap_or_default();
        // A worker has a thread for its queue, and a fork server hands no data on.
        let has_threads = facts.exited_ns.is_none() || activity(id).exits > 1;
        let is_of_rank = job.ranks.contains(&facts.parent)
            || activity(&facts.parent).deliveries < activity(id).deliveries;
        attribution.is_in(*id, job) && !job.ranks.contains(id) && has_threads && is_of_rank
    });
    let workers = Vec::from_iter(workers.map(|(_, facts)| facts));
    let Some(first_exit_ns) = workers.iter().filter_map(|facts| facts.exited_ns).min() else {
        return 0;
    };
    // An exit is noticed a moment late.
    let since_ns = (store.header().started_unix_ns + first_exit_ns).saturating_sub(SECOND_NS / 4);
    workers.iter().filter(|facts| facts.started_unix_ns > since_ns).count() as u64
}

fn startup(store: &Store, job: &Job, row: &JobRow) -> Option<StartupEvidence> {
    let lost_s = row.verdict.startup_lost_s?;
    let phase = row.phases.iter().find(|phase| phase.kind == PhaseKind::Startup)?;
    let length_s: f64 = row.phases.iter().map(|phase| phase.duration_s).sum();
    let reads = reads::reads(store, job, phase.verdict.waits_on.as_ref()?.target, None);
    Some(StartupEvidence { lost_s, share: lost_s / length_s, reads })
}

fn network(summary: &Summary, target: Option<WaitTarget>) -> NetworkEvidence {
    let health = &summary.health;
    let links = health.links.iter().filter_map(|link| Some((link.name.clone(), link.utilization?)));
    let mounts = summary.mounts.iter().filter(|mount| Some(mount.target) == target);
    let calls = mounts.flat_map(|mount| mount.rpc.iter().flatten());
    let (calls, repeats) =
        calls.fold((0, 0), |(calls, repeats), row| (calls + row.calls, repeats + row.retransmits));
    // A handful of segments says nothing.
    let segments = health.tcp_segments.unwrap_or(0).max(1000);
    NetworkEvidence {
        fullest_link: links.max_by(|(_, one), (_, other)| one.total_cmp(other)),
        retransmitted: share(health.tcp_retransmits.unwrap_or(0), segments)
            .max(share(repeats, calls.max(100))),
    }
}
