//! Advice for a job that waits for its own CPU work.

use super::{
    evidence::{Evidence, LoaderLayout, ThreadShares},
    prediction::{Delay, HEADROOM, WORTHWHILE, about_if, gaining, speedup},
    remedy::{Advice, Gain, Remedy},
};

/// A job that uses this share of its CPU time fills its CPUs itself.
const FULL: f64 = 0.8;
/// A thread that waits less for a CPU only meets the odd other one.
const CROWDED: f64 = 0.15;

impl Evidence {
    fn computing(&self) -> Delay {
        let starts = self.worker_starts();
        Delay::new(self.savings.cpu - starts, self.savings.computing - starts)
    }
}

pub fn use_processes(evidence: &Evidence) -> Option<Advice> {
    let threads = Some(evidence.layout.threads_in_turn).filter(|threads| *threads != 0)?;
    let gain = evidence.savings.turns;
    let work = evidence.loader.map_or(1.0, |loader| loader.threads * loader.busy());
    let to = ((work * speedup(gain) * HEADROOM).ceil() as u64).max(2);
    gaining(about_if(evidence.has_room(), gain), Remedy::UseProcesses { threads, to })
        .filter(|_| !evidence.is_saturated())
}

/// A trace does not tell a pool's work from its spinning.
pub fn fewer_threads(evidence: &Evidence) -> Option<Advice> {
    let (LoaderLayout { pools, pool_threads: from, in_pools, .. }, cpus) =
        (evidence.layout, evidence.cpus_for_rank()?);
    let to = ((cpus / pools as f64) as u64).max(1);
    let remedy = Remedy::FewerThreads { from, to, workers: pools, cpus };
    gaining(Gain::AtMost(evidence.computing().saving), remedy)
        .filter(|_| in_pools >= 0.5 && from >= to.saturating_mul(2))
}

pub fn decoding(evidence: &Evidence) -> Option<Advice> {
    let ThreadShares { threads, running, cpu_wait, .. } =
        evidence.loader.unwrap_or(evidence.trainer);
    // Its wait for a CPU shrinks too only if it is the job itself that fills them.
    let own =
        if evidence.cpus.used >= FULL { 1.0 } else { running / (running + cpu_wait).max(1e-9) };
    // The CPU work on the chain may be someone else's, such as a helper of the trainer.
    let most = (running + cpu_wait) * threads.max(1.0);
    let (delay, hot_code) = (evidence.computing(), evidence.hot_code.clone());
    let cut = (20.0 * delay.part_to_cut()).ceil() / 20.0;
    let remedy = Remedy::Decoding { cut, running, has_loader: evidence.loader.is_some(), hot_code };
    // Reading takes a few points of CPU time too, which cheaper decoding does not save.
    let gain = (delay.saving * own).min(most);
    gaining(Gain::About(gain), remedy).filter(|_| gain >= 2.0 * WORTHWHILE)
}

pub fn more_cpus(evidence: &Evidence) -> Option<Advice> {
    let cpu_wait = evidence.loader.unwrap_or(evidence.trainer).cpu_wait;
    let (limit, used) = (evidence.cpus.limit.clone(), evidence.cpus.used);
    let gain =
        evidence.computing().saving.min(cpu_wait + evidence.loader.map_or(0.0, |own| own.idle));
    let to = limit
        .as_ref()
        .filter(|_| used >= FULL)
        .map(|pool| (pool.cpus() * used * speedup(gain) * HEADROOM).ceil() as u64);
    gaining(Gain::About(gain), Remedy::MoreCpus { to, cpu_wait, limit })
        .filter(|_| used >= FULL || cpu_wait >= CROWDED)
}

pub fn pinned_memory(evidence: &Evidence) -> Option<Advice> {
    let idle = evidence.savings.pageable;
    // Pinned copies are faster, but overlap with the GPU's work only on a stream of their own.
    gaining(Gain::AtMost(idle), Remedy::PinnedMemory { idle })
}
