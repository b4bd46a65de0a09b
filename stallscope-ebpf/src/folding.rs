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
    let steps = [
        (Measure::RequestBytes, true),
        (Measure::Latency, !is_block || has(BIO) && !has(UNSEEN)),
        (Measure::Queue, has(BIO | TIMED)),
        (Measure::Device, has(REQUEST | TIMED)),
    ];
    for (measure, is_wanted) in steps {
        if !is_wanted {
            continue;
        }
        (key.measure, key.bucket) = (measure as u8, bucket_of(value(record, measure as u8)) as u16);
        let is_total = measure == Measure::RequestBytes;
        if let Some(entry) = entry(&key, if is_total { ROOM_FOR_OWNERS } else { ROOM_FOR_TIMES }) {
            add_to_bucket(entry, record, measure as u32);
        } else if is_total {
            key.owner = OwnerId::UNKNOWN;
            return entry(&key, u64::MAX)
                .map_or(0, |entry| add_to_bucket(entry, record, measure as u32));
        }
    }
    1
}

#[inline(always)]
fn value(record: &Record, measure: u8) -> u64 {
    match measure {
        code if code == Measure::RequestBytes as u8 => record.request_bytes.into(),
        code if code == Measure::Latency as u8 => record.latency_ns,
        code if code == Measure::Queue as u8 => record.latency_ns.saturating_sub(record.device_ns),
        _ => record.device_ns,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn bucket_of(value: u64) -> u32 {
    bucket::index(value).into()
}

/// Returns 1.
#[unsafe(no_mangle)]
#[inline(never)]
pub fn add_to_bucket(entry: *mut Folded, record: *mut Record, measure: u32) -> u32 {
    let (Some(entry), Some(record)) = (passed(entry), passed(record)) else { return 0 };
    let value = value(record, measure as u8);
    add(&mut entry.count, 1);
    add(&mut entry.sum, value as i64);
    // A race can only lose it to another value of the same bucket.
    entry.max = entry.max.max(value);
    let extras = match measure as u8 {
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

/// None if it would be a new one, and the map has `room` of them already.
#[inline(always)]
fn entry(key: &FoldKey, room: u64) -> Option<&'static mut Folded> {
    // SAFETY: map values outlive the program, and what several CPUs add to is added atomically.
    let (find, folding) = unsafe {
        (|| FOLDED.get_ptr_mut(key).map(|entry| &mut *entry), &mut *FOLDING.get_ptr_mut(0)?)
    };
    find().or_else(|| {
        // The other epoch's entries take room until user space has taken them out.
        let used = folding.entries[0] + folding.entries[1];
        let entries = &mut folding.entries[usize::from(key.epoch & 1)];
        #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
        if used < room && FOLDED.insert(key, &NOTHING, BPF_NOEXIST.into()).is_ok() {
            add(entries, 1);
        }
        find()
    })
}
