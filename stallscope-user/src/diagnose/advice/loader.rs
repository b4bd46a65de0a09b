//! Advice on how many readers a loader has, and on what keeps them from working side by side.

use super::{
    evidence::Evidence,
    prediction::{HEADROOM, WORTHWHILE, about_if, gaining, speedup},
    remedy::{Advice, Gain, Remedy},
};

/// For each rank, or two for each of its CPUs. Each worker holds a copy of much of the rank's memory.
const MOST_WORKERS: u64 = 16;
/// PyTorch's default, which the job is taken to have.
const USUAL_PREFETCH: u64 = 2;

impl Evidence {
    /// Its worker processes or, without any, its loader's threads.
    fn readers(&self) -> u64 {
        match (self.layout.workers, self.loader) {
            (_, None) => 0,
            (0, Some(loader)) => (loader.threads.round() as u64).max(1),
            (workers, _) => workers,
        }
    }

    pub(super) fn cpus_for_rank(&self) -> Option<f64> {
        Some(self.cpus.limit.as_ref()?.cpus() / self.cpus.ranks.max(1) as f64)
    }

    /// What enough readers would save, and how many that takes. None if more would not help.
    fn enough_readers(&self) -> Option<(f64, u64)> {
        let gain = self.savings.more_workers - self.worker_starts();
        // The work that keeps them busy is the whole job's time, or else the trainer's stall.
        let work = if self.loader.is_some() { self.readers() as f64 } else { gain };
        let needed = ((work * speedup(gain) * HEADROOM).ceil() as u64).max(self.readers() + 1);
        let layout = &self.layout;
        let is_held_back = layout.has_lock
            || layout.threads_in_turn != 0
            || self.is_saturated()
            || layout.in_pools >= 0.5 && self.cpus.used >= 0.5;
        (!is_held_back && !self.has_slack()).then_some((gain, needed))
    }

    fn most_workers(&self) -> u64 {
        MOST_WORKERS.max(2 * self.cpus_for_rank().unwrap_or(0.0) as u64)
    }

    pub(super) fn worker_starts(&self) -> f64 {
        if self.layout.replaced_workers == 0 { 0.0 } else { self.savings.worker_starts }
    }
}

pub fn more_workers(evidence: &Evidence) -> Option<Advice> {
    let ((gain, needed), from) = (evidence.enough_readers()?, evidence.readers());
    let Evidence { loader, has_phases, layout, .. } = *evidence;
    let are_threads = loader.is_some() && layout.workers == 0;
    let to = if are_threads { needed } else { needed.min(evidence.most_workers()) };
    let room = (evidence.fetching().saving >= WORTHWHILE).then(|| evidence.room());
    let cpu_use = evidence.cpus.used;
    gaining(
        about_if(evidence.has_room(), gain.min(1.0 - from as f64 / to as f64)),
        Remedy::MoreWorkers { from, to, are_threads, loader, has_phases, cpu_use, room },
    )
}

/// For a job that would need too many workers.
pub fn async_reads(evidence: &Evidence) -> Option<Advice> {
    let (gain, _) =
        evidence.enough_readers().filter(|(_, needed)| *needed > evidence.most_workers())?;
    let reads = &evidence.reads;
    let is_one_at_a_time = match reads.peer {
        Some(peer) => peer.until_first_byte <= HEADROOM,
        None => reads.synchronous >= 0.5,
    };
    let delay = evidence.fetching();
    let to = delay.speedup_needed().filter(|_| is_one_at_a_time)?.ceil() as u64;
    let gain = about_if(evidence.has_room(), gain.min(delay.saving));
    gaining(gain, Remedy::AsyncReads { to, room: evidence.room() })
}

pub fn lock(evidence: &Evidence) -> Option<Advice> {
    let loader =
        evidence.loader.filter(|_| evidence.layout.has_lock && !evidence.is_saturated())?;
    let gain = evidence.fetching().saving.min(loader.idle);
    let remedy = Remedy::Lock { readers: evidence.readers(), room: evidence.room() };
    gaining(about_if(evidence.has_room(), gain), remedy)
}

pub fn persistent_workers(evidence: &Evidence) -> Option<Advice> {
    let (replaced, idle) = (evidence.layout.replaced_workers, evidence.worker_starts());
    gaining(Gain::About(idle), Remedy::PersistentWorkers { replaced, idle })
}

pub fn prefetch(evidence: &Evidence) -> Option<Advice> {
    let times = evidence.reads.times_ns.filter(|times| times.max >= 10 * times.p50)?;
    let loader = evidence.loader.filter(|_| evidence.has_slack() && !evidence.layout.has_lock)?;
    let gain = evidence.fetching().saving.min(loader.idle);
    let batches = evidence.steps_per_s.map(|per_s| per_s * speedup(gain) * times.max as f64 / 1e9);
    let for_worker = |batches: f64| (HEADROOM * batches / evidence.readers() as f64).ceil() as u64;
    let to = batches.map(|batches| USUAL_PREFETCH + for_worker(batches));
    gaining(Gain::About(gain), Remedy::Prefetch { to, times })
}
