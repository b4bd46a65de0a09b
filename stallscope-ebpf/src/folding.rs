//! Takes the records for which a ring buffer has no room, so that totals stay exact.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};
use stallscope_common::{
    FOLDED_ENTRIES, FoldKey, Folded, Folding, Measure, Op, OwnerId, ROOM_FOR_OWNERS,
    ROOM_FOR_TIMES, Record, RecordKind, bucket,
    record_flags::{BIO, REQUEST, TIMED, UNSEEN},
};

use crate::{flights::add, passed};

#[map]
static FOLDED: HashMap<FoldKey, Folded> = HashMap::with_max_entries(FOLDED_ENTRIES, 0);

#[map]
static FOLDING: Array<Folding> = Array::with_max_entries(1, BPF_F_MMAPABLE);

static NOTHING: Folded = Folded { count: 0, sum: 0, max: 0, extras: [0; 3] };

/// Returns 1 if it has been counted.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn fold(record: *mut Record) -> u32 {
    let (Some(record), Some(folding)) = (passed(record), FOLDING.get(0)) else { return 0 };
    let is_block = record.kind == RecordKind::Block as u8;
    let set = record.flags;
    let has = |flags: u8| set & flags == flags;
    let mut key = FoldKey {
        owner: record.owner,
        device: record.device,
        request_device: record.request_device,
        top: record.top,
        // Any other request's is left over from an earlier use of its entry.
        detail: if is_block && record.op != Op::Passthrough as u8 { 0 } else { record.detail },
        nvme_status: record.nvme_status,
        op: record.op,
        flags: record.flags,
        status: record.status,
        kind: record.kind,
        epoch: folding.epoch as u8 & 1,
        ..FoldKey::default()
    };
    if add_to_bucket(&mut key, record, Measure::RequestBytes as u32, ROOM_FOR_OWNERS) == 0 {
        key.owner = OwnerId::UNKNOWN;
        return add_to_bucket(&mut key, record, Measure::RequestBytes as u32, u64::MAX);
    }
    let wanted = [
        (Measure::Latency, !is_block || has(BIO) && !has(UNSEEN)),
        (Measure::Queue, has(BIO | TIMED)),
        (Measure::Device, has(REQUEST | TIMED)),
    ];
    for (measure, is_wanted) in wanted {
        if is_wanted {
            add_to_bucket(&mut key, record, measure as u32, ROOM_FOR_TIMES);
        }
    }
    1
}

/// Returns 0 if that would take a new entry, and the map has `room` of them already.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn add_to_bucket(key: *mut FoldKey, record: *mut Record, measure: u32, room: u64) -> u32 {
    let (Some(key), Some(record)) = (passed(key), passed(record)) else { return 0 };
    let value = match measure as u8 {
        code if code == Measure::RequestBytes as u8 => record.request_bytes.into(),
        code if code == Measure::Latency as u8 => record.latency_ns,
        code if code == Measure::Queue as u8 => record.latency_ns.saturating_sub(record.device_ns),
        _ => record.device_ns,
    };
    (key.measure, key.bucket) = (measure as u8, bucket::index(value));
    let Some(entry) = entry(key, room) else { return 0 };
    add(&mut entry.count, 1);
    add(&mut entry.sum, value as i64);
    // A race can only lose it to another value of the same bucket.
    entry.max = entry.max.max(value);
    let extras = match key.measure {
        code if code == Measure::RequestBytes as u8 => {
            [record.bytes.into(), record.retries.into(), (record.bytes != 0).into()]
        }
        code if code == Measure::Queue as u8 => record.layers_ns(),
        _ => return 1,
    };
    for (sum, extra) in entry.extras.iter_mut().zip(extras) {
        add(sum, extra as i64);
    }
    1
}

#[inline(always)]
fn entry(key: &FoldKey, room: u64) -> Option<&'static mut Folded> {
    // SAFETY: map values outlive the program, and what several CPUs add to is added atomically.
    let (find, folding) = unsafe {
        (|| FOLDED.get_ptr_mut(key).map(|entry| &mut *entry), &mut *FOLDING.get_ptr_mut(0)?)
    };
    find().or_else(|| {
        let entries = &mut folding.entries[usize::from(key.epoch & 1)];
        #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
        if *entries < room && FOLDED.insert(key, &NOTHING, BPF_NOEXIST.into()).is_ok() {
            add(entries, 1);
        }
        find()
    })
}
