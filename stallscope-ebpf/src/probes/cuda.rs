//! A job's calls into libcuda, libnccl and libcufile.
//!
//! User space loads these two programs without BTF, so they call no function and use no global.

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_MMAPABLE, BPF_RB_NO_WAKEUP},
    helpers::{
        bpf_get_current_pid_tgid,
        generated::{bpf_get_attach_cookie, bpf_probe_read_user},
    },
    macros::{map, uprobe},
    maps::{Array, LruHashMap, RingBuf},
    programs::ProbeContext,
};
use stallscope_common::{
    CudaCall, CudaLayoutCells, CudaRecord, CudaSlot, CudaSlotCells,
    cuda_direction::{BY_LISTS, BY_OPCODE, BY_POINTERS},
};

use crate::{
    kernel::{Pointer, Untyped, now_ns, read_user},
    memory::{add_atomically, cells},
};

/// A longer list's size is estimated from so many of its items.
const MOST_ITEMS: u64 = 256;

#[map]
static CUDA_SLOTS: Array<CudaSlot> = Array::with_max_entries(CudaSlot::COUNT, BPF_F_MMAPABLE);

/// If user space finds this full, it takes that time as not watched.
#[map]
static CUDA_RECORDS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// The start and the `CudaCall` of each thread's latest call in each slot. The start is 0 once that
/// has returned. The entries of threads that have ended give way to others.
#[map]
static CUDA_CALLS: LruHashMap<[u32; 2], [u64; 2]> = LruHashMap::with_max_entries(4096, 0);

/// The slot, and the key in `CUDA_CALLS`. A child that shares its parent's memory has neither.
#[inline(always)]
fn slot_of(context: &ProbeContext) -> Option<(&'static CudaSlotCells, [u32; 2])> {
    // SAFETY: the verifier checks that this is the context.
    let index = unsafe { bpf_get_attach_cookie(context.as_ptr()) } as u32;
    let (slot, ids) = (cells(CUDA_SLOTS.get_ptr_mut(index))?, bpf_get_current_pid_tgid());
    (slot.layout.pid.get() == (ids >> 32) as u32).then_some((slot, [ids as u32, index]))
}

#[uprobe]
pub fn cuda_entry(context: ProbeContext) -> u32 {
    let Some((slot, key @ [tid, index])) = slot_of(&context) else { return 0 };
    add_atomically(slot.entries.as_ptr(), 1);
    let (layout, started_ns) = (&slot.layout, now_ns());
    let mut call = layout.call.get();
    if call != CudaCall::Launch as u8 {
        let registers = Untyped(context.as_ptr() as u64).untyped();
        call = directed_call(layout, registers);
        let register = registers.read(layout.return_register.get().into());
        let return_address =
            if layout.returns_by_stack.get() != 0 { read_user(register) } else { register };
        let (bytes, slot, call) = (bytes(layout, registers), index as u16, call.into());
        send(CudaRecord { started_ns, returned_ns: 0, bytes, return_address, tid, slot, call });
    }
    match cells(CUDA_CALLS.get_ptr_mut(key)) {
        Some([start, kind]) => {
            start.set(started_ns);
            kind.set(call.into());
        }
        None => _ = CUDA_CALLS.insert(key, [started_ns, call.into()], 0),
    }
    0
}

/// Runs as a return probe or, where that is unsafe, at the instruction after a call.
#[uprobe]
pub fn cuda_return(context: ProbeContext) -> u32 {
    let Some((slot, key @ [tid, index])) = slot_of(&context) else { return 0 };
    add_atomically(slot.returns.as_ptr(), 1);
    let Some([start, kind]) = cells(CUDA_CALLS.get_ptr_mut(key)) else { return 0 };
    let (started_ns @ 1.., returned_ns) = (start.replace(0), now_ns()) else { return 0 };
    let (call, length_ns) = (kind.get() as u16, returned_ns - started_ns);
    if call != CudaCall::Launch as u16 {
        let slot = index as u16;
        send(CudaRecord { started_ns, returned_ns, bytes: 0, return_address: 0, tid, slot, call });
        return 0;
    }
    add_atomically(slot.time_ns.as_ptr(), length_ns as i64);
    if length_ns >= CudaSlot::BLOCKED_NS {
        add_atomically(slot.blocked_ns.as_ptr(), length_ns as i64);
    }
    0
}

#[inline(always)]
fn send(record: CudaRecord) {
    if let Some(mut entry) = CUDA_RECORDS.reserve::<CudaRecord>(0) {
        entry.write(record);
        entry.submit(BPF_RB_NO_WAKEUP.into());
    }
}

#[inline(always)]
fn argument(layout: &CudaLayoutCells, registers: Untyped, index: u8) -> Option<u64> {
    Some(registers.read(layout.arguments.get(usize::from(index))?.get().into()))
}

#[inline(always)]
fn bytes(layout: &CudaLayoutCells, registers: Untyped) -> u64 {
    let size = argument(layout, registers, layout.size_argument.get()).unwrap_or(0);
    let item_bytes = u64::from(layout.item_bytes.get());
    if item_bytes == 0 {
        return size;
    }
    let count = argument(layout, registers, layout.count_argument.get()).unwrap_or(1);
    let (count, first) = (u64::from(count as u32), size + u64::from(layout.size_in_item.get()));
    let mut sum = 0u64;
    for item in 0..count.min(MOST_ITEMS) {
        sum = sum.wrapping_add(read_user(first + item * item_bytes));
    }
    if count > MOST_ITEMS { sum / MOST_ITEMS * count } else { sum }
}

#[inline(always)]
fn directed_call(layout: &CudaLayoutCells, registers: Untyped) -> u8 {
    const OPCODE_IN_ITEM: u64 = 48;
    let argument = |index| argument(layout, registers, index).unwrap_or(0);
    let (to, from) = match layout.direction.get() {
        BY_POINTERS => (argument(0), argument(1)),
        BY_LISTS => (read_user(argument(0)), read_user(argument(1))),
        BY_OPCODE => {
            let is_write = read_user::<u32>(argument(layout.size_argument.get()) + OPCODE_IN_ITEM);
            return if is_write != 0 { CudaCall::FileWrite } else { CudaCall::FileRead } as u8;
        }
        _ => return layout.call.get(),
    };
    (match (is_host_memory(to), is_host_memory(from)) {
        (false, true) => CudaCall::CopyToGpu,
        (true, false) => CudaCall::CopyToHost,
        _ => CudaCall::OtherCopy,
    }) as u8
}

/// A GPU's memory has addresses in the process too, but the CPU cannot read them.
#[inline(always)]
fn is_host_memory(address: u64) -> bool {
    let mut byte = 0u8;
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user((&raw mut byte).cast(), 1, address as *const _) == 0 }
}
