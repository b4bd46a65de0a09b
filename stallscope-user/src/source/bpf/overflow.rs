//! Takes out what the kernel side aggregated while a ring buffer was full.

use std::{thread, time::Duration};

use aya::maps::{HashMap, MapData};
use rustix::thread::{MembarrierCommand, membarrier};
use stallscope_common::{Aggregate, OverflowControl, OverflowKey};

use super::mapped::Mapped;

pub struct OverflowMap {
    pub entries: HashMap<MapData, OverflowKey, Aggregate>,
    pub control: Mapped<OverflowControl>,
}

impl OverflowMap {
    /// The totals come before the times.
    pub fn take(&mut self) -> Vec<(OverflowKey, Aggregate)> {
        let control = self.control.slot(0);
        // SAFETY: it lies in the mapping. Only this thread writes the epoch.
        let (epoch, used) = unsafe {
            let epoch = (&raw const (*control).epoch).read_volatile() & 1;
            (epoch, &raw mut (*control).entries[epoch as usize])
        };
        // SAFETY: as above.
        unsafe {
            if used.read_volatile() == 0 {
                return Vec::new();
            }
            (&raw mut (*control).epoch).write_volatile(epoch ^ 1);
        }
        // A grace period, after which no program still adds to the old epoch. A kernel with
        // `nohz_full` refuses it, and there a program does not run for nearly this long.
        if membarrier(MembarrierCommand::Global).is_err() {
            thread::sleep(Duration::from_millis(20));
        }
        let mut taken: Vec<_> = self.entries.iter().flatten().collect();
        taken.retain(|(key, _)| u64::from(key.epoch) == epoch);
        taken.iter().for_each(|(key, _)| _ = self.entries.remove(key));
        // SAFETY: as above, and nothing else writes this count until the next flip.
        unsafe { used.write_volatile(0) };
        taken.sort_by_key(|(key, _)| key.measure);
        taken
    }
}
