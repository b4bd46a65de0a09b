//! Tries each rule, and ranks the remedies.

use std::cmp::Reverse;

use super::{cpu, evidence::Evidence, limits, loader, reads, remedy::Advice, storage};

/// A remedy that saves this much of what the best one does comes first if it is easier.
const AS_GOOD: f64 = 0.85;

/// What removes a cause comes first, then the settings, and last the changes to data and hardware.
pub const RULES: [fn(&Evidence) -> Option<Advice>; 32] = [
    limits::throttle,
    limits::memory_limit,
    limits::rate_limit,
    storage::neighbour,
    storage::slow_path,
    loader::persistent_workers,
    loader::lock,
    cpu::fewer_threads,
    cpu::use_processes,
    reads::less_read_ahead,
    loader::more_workers,
    loader::prefetch,
    cpu::pinned_memory,
    reads::read_ahead,
    reads::direct_io,
    cpu::more_cpus,
    storage::async_checkpoints,
    reads::faster_start,
    storage::scheduler,
    limits::full_link,
    storage::hot_device,
    loader::async_reads,
    reads::shards,
    reads::request_size,
    cpu::decoding,
    storage::cache_tier,
    storage::faster_checkpoints,
    storage::retransmits,
    reads::alignment,
    storage::stripe_size,
    storage::gpudirect,
    storage::not_storage,
];

/// Those that save about the most come first, from the easiest on. The rest follow by their gain.
pub fn advise(evidence: &Evidence) -> Vec<Advice> {
    let mut advice = Vec::from_iter(RULES.iter().filter_map(|rule| rule(evidence)));
    let best = advice.iter().filter_map(|item| item.gain.most()).fold(0.0, f64::max);
    let rank = |gain: f64| (1e3 * gain.min(AS_GOOD * best)) as i64;
    advice.sort_by_key(|item| Reverse(item.gain.most().map(rank)));
    advice
}
