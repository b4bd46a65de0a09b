//! Reads each CPU's lane.

use std::sync::atomic::{AtomicU64, Ordering};

use stallscope_common::{Brief, LaneEnds, LaneSlot};

use super::mapped::Mapped;

/// Lanes take turns of this much completion time. Read whole, one after another, they would
/// shuffle a stream that completes on several CPUs until it no longer looked sequential.
const TURN_NS: u64 = 250_000;

pub struct Lanes {
    pub ends: Mapped<LaneEnds>,
    pub slots: Mapped<LaneSlot>,
}

impl Lanes {
    /// Returns the share of the fullest lane that was in use.
    #[inline]
    pub fn drain(&mut self, mut handle: impl FnMut(&Brief)) -> f64 {
        let length = self.slots.len() / self.ends.len();
        let mut places: Vec<(usize, u64)> =
            (0..self.ends.len()).map(|cpu| (cpu, self.read(cpu).load(Ordering::Relaxed))).collect();
        let (mut until_ns, mut most) = (0, 0);
        while !places.is_empty() {
            let mut earliest_ns = u64::MAX;
            places.retain_mut(|(cpu, place)| {
                while let Some(brief) = self.written(*cpu, *place, length) {
                    if brief.ended_ns > until_ns {
                        earliest_ns = earliest_ns.min(brief.ended_ns);
                        return true;
                    }
                    handle(brief);
                    *place += 1;
                }
                // Slots are freed only here, so a busy writer cannot keep the drain going.
                if let taken @ 1.. = *place - self.read(*cpu).load(Ordering::Relaxed) {
                    self.read(*cpu).store(*place, Ordering::Release);
                    most = most.max(taken);
                }
                false
            });
            until_ns = earliest_ns.saturating_add(TURN_NS);
        }
        most as f64 / length as f64
    }

    #[inline]
    fn read(&self, cpu: usize) -> &AtomicU64 {
        // SAFETY: it lies in the mapping and is aligned, and only this thread writes it.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.ends.slot(cpu)).read) }
    }

    /// Good until the lane's `read` passes `place`.
    #[inline]
    fn written(&self, cpu: usize, place: u64, length: usize) -> Option<&Brief> {
        let slot = self.slots.slot(cpu * length + (place as usize & (length - 1)));
        // SAFETY: once a slot has its number, nothing writes it until `read` has passed it.
        unsafe {
            if AtomicU64::from_ptr(&raw mut (*slot).number).load(Ordering::Acquire) != place + 1 {
                return None;
            }
            // Another CPU wrote the lane.
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch(
                slot.wrapping_add(16).cast(),
                std::arch::x86_64::_MM_HINT_T0,
            );
            Some(&(*slot).brief)
        }
    }
}
