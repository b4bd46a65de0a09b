//! The NVMe-oF target: how long it takes to serve each command.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::generated::bpf_probe_read_kernel_str,
    macros::{map, raw_tracepoint},
    maps::{Array, LruHashMap},
    programs::RawTracePointContext,
};
use stallscope_common::{
    NvmeTargetLayout, Op, TargetCommand, TargetController, TargetRecord, entry_flags::TARGET,
};

use super::context::pointer;
use crate::{
    hash::mix,
    in_flight,
    kernel::{Pointer, Untyped, now_ns},
    output::send_target,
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
    if let Some(entry) = in_flight::claim(request.0) {
        entry.flags.set(TARGET);
        entry.op.set(op as u8);
        entry.nsid.set(command.read(COMMAND_NAMESPACE));
        entry.started_ns.set(now_ns());
    }
}

#[raw_tracepoint(tracepoint = "nvmet_req_complete")]
pub fn nvmet_req_complete(context: RawTracePointContext) {
    let request = pointer::<Untyped>(&context, 0);
    let (Some(layout), Some(entry)) = (NVME_TARGET_LAYOUT.get(0), in_flight::find(request.0))
    else {
        return;
    };
    let ended_ns = now_ns();
    let controller = request.follow(layout.request_queue).follow(layout.queue_controller);
    let record = TargetRecord {
        ended_ns,
        service_ns: ended_ns.saturating_sub(entry.started_ns.get()),
        bytes: request.read(layout.request_bytes),
        command: TargetCommand {
            controller: identify(layout, controller),
            nsid: entry.nsid.get(),
            // The lowest bit is the phase tag.
            nvme_status: request.follow(layout.request_completion).read::<u16>(COMPLETION_STATUS)
                >> 1,
            op: entry.op.get(),
            padding: 0,
        },
    };
    in_flight::release(request.0, entry);
    send_target(&record);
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
            let subsystem_nqn = subsystem.follow(layout.subsystem_nqn).0;
            for (name, from) in [
                (&raw mut (*names).host_nqn, host_nqn),
                (&raw mut (*names).subsystem_nqn, subsystem_nqn),
            ] {
                bpf_probe_read_kernel_str(
                    name.cast(),
                    NAMELESS.host_nqn.len() as u32,
                    from as *const _,
                );
            }
            (*names).controller_id = controller_id;
        }
    }
    key
}
