//! Aggregates the records for which a ring buffer has no room, so that totals stay exact.
//!
//! Each `aggregate_` function returns 1 if the record has been counted.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};
use stallscope_common::{
    Aggregate, AggregateCells, AsyncEventRecord, BlockGroup, BlockRecord, FailoverRecord, Kind,
    OVERFLOW_ENTRIES, OverflowControl, OverflowKey, OwnerId, ROOM_FOR_OWNERS, ROOM_FOR_TIMES,
    TargetRecord, Wait, WaitRecord, bucket,
    measure::{DEVICE, LATENCY, QUEUE, TOTALS},
    record_flags::{BIO, REQUEST, TIMED, UNSEEN},
};

use crate::memory::{add_atomically, cells, passed_ref};

#[map]
static OVERFLOW: HashMap<OverflowKey, Aggregate> = HashMap::with_max_entries(OVERFLOW_ENTRIES, 0);

#[map]
static OVERFLOW_CONTROL: Array<OverflowControl> = Array::with_max_entries(1, BPF_F_MMAPABLE);

// SAFETY: the struct holds only integers.
static NOTHING: Aggregate = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
#[inline(never)]
pub fn aggregate_block(record: *const BlockRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    // The key comes first, or these fields would wait on the stack during its lookup.
    let mut key = new_key::<BlockRecord>(record.owner);
    let BlockRecord { device, request_device, top, nvme_status, op, flags, status, opcode, .. } =
        *record;
    key.group.block = BlockGroup {
        device,
        request_device,
        top,
        nvme_status,
        op,
        flags,
        status,
        opcode,
        padding: 0,
    };
    let Some(totals) = add_total(&mut key, record.request_bytes.into()) else { return 0 };
    add_atomically(totals.bytes.as_ptr(), record.bytes.into());
    add_atomically(totals.retries.as_ptr(), record.retries.into());
    if key.owner == record.owner {
        aggregate_block_times(&mut key, record);
    }
    1
}

#[inline(always)]
fn aggregate_block_times(key: &mut OverflowKey, record: &BlockRecord) {
    let has = |flags: u8| record.flags & flags == flags;
    if has(BIO) && !has(UNSEEN) {
        add_time(key, LATENCY, record.latency_ns);
    }
    if has(BIO | TIMED)
        && let Some(queue) =
            add_time(key, QUEUE, record.latency_ns.saturating_sub(record.device_ns))
    {
        for (sum, layer_ns) in queue.layers_ns.iter().zip(record.layers_ns()) {
            add_atomically(sum.as_ptr(), layer_ns as i64);
        }
    }
    if has(REQUEST | TIMED) {
        add_time(key, DEVICE, record.device_ns);
    }
}

/// The wait loses its file or peer.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn aggregate_wait(record: *const WaitRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    let Wait { filesystem, instance, bytes, state, access, .. } = record.wait;
    let mut key = new_key::<WaitRecord>(record.owner);
    key.group.wait = Wait { filesystem, instance, state, access, ..Wait::default() };
    let Some(totals) = add_total(&mut key, 0) else { return 0 };
    add_atomically(totals.bytes.as_ptr(), bytes.into());
    add_atomically(totals.sized.as_ptr(), (bytes != 0).into());
    if key.owner == record.owner {
        add_time(&mut key, LATENCY, record.length_ns);
    }
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn aggregate_target(record: *const TargetRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    let mut key = new_key::<TargetRecord>(OwnerId::UNKNOWN);
    key.group.target = record.command;
    let Some(totals) = add_total(&mut key, 0) else { return 0 };
    add_atomically(totals.bytes.as_ptr(), record.bytes.into());
    add_time(&mut key, LATENCY, record.service_ns);
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn aggregate_failover(record: *const FailoverRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    let mut key = new_key::<FailoverRecord>(OwnerId::UNKNOWN);
    key.group.failover = FailoverRecord { ended_ns: 0, ..*record };
    add_total(&mut key, 0).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn aggregate_async_event(record: *const AsyncEventRecord) -> u32 {
    let Some(record) = passed_ref(record) else { return 0 };
    let mut key = new_key::<AsyncEventRecord>(OwnerId::UNKNOWN);
    key.group.async_event = AsyncEventRecord { ended_ns: 0, ..*record };
    add_total(&mut key, 0).is_some().into()
}

#[inline(always)]
fn new_key<T: Kind>(owner: OwnerId) -> OverflowKey {
    // SAFETY: the struct holds only integers.
    let mut key: OverflowKey = unsafe { core::mem::zeroed() };
    let control = cells(OVERFLOW_CONTROL.get_ptr_mut(0));
    key.epoch = control.map_or(0, |control| control.epoch.get() as u8 & 1);
    (key.owner, key.kind) = (owner, T::KIND);
    key
}

/// In a map that is nearly full, the record and `key` lose their owner.
#[inline(always)]
fn add_total(key: &mut OverflowKey, value: u64) -> Option<&'static AggregateCells> {
    (key.measure, key.bucket) = (TOTALS, bucket_of(value) as u16);
    add_to_bucket(key, value, ROOM_FOR_OWNERS).or_else(|| {
        key.owner = OwnerId::UNKNOWN;
        add_to_bucket(key, value, u64::MAX)
    })
}

#[inline(always)]
fn add_time(key: &mut OverflowKey, measure: u8, ns: u64) -> Option<&'static AggregateCells> {
    (key.measure, key.bucket) = (measure, bucket_of(ns) as u16);
    add_to_bucket(key, ns, ROOM_FOR_TIMES)
}

#[inline(always)]
fn find(key: &OverflowKey) -> Option<&'static AggregateCells> {
    cells(OVERFLOW.get_ptr_mut(key))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn bucket_of(value: u64) -> u32 {
    bucket::index(value).into()
}

/// None if the entry would be new and the map has `room` entries already.
/// It is no global function, since older verifiers do not take such a one's argument as a map's key.
#[inline(never)]
fn add_to_bucket(key: &OverflowKey, value: u64, room: u64) -> Option<&'static AggregateCells> {
    let control = cells(OVERFLOW_CONTROL.get_ptr_mut(0))?;

    let entry = find(key).or_else(|| {
        // The other epoch's entries take room until user space has taken them out.
        let used = control.entries[0].get() + control.entries[1].get();
        #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
        if used < room && OVERFLOW.insert(key, &NOTHING, BPF_NOEXIST.into()).is_ok() {
            add_atomically(control.entries[usize::from(key.epoch & 1)].as_ptr(), 1);
        }
        find(key)
    })?;
    add_atomically(entry.count.as_ptr(), 1);
    add_atomically(entry.sum.as_ptr(), value as i64);
    // A race can only lose it to another value of the same bucket.
    entry.max.set(entry.max.get().max(value));
    Some(entry)
}
