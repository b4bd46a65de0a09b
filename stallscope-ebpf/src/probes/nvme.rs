//! The NVMe host driver: the status of each command, and what the block layer knows nothing of.

use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use stallscope_common::{
    DeviceId, NvmeHostLayout, Op, Record, RecordKind,
    flight_flags::{EARLY, NVME, REQUEST, REQUEUED},
    status,
};

use super::{argument, pointer};
use crate::{
    carrying, disks, flights,
    kernel::{Pointer, Request, Untyped, now_ns},
    output::send,
    unseen::settle_if_stale,
};

#[map]
static NVME_HOST_LAYOUT: Array<NvmeHostLayout> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn is_probed() -> bool {
    NVME_HOST_LAYOUT.get(0).is_some_and(|layout| layout.request_status != 0)
}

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
    let (Some(layout), Some(flight)) =
        (NVME_HOST_LAYOUT.get(0), flights::find_or_claim(request.key()))
    else {
        return;
    };
    if flight.started_ns != 0 && flight.flags & REQUEUED != 0 {
        return;
    }
    settle_if_stale(flight);
    flight.flags = REQUEST | EARLY;
    flight.device = match disks::identify(request.disk()) {
        DeviceId::NONE => controller(layout, request.0.follow(layout.request_controller)),
        disk => disk,
    };
    // A command starts with its opcode.
    flight.detail = pointer::<Untyped>(&context, 1).read::<u8>(0).into();
    flight.started_ns = now_ns();
}

/// Fires for each attempt, and is the only place where a failover shows as an error.
#[raw_tracepoint(tracepoint = "nvme_complete_rq")]
pub fn nvme_complete_rq(context: RawTracePointContext) {
    let request = pointer::<Untyped>(&context, 0);
    let Some(layout) = NVME_HOST_LAYOUT.get(0) else { return };
    let status = request.read::<u16>(layout.request_status);
    if let Some(carrier) = carrying::carrier(Request(request)) {
        carrier.flags |= NVME;
        if status == 0 {
            return;
        }
        carrying::set_down(request.0);
    }
    let Some(flight) = flights::find(request.0) else { return };
    flight.flags |= NVME;
    if status != 0 {
        flight.nvme_status = status;
        // The block layer may call this a success, since the caller is given the status itself.
        if flight.op == Op::Passthrough as u8 {
            flight.status = status::IO_ERROR;
        }
    }
}

#[raw_tracepoint(tracepoint = "nvme_async_event")]
pub fn nvme_async_event(context: RawTracePointContext) {
    let Some(layout) = NVME_HOST_LAYOUT.get(0) else { return };
    send(&mut Record {
        kind: RecordKind::AsyncEvent as u8,
        ended_ns: now_ns(),
        request_device: controller(layout, pointer(&context, 0)),
        detail: argument(&context, 1) as u32,
        ..Record::default()
    });
}
