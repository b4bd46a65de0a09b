//! How large the kernel side's tables are on this node.

use std::path::PathBuf;

use stallscope_common::MAX_RINGS;

use crate::source::sysfs::{children, number};

const CPUS_PER_RING: u32 = 4;
pub const MAX_RING_BYTES: u32 = 4 << 20;
const ALL_RINGS_BYTES: u32 = 16 << 20;
/// 16 MiB.
const ALL_CPU_RINGS_SLOTS: u32 = 1 << 18;

/// All but the number of CPUs are powers of two.
pub struct Sizes {
    pub cpus: u32,
    pub cpu_ring_slots: u32,
    pub rings: u32,
    pub ring_bytes: u32,
    pub in_flight: u32,
    /// The shared part of their table. Half as many again are reserved for the jobs.
    pub threads: u32,
}

impl Sizes {
    pub fn of_this_node() -> Self {
        let depth = |disk: PathBuf| -> Option<u32> {
            let mut queues = children(disk.join("mq"));
            let count = queues.len() as u32;
            Some(number::<u32>(&queues.next()?, "nr_tags")?.saturating_mul(count))
        };
        let in_use = children("/sys/block").filter(|disk| number(disk, "size") != Some(0u64));
        let depths = in_use.filter_map(depth);
        Self::new(aya::util::nr_cpus().unwrap_or(1) as u32, depths.fold(0, u32::saturating_add))
    }

    /// `depth` is the number of requests that all the drivers together can hold.
    fn new(cpus: u32, depth: u32) -> Self {
        let rings = cpus.div_ceil(CPUS_PER_RING).next_power_of_two().min(MAX_RINGS);
        Self {
            cpus,
            cpu_ring_slots: (ALL_CPU_RINGS_SLOTS / cpus.next_power_of_two()).clamp(1 << 9, 1 << 15),
            rings,
            ring_bytes: MAX_RING_BYTES.min(ALL_RINGS_BYTES / rings),
            in_flight: (cpus * 256).max(depth).clamp(1 << 14, 1 << 17).next_power_of_two(),
            threads: (cpus * 128).clamp(1 << 13, 1 << 16).next_power_of_two(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_grow_with_the_cpus_and_the_queues_up_to_their_limits() {
        let [small, large] = [Sizes::new(2, 256), Sizes::new(224, u32::MAX)];
        let rings =
            |sizes: &Sizes| [sizes.cpus, sizes.cpu_ring_slots, sizes.rings, sizes.ring_bytes];
        assert_eq!(rings(&small), [2, 1 << 15, 1, 4 << 20]);
        assert_eq!(rings(&large), [224, 1 << 10, 16, 1 << 20]);
        assert_eq!([small.threads, large.threads], [1 << 13, 1 << 15]);
        let in_flight = [small, Sizes::new(8, 40_000), large].map(|sizes| sizes.in_flight);
        assert_eq!(in_flight, [1 << 14, 1 << 16, 1 << 17]);
    }
}
