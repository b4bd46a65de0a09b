//! The ring buffers, and the counts of what did not get into them.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::bpf_get_smp_processor_id,
    macros::map,
    maps::{PerCpuArray, RingBuf},
};
use stallscope_common::{
    AsyncEventRecord, BlockRecord, Counter, FailoverRecord, Kind, MAX_RINGS, Tagged, TargetRecord,
    WaitRecord, record_flags,
};

use crate::{
    cpu_ring,
    memory::{add_atomically, passed_ref},
    overflow,
    settings::setting,
};

#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Counter::COUNT, 0);

#[inline(always)]
pub fn count(counter: Counter) {
    if let Some(value) = COUNTERS.get_ptr_mut(counter as u32) {
        // An interrupt may add to it too.
        add_atomically(value, 1);
    }
}

// Named maps rather than a map of maps, each insertion into which waits for an RCU grace period.
macro_rules! rings {
    ($($shard:literal $name:ident)*) => {
        $(
            /// The loader sets the size.
            #[map]
            static $name: RingBuf = RingBuf::with_byte_size(4096, 0);
        )*

        const _: () = assert!([$($shard),*].len() == MAX_RINGS as usize);

        #[inline(always)]
        fn ring(shard: u32) -> Option<&'static RingBuf> {
            // Volatile, or the compiler builds a table of pointers, which BPF cannot relocate.
            // SAFETY: a reference is valid to read.
            $(if unsafe { core::ptr::read_volatile(&shard) } == $shard { return Some(&$name); })*
            None
        }
    };
}

rings! {
    0 RING_0 1 RING_1 2 RING_2 3 RING_3 4 RING_4 5 RING_5 6 RING_6 7 RING_7
    8 RING_8 9 RING_9 10 RING_10 11 RING_11 12 RING_12 13 RING_13 14 RING_14 15 RING_15
}

/// Returns false if the ring is full. It does not wake the reader, which polls.
#[inline(always)]
pub fn send_to_ring<T: Kind + 'static>(record: &T) -> bool {
    // SAFETY: the helper has no preconditions.
    let shard = unsafe { bpf_get_smp_processor_id() } & setting!(ring_mask);
    let Some(mut entry) = ring(shard).and_then(|ring| ring.reserve::<Tagged<T>>(0)) else {
        return false;
    };
    let tagged = entry.as_mut_ptr();
    // SAFETY: the entry is reserved for this program. A whole `Tagged` would be built on the stack.
    unsafe {
        (*tagged).kind = T::KIND.into();
        (*tagged).record = *record;
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// Returns 0 if it is lost. The ring and the overflow map are separate calls, to spare the stack.
#[inline(always)]
pub fn send_block(record: &BlockRecord) -> u32 {
    if send_block_to_ring(record) != 0 || overflow::aggregate_block(record) != 0 {
        1
    } else {
        count_as_lost(record.flags.into())
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn send_block_to_ring(record: *const BlockRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    let is_sent = record.is_compact() && cpu_ring::send_compact(|| record.compact()).is_some();
    (is_sent || send_to_ring(record)).into()
}

#[inline(always)]
pub fn send_wait(record: &WaitRecord) {
    if cpu_ring::send_wait(record).is_none() {
        send_wait_otherwise(record);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn send_wait_otherwise(record: *const WaitRecord) -> u32 {
    if let Some(record) = passed_ref(record)
        && !send_to_ring(record)
        && overflow::aggregate_wait(record) == 0
    {
        count(Counter::LostWaits);
    }
    0
}

#[inline(always)]
pub fn send_target(record: &TargetRecord) {
    if !send_to_ring(record) {
        overflow::aggregate_target(record);
    }
}

#[inline(always)]
pub fn send_failover(record: &FailoverRecord) {
    if !send_to_ring(record) {
        overflow::aggregate_failover(record);
    }
}

#[inline(always)]
pub fn send_async_event(record: &AsyncEventRecord) {
    if !send_to_ring(record) {
        overflow::aggregate_async_event(record);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn count_as_lost(flags: u32) -> u32 {
    if flags as u8 & record_flags::REQUEST != 0 {
        count(Counter::LostRequests);
    }
    if flags as u8 & record_flags::BIO != 0 {
        count(Counter::LostBios);
    }
    0
}
