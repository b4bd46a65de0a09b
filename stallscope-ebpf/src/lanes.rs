//! Writes to this CPU's lane.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::bpf_get_smp_processor_id, macros::map, maps::Array,
};
use stallscope_common::{Brief, LaneEnds, LaneSlot};

use crate::{flights::publish, settings::setting};

// The loader sets the sizes.
#[map]
static LANE_ENDS: Array<LaneEnds> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static LANE_SLOTS: Array<LaneSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// None if the lane is full, or an interrupt has just written to it.
#[inline(always)]
pub fn send_brief(brief: impl FnOnce() -> Brief) -> Option<()> {
    // SAFETY: the helper has no preconditions, map values outlive the program, and a slot that has
    // been claimed is nobody else's until it has its number.
    unsafe {
        let (cpu, slots) = (bpf_get_smp_processor_id(), setting!(lane_slots));
        let ends = LANE_ENDS.get_ptr_mut(cpu)?;
        let (claimed, read) = (&raw mut (*ends).claimed, &raw const (*ends).read);
        let place = claimed.read_volatile();
        let slot = LANE_SLOTS.get_ptr_mut(cpu * slots + (place as u32 & (slots - 1)))?;
        if place.wrapping_sub(read.read_volatile()) >= slots.into()
            || atomic_cxchg::<_, { SeqCst }, { SeqCst }>(claimed, place, place + 1).0 != place
        {
            return None;
        }
        (*slot).brief = brief();
        publish(&mut (*slot).number, place + 1);
    }
    Some(())
}
