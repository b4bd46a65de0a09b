//! The NVMe host driver: the status of each command, and what the block layer knows nothing of.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use stallscope_common::{
    AsyncEventRecord, DeviceId, NvmeHostLayout, Op,
    entry_flags::{EARLY, NVME, REQUEST, REQUEUED},
    status,
};

use super::context::{argument, pointer};
use crate::{
    disks, in_flight,
    kernel::{Pointer, Request, Untyped, now_ns},
    memory::Update,
    output::send_async_event,
    settings::NVME_HOST_LAYOUT,
    single_bio,
    unseen::report_if_stale,
};

#[inline(always)]
fn controller(layout: &NvmeHostLayout, controller: Untyped) -> DeviceId {
    DeviceId::controller(controller.read(layout.controller_instance))
}

/// Fires just before `block_rq_issue`. An admin command has no disk, so it goes by its controller.
#[raw_tracepoint(tracepoint = "nvme_setup_cmd")]
pub fn nvme_setup_cmd(context: RawTracePointContext) {
    let request = Request::<Untyped>(pointer(&context, 0));
    if request.op() != Op::Passthrough {
        return;
    }
    let (Some(layout), Some(entry)) =
        (NVME_HOST_LAYOUT.get(0), in_flight::find_or_claim(request.key()))
    else {
        return;
    };
    if entry.started_ns.get() != 0 && entry.flags.get() & REQUEUED != 0 {
        return;
    }
    report_if_stale(entry);
    entry.flags.set(REQUEST | EARLY);
    entry.device.set(match disks::identify(request.disk()) {
        DeviceId::NONE => controller(layout, request.0.follow(layout.request_controller)),
        disk => disk,
    });
    // A command starts with its opcode.
    entry.opcode.set(pointer::<Untyped>(&context, 1).read(0));
    entry.started_ns.set(now_ns());
}

/// Fires for each attempt, and is the only place where a failover shows as an error.
#[raw_tracepoint(tracepoint = "nvme_complete_rq")]
pub fn nvme_complete_rq(context: RawTracePointContext) {
    let request = pointer::<Untyped>(&context, 0);
    let Some(layout) = NVME_HOST_LAYOUT.get(0) else { return };
    let status = request.read::<u16>(layout.request_status);
    if let Some(shared_entry) = single_bio::shared_entry(Request(request)) {
        shared_entry.flags.set_flags(NVME);
        if status == 0 {
            return;
        }
        single_bio::separate_request(request.0);
    }
    let Some(entry) = in_flight::find(request.0) else { return };
    entry.flags.set_flags(NVME);
    if status != 0 {
        entry.nvme_status.set(status);
        // The block layer may call this a success, since the caller is given the status itself.
        if entry.op.get() == Op::Passthrough as u8 {
            entry.status.set(status::IO_ERROR);
        }
    }
}

#[raw_tracepoint(tracepoint = "nvme_async_event")]
pub fn nvme_async_event(context: RawTracePointContext) {
    let Some(layout) = NVME_HOST_LAYOUT.get(0) else { return };
    send_async_event(&AsyncEventRecord {
        ended_ns: now_ns(),
        controller: controller(layout, pointer(&context, 0)),
        result: argument(&context, 1) as u32,
    });
}
