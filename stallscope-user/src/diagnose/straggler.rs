//! Which rank holds the others up.

use super::stalls::judgement::Cause;

/// A rank or a node with this share of the job's idle time holds the others up.
const STRAGGLES: f64 = 0.6;
/// Unless all the others idle this share as much, and so starve too.
const ALIKE: f64 = 0.75;
/// A node or a rank that loses this much of its time stands out.
pub const NOTABLE: f64 = 0.1;

/// Whether a rank or a node that was the idlest for `own` accounts for the job's idle time.
pub fn dominates(own: f64, job_idle: f64, cause: Cause) -> bool {
    cause != Cause::Compute && own > STRAGGLES * job_idle
}

/// The rule for one node and for many. `others_idle` is that of the busiest other rank.
pub fn is_straggler(own: f64, others_idle: f64, job_idle: f64, cause: Cause) -> bool {
    dominates(own, job_idle, cause) && others_idle < ALIKE * job_idle
}

/// The idle share from which a rank counts as late. The others spin while they wait, so the late
/// ranks are those whose GPUs idle. Several can be late, though none is the straggler.
pub fn late_from(idle_shares: impl Iterator<Item = f64>) -> f64 {
    median(idle_shares).unwrap_or(1.0) + NOTABLE
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    // The lower one, so that of two the other can stand out.
    values.get(values.len().checked_sub(1)? / 2).copied()
}
