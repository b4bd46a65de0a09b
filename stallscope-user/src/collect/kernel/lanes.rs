//! Reads each CPU's lane.

use std::sync::atomic::{AtomicU64, Ordering};

use stallscope_common::{Brief, LaneEnds, LaneSlot};

use super::mapped::Mapped;

pub struct Lanes {
    pub ends: Mapped<LaneEnds>,
    pub slots: Mapped<LaneSlot>,
}

impl Lanes {
    /// Returns the share of the fullest lane that was in use.
    #[inline]
    pub fn drain(&mut self, mut handle: impl FnMut(&Brief)) -> f64 {
        let (length, mut most) = (self.slots.len() / self.ends.len(), 0);
        for cpu in 0..self.ends.len() {
            // SAFETY: it lies in the mapping and is aligned, and only this thread writes it.
            let read = unsafe { AtomicU64::from_ptr(&raw mut (*self.ends.slot(cpu)).read) };
            let first = read.load(Ordering::Relaxed);
            let mut place = first;
            loop {
                let slot = self.slots.slot(cpu * length + (place as usize & (length - 1)));
                // SAFETY: once a slot has its number, nothing writes it until `read` has passed it.
                unsafe {
                    if AtomicU64::from_ptr(&raw mut (*slot).number).load(Ordering::Acquire)
                        != place + 1
                    {
                        break;
                    }
                    // Another CPU wrote the lane.
                    #[cfg(target_arch = "x86_64")]
                    std::arch::x86_64::_mm_prefetch(
                        slot.wrapping_add(16).cast(),
                        std::arch::x86_64::_MM_HINT_T0,
                    );
                    handle(&(*slot).brief);
                }
                place += 1;
            }
            if place != first {
                read.store(place, Ordering::Release);
            }
            most = most.max(place - first);
        }
        most as f64 / length as f64
    }
}
