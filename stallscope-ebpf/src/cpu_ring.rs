//! Writes to this CPU's ring.

use core::{
    cell::Cell,
    intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg},
};

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::bpf_get_smp_processor_id, macros::map, maps::Array,
};
use stallscope_common::{CompactRecord, CpuRingEnds, CpuRingRecord, CpuRingSlot, WaitRecord};

use crate::{memory::publish, settings::setting};

// The loader sets the sizes.
#[map]
static CPU_RING_ENDS: Array<CpuRingEnds> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CPU_RING_SLOTS: Array<CpuRingSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub fn send_compact(compact: impl FnOnce() -> CompactRecord) -> Option<()> {
    send(0, |record| record.block = compact())
}

#[inline(always)]
pub fn send_wait(wait: &WaitRecord) -> Option<()> {
    send(CpuRingSlot::IS_WAIT, |record| record.wait = *wait)
}

/// None if the ring is full, or an interrupt has just written to it.
#[inline(always)]
fn send(kind: u64, fill: impl FnOnce(&mut CpuRingRecord)) -> Option<()> {
    // SAFETY: the helper has no preconditions, map values outlive the program, and a slot that has
    // been claimed is nobody else's until it has its number.
    unsafe {
        let (cpu, slots) = (bpf_get_smp_processor_id(), setting!(cpu_ring_slots));
        let ends = CPU_RING_ENDS.get_ptr_mut(cpu)?;
        let (claimed, read) = (&raw mut (*ends).claimed, &raw const (*ends).read);
        let position = claimed.read_volatile();
        let slot = CPU_RING_SLOTS.get_ptr_mut(cpu * slots + (position as u32 & (slots - 1)))?;
        if position.wrapping_sub(read.read_volatile()) >= slots.into()
            || atomic_cxchg::<_, { SeqCst }, { SeqCst }>(claimed, position, position + 1).0
                != position
        {
            return None;
        }
        fill(&mut (*slot).record);
        publish(&*(&raw const (*slot).number).cast::<Cell<u64>>(), (position + 1) | kind);
    }
    Some(())
}
