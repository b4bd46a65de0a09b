//! The NVMe-oF target: how long it takes to serve each command.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_probe_read_kernel_str_bytes,
    macros::{map, raw_tracepoint},
    maps::{Array, LruHashMap},
    programs::RawTracePointContext,
};
use stallscope_common::{
    DeviceId, NvmeTargetLayout, Op, Record, RecordKind, TargetController, flight_flags::TARGET,
};

use super::pointer;
use crate::{
    flights,
    kernel::{Pointer, Untyped, now_ns},
    names::mix,
    output::send,
};

// From the NVMe specification.
const COMMAND_NAMESPACE: u32 = 4;
const COMPLETION_STATUS: u32 = 14;
const FABRICS_OPCODE: u8 = 0x7f;

#[map]
static NVME_TARGET_LAYOUT: Array<NvmeTargetLayout> = Array::with_max_entries(1, 0);

#[map]
static TARGET_CONTROLLERS: LruHashMap<u32, TargetController> =
    LruHashMap::with_max_entries(4096, 0);

// SAFETY: the struct holds only integers.
static NAMELESS: TargetController = unsafe { core::mem::zeroed() };

#[raw_tracepoint(tracepoint = "nvmet_req_init")]
pub fn nvmet_req_init(context: RawTracePointContext) {
    let (request, command) = (pointer::<Untyped>(&context, 0), pointer::<Untyped>(&context, 1));
    let Some(layout) = NVME_TARGET_LAYOUT.get(0) else { return };
    // Admin commands say nothing of storage, and one of them waits for events for ever.
    let is_admin = request.follow(layout.request_queue).read::<u16>(layout.queue_id) == 0;
    let op = match command.read::<u8>(0) {
        _ if is_admin => return,
        FABRICS_OPCODE => return,
        0 => Op::Flush,
        1 => Op::Write,
        2 => Op::Read,
        9 => Op::Discard,
        _ => Op::Other,
    };
    if let Some(flight) = flights::claim(request.0) {
        flight.flags = TARGET;
        flight.op = op as u8;
        flight.detail = command.read(COMMAND_NAMESPACE);
        flight.started_ns = now_ns();
    }
}

#[raw_tracepoint(tracepoint = "nvmet_req_complete")]
pub fn nvmet_req_complete(context: RawTracePointContext) {
    let request = pointer::<Untyped>(&context, 0);
    let (Some(layout), Some(flight)) = (NVME_TARGET_LAYOUT.get(0), flights::find(request.0)) else {
        return;
    };
    let ended_ns = now_ns();
    let controller = request.follow(layout.request_queue).follow(layout.queue_controller);
    let mut record = Record {
        kind: RecordKind::TargetCommand as u8,
        ended_ns,
        latency_ns: ended_ns.saturating_sub(flight.started_ns),
        bytes: request.read(layout.request_bytes),
        device: DeviceId(identify(layout, controller)),
        detail: flight.detail,
        // The lowest bit is the phase tag.
        nvme_status: request.follow(layout.request_completion).read::<u16>(COMPLETION_STATUS) >> 1,
        op: flight.op,
        ..Record::default()
    };
    flights::release(request.0, flight);
    send(&mut record);
}

/// A key under which user space finds the controller's names. Its address would not do: the next
/// host to connect may be given the same one.
#[inline(always)]
fn identify(layout: &NvmeTargetLayout, controller: Untyped) -> u32 {
    let subsystem = controller.follow(layout.controller_subsystem);
    let controller_id = controller.read::<u16>(layout.controller_id).into();
    let host_id: [u64; 2] = controller.read(layout.controller_host_id);
    let key =
        (mix(mix(mix(mix(0, subsystem.0), controller_id), host_id[0]), host_id[1]) >> 32) as u32;
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack")]
    if TARGET_CONTROLLERS.get_ptr(key).is_none()
        && TARGET_CONTROLLERS.insert(key, &NAMELESS, BPF_NOEXIST.into()).is_ok()
        && let Some(names) = TARGET_CONTROLLERS.get_ptr_mut(key)
    {
        // SAFETY: map values outlive the program, and the helper checks the addresses.
        unsafe {
            let host_nqn = controller.0 + u64::from(layout.controller_host_nqn);
            _ = bpf_probe_read_kernel_str_bytes(host_nqn as *const u8, &mut (*names).host_nqn);
            let subsystem_nqn = subsystem.follow(layout.subsystem_nqn).0;
            _ = bpf_probe_read_kernel_str_bytes(
                subsystem_nqn as *const u8,
                &mut (*names).subsystem_nqn,
            );
            (*names).controller_id = controller_id;
        }
    }
    key
}
