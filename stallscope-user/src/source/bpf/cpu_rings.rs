//! Reads the per-CPU rings.

use std::sync::atomic::{AtomicU64, Ordering};

use stallscope_common::{CompactRecord, CpuRingEnds, CpuRingSlot, WaitRecord};

use super::mapped::Mapped;

/// Rings take turns of this much completion time. Read whole, one after another, they would
/// shuffle a stream that completes on several CPUs until it no longer looked sequential.
const TURN_NS: u64 = 250_000;

#[derive(Clone, Copy)]
pub enum CpuRecord<'a> {
    Block(&'a CompactRecord),
    Wait(&'a WaitRecord),
}

impl CpuRecord<'_> {
    pub fn ended_ns(self) -> u64 {
        match self {
            Self::Block(record) => record.ended_ns,
            Self::Wait(record) => record.ended_ns,
        }
    }
}

pub struct CpuRings {
    pub ends: Mapped<CpuRingEnds>,
    pub slots: Mapped<CpuRingSlot>,
}

impl CpuRings {
    /// Returns the share of the fullest ring that was in use.
    #[inline]
    pub fn drain(&mut self, mut handle: impl FnMut(CpuRecord)) -> f64 {
        let length = self.slots.len() / self.ends.len();
        let mut positions: Vec<(usize, u64)> =
            (0..self.ends.len()).map(|cpu| (cpu, self.read(cpu).load(Ordering::Relaxed))).collect();
        let (mut until_ns, mut most) = (0, 0);
        while !positions.is_empty() {
            let mut earliest_ns = u64::MAX;
            positions.retain_mut(|(cpu, position)| {
                while let Some(record) = self.written(*cpu, *position, length) {
                    if record.ended_ns() > until_ns {
                        earliest_ns = earliest_ns.min(record.ended_ns());
                        return true;
                    }
                    handle(record);
                    *position += 1;
                }
                // Slots are freed only here, so a busy writer cannot keep the drain going.
                if let taken @ 1.. = *position - self.read(*cpu).load(Ordering::Relaxed) {
                    self.read(*cpu).store(*position, Ordering::Release);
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

    /// Good until the ring's `read` passes `position`.
    #[inline]
    fn written(&self, cpu: usize, position: u64, length: usize) -> Option<CpuRecord<'_>> {
        let slot = self.slots.slot(cpu * length + (position as usize & (length - 1)));
        // SAFETY: once a slot has its number, nothing writes it until `read` has passed it.
        unsafe {
            let number = AtomicU64::from_ptr(&raw mut (*slot).number).load(Ordering::Acquire);
            if number & !CpuRingSlot::IS_WAIT != position + 1 {
                return None;
            }
            // Another CPU wrote the ring.
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch(
                slot.wrapping_add(16).cast(),
                std::arch::x86_64::_MM_HINT_T0,
            );
            Some(match number & CpuRingSlot::IS_WAIT {
                0 => CpuRecord::Block(&(*slot).record.block),
                _ => CpuRecord::Wait(&(*slot).record.wait),
            })
        }
    }
}
