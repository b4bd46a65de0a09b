//! Finds the ranks among the holders of GPUs, and the GPUs that each works on.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{Catalog, Holding};
use crate::model::OwnerId;

/// A bare CUDA context takes a few hundred MiB.
const BARE_CONTEXT_BYTES: u64 = 1 << 30;
/// Less than a context that can run a kernel. MPS's server holds about 30 MiB.
const NO_CONTEXT_BYTES: u64 = 128 << 20;

/// Each process that works on GPUs, and those GPUs.
pub type Ranks = BTreeMap<OwnerId, BTreeSet<u32>>;

pub fn ranks(catalog: &Catalog) -> Ranks {
    let peak = |id: &OwnerId| {
        catalog.holdings.get(id)?.values().filter_map(|held| held.peak_memory_bytes).max()
    };
    // A worker that touched CUDA by accident is still its rank's worker.
    let is_bystander = |id: OwnerId| {
        let largest_above =
            catalog.lineage(id).skip(1).filter_map(|ancestor| peak(&ancestor)).max();
        peak(&id).is_some_and(|own| own < BARE_CONTEXT_BYTES && largest_above > Some(2 * own))
    };
    let only_idles = |held: &BTreeMap<u32, Holding>| {
        held.iter().all(|(gpu, own)| idles_beside_a_job(catalog, *gpu, own))
    };
    let holders =
        catalog.holdings.iter().filter(|(id, held)| !is_bystander(**id) && !only_idles(held));
    holders.map(|(id, held)| (*id, working_gpus(catalog, held))).collect()
}

/// As a notebook that was left open does. Its kernels would pass for the job's, so it takes more
/// than a small size to rule them out.
fn idles_beside_a_job(catalog: &Catalog, gpu: u32, own: &Holding) -> bool {
    let Some(bytes) = own.peak_memory_bytes.filter(|_| !own.seen_working) else { return false };
    let is_far_larger = |other: &Holding| {
        other.peak_memory_bytes > Some(bytes.saturating_mul(8)) && other.overlaps(own)
    };
    (bytes < NO_CONTEXT_BYTES || bytes < BARE_CONTEXT_BYTES && own.is_asleep())
        && catalog.holdings.values().filter_map(|held| held.get(&gpu)).any(is_far_larger)
}

/// Leaves out the small context that a rank often also has on GPU 0, and the GPUs on which it has
/// only reserved memory, as TensorFlow does.
fn working_gpus(catalog: &Catalog, held: &BTreeMap<u32, Holding>) -> BTreeSet<u32> {
    let largest = held.values().filter_map(|holding| holding.peak_memory_bytes).max();
    let any_seen_working = held.values().any(|holding| holding.seen_working);
    let works = |holding: &Holding| match (holding.peak_memory_bytes, largest) {
        (Some(bytes), Some(largest)) => {
            bytes == largest || bytes >= BARE_CONTEXT_BYTES.max(largest / 8)
        }
        // The driver's per-process figures are unreliable, so they only ever break a tie.
        _ => holding.seen_working || !any_seen_working,
    };
    let mut gpus = BTreeSet::from_iter(held.keys().copied().filter(|gpu| works(&held[gpu])));
    let was_busy =
        |gpu: &u32| Some(*catalog.last_busy_ns.get(gpu)? >= Some(held[gpu].first_seen_ns));
    if gpus.iter().any(|gpu| was_busy(gpu) == Some(true)) {
        gpus.retain(|gpu| was_busy(gpu) != Some(false));
    }
    gpus
}

/// Whether two unrelated ranks worked on one GPU at one time, so that its figures are neither's.
pub fn share_gpu(catalog: &Catalog, ranks: &Ranks, [one, other]: [OwnerId; 2], gpu: u32) -> bool {
    let holding = |id: OwnerId| ranks.get(&id)?.contains(&gpu).then(|| catalog.holdings[&id][&gpu]);
    let (Some(first), Some(second)) = (holding(one), holding(other)) else { return false };
    first.mig_instance == second.mig_instance
        && first.overlaps(&second)
        && !catalog.lineage(one).any(|id| id == other)
        && !catalog.lineage(other).any(|id| id == one)
}
