//! The sums from which the selected processes' reads are worked out.

use std::{collections::BTreeSet, ops::AddAssign};

use super::{
    scope::{Scope, Subject},
    totals::Totals,
};
use crate::model::{Access, Activity, Counts, Histogram, Interval, Op, OwnerId};

#[derive(Clone, Default)]
pub struct Reads {
    pub length_ns: u64,
    /// Of block reads and of the waits that no block read shows, opens and lookups included.
    pub latency_ns: Histogram,
    pub disk_ios: u64,
    pub disk_bytes: u64,
    /// The waits for data that no block read shows.
    pub waits: u64,
    /// Those of them whose call had a size, and the sum of those sizes.
    pub sized: u64,
    pub sized_bytes: u64,
    /// The time of `disk_ios` and `waits`.
    pub data_ns: u64,
    /// Of the threads of the processes that waited.
    pub fetched_bytes: u64,
    pub asked_bytes: u64,
}

impl AddAssign<&Self> for Reads {
    fn add_assign(&mut self, other: &Self) {
        macro_rules! add {
            ($($field:ident),*) => { $(self.$field += other.$field;)* };
        }
        add!(length_ns, disk_ios, disk_bytes, waits, sized, sized_bytes, data_ns);
        add!(fetched_bytes, asked_bytes);
        self.latency_ns.merge(&other.latency_ns);
    }
}

impl Reads {
    pub fn in_totals(scope: &Scope, totals: &Totals) -> Self {
        let activities = totals.activities.iter().map(|(id, activity)| (*id, activity));
        Self::new(scope, totals.duration_ns(), &totals.counts, activities)
    }

    pub(super) fn in_interval(scope: &Scope, interval: &Interval) -> Self {
        let activities = interval.threads.iter().map(|(id, activity)| (id.owner, activity));
        Self::new(scope, interval.end_ns - interval.start_ns, &interval.counts, activities)
    }

    fn new<'a>(
        scope: &Scope,
        length_ns: u64,
        counts: &Counts,
        activities: impl Iterator<Item = (OwnerId, &'a Activity)>,
    ) -> Self {
        let disk = scope.stats(counts, Subject::Selected, Op::Read);
        let mut reads = Self {
            length_ns,
            disk_ios: disk.ios(),
            disk_bytes: disk.bytes,
            data_ns: disk.latency_ns.sum,
            latency_ns: disk.latency_ns,
            ..Self::default()
        };
        for (cell, stats) in scope.waits(counts, Subject::Selected, Op::Read) {
            reads.latency_ns.merge(&stats.wait_ns);
            if cell.access != Access::Metadata {
                reads.waits += stats.wait_ns.count();
                reads.data_ns += stats.wait_ns.sum;
                reads.sized += stats.sized;
                reads.sized_bytes += stats.sized_bytes;
            }
        }
        let waits = scope.keyed_waits(counts, Subject::Selected);
        let waiters = BTreeSet::from_iter(waits.map(|(cell, _)| cell.owner));
        for (_, activity) in activities.filter(|(id, _)| waiters.contains(id)) {
            reads.fetched_bytes += activity.fetched_bytes;
            reads.asked_bytes += activity.asked_bytes;
        }
        reads
    }
}
