//! The bulk of an interval, as a list for each column. That compresses better than a list of
//! objects, and is what pandas' `explode` and DuckDB's `unnest` take.

use serde::{Deserialize, Serialize};

use super::buckets::Buckets;
use crate::model::*;

pub trait Table: Default + Serialize {
    type Borrowed<'a>;
    type Row;

    fn push(&mut self, row: Self::Borrowed<'_>);

    /// None if its columns differ in length, or if it lacks a column of the rows' key. Any other
    /// column may be missing, as in a recording that is older than the column. `missing` hears of it.
    fn rows(self, missing: &mut dyn FnMut(&'static str)) -> Option<Vec<Self::Row>>;
}

/// Each column comes from the borrowed row, and the last expression makes a row from the columns.
/// The first block has the columns that no row makes sense without.
macro_rules! table {
    ($name:ident($source:pat => $borrowed:ty)
     { $($key:ident: $key_kind:ty = $key_value:expr,)* }
     { $($column:ident: $kind:ty = $value:expr,)* } -> $row:ty = $built:expr) => {
        #[derive(Default, Serialize, Deserialize)]
        pub struct $name { $($key: Vec<$key_kind>,)* $($column: Option<Vec<$kind>>,)* }

        impl Table for $name {
            type Borrowed<'a> = $borrowed;
            type Row = $row;

            fn push(&mut self, $source: Self::Borrowed<'_>) {
                $(self.$key.push($key_value);)*
                $(self.$column.get_or_insert_default().push($value);)*
            }

            fn rows(self, _missing: &mut dyn FnMut(&'static str)) -> Option<Vec<$row>> {
                let length = [$(self.$key.len(),)* $(self.$column.as_ref().map_or(0, Vec::len),)*].into_iter().max()?;
                $(let mut $key = self.$key.into_iter();)*
                $(let mut $column = self.$column.unwrap_or_else(|| {
                    _missing(stringify!($column));
                    (0..length).map(|_| Default::default()).collect()
                }).into_iter();)*
                let row = |_| {
                    $(let $key = $key.next()?;)*
                    $(let $column = $column.next()?;)*
                    Some($built)
                };
                (0..length).map(row).collect()
            }
        }
    };
}

table! {
    Io((cell, stats) => (&'a Cell, &'a IoStats)) {
        owner: OwnerId = cell.owner,
        top: DeviceId = cell.top,
        device: DeviceId = cell.device,
        op: Op = cell.op,
        nested: bool = cell.nested,
    } {
        bytes: u64 = stats.bytes,
        errors: u64 = stats.errors,
        untimed: u64 = stats.untimed,
        folded: u64 = stats.aggregated,
        sequential: u64 = stats.sequential,
        unaligned: u64 = stats.unaligned,
        retries: u64 = stats.retries,
        folded_requests: u64 = stats.aggregated_requests,
        in_throttle_ns: u64 = stats.layers.throttle_ns,
        in_stacked_ns: u64 = stats.layers.stacked_ns,
        // These two mostly equal a histogram's sum.
        in_scheduler_ns: Option<u64> = unless(stats.layers.scheduler_ns, stats.queue_ns.sum),
        in_device_ns: Option<u64> = unless(stats.layers.device_ns, stats.device_ns.sum),
        request_sum_bytes: u64 = stats.request_bytes.sum,
        request_max_bytes: u64 = stats.request_bytes.max,
        request_buckets: Buckets = Buckets::of(&stats.request_bytes),
        latency_sum_ns: u64 = stats.latency_ns.sum,
        latency_max_ns: u64 = stats.latency_ns.max,
        latency_buckets: Buckets = Buckets::of(&stats.latency_ns),
        queue_sum_ns: u64 = stats.queue_ns.sum,
        queue_max_ns: u64 = stats.queue_ns.max,
        queue_buckets: Buckets = Buckets::of(&stats.queue_ns),
        device_sum_ns: u64 = stats.device_ns.sum,
        device_max_ns: u64 = stats.device_ns.max,
        device_buckets: Buckets = Buckets::of(&stats.device_ns),
    } -> (Cell, IoStats) = (
        Cell { owner, top, device, op, nested },
        IoStats {
            bytes, errors, untimed, sequential, unaligned, retries,
            aggregated: folded,
            aggregated_requests: folded_requests,
            layers: Layers {
                throttle_ns: in_throttle_ns,
                stacked_ns: in_stacked_ns,
                scheduler_ns: in_scheduler_ns.unwrap_or(queue_sum_ns),
                device_ns: in_device_ns.unwrap_or(device_sum_ns),
            },
            request_bytes: request_buckets.with(request_sum_bytes, request_max_bytes),
            latency_ns: latency_buckets.with(latency_sum_ns, latency_max_ns),
            queue_ns: queue_buckets.with(queue_sum_ns, queue_max_ns),
            device_ns: device_buckets.with(device_sum_ns, device_max_ns),
            slowest: Vec::new(),
        },
    )
}

fn unless(value: u64, implied: u64) -> Option<u64> {
    (value != implied).then_some(value)
}

table! {
    Examples(SampledIo { cell, io, weight } => SampledIo) {
        owner: OwnerId = cell.owner,
        top: DeviceId = cell.top,
        device: DeviceId = cell.device,
        op: Op = cell.op,
        nested: bool = cell.nested,
    } {
        ended_ns: u64 = io.ended_ns,
        latency_ns: u64 = io.latency_ns,
        device_ns: Option<u64> = io.device_ns,
        sector: u64 = io.sector,
        bytes: u32 = io.bytes,
        status: u8 = io.status,
        request: Option<ServedBy> = io.request,
        weight: u64 = weight,
    } -> SampledIo = SampledIo {
        cell: Cell { owner, top, device, op, nested },
        io: SlowIo { ended_ns, latency_ns, device_ns, device, sector, bytes, status, request },
        weight,
    }
}

table! {
    Queues((key, times) => (&'a (DeviceId, u16), &'a Histogram)) {
        device: DeviceId = key.0,
        queue: u16 = key.1,
    } {
        device_sum_ns: u64 = times.sum,
        device_max_ns: u64 = times.max,
        device_buckets: Buckets = Buckets::of(times),
    } -> ((DeviceId, u16), Histogram) = ((device, queue), device_buckets.with(device_sum_ns, device_max_ns))
}

table! {
    Waits((cell, stats) => (&'a WaitCell, &'a WaitStats)) {
        owner: OwnerId = cell.owner,
        place: WaitTarget = cell.target,
        access: Access = cell.access,
    } {
        sized: u64 = stats.sized,
        sized_bytes: u64 = stats.sized_bytes,
        files: u64 = stats.files,
        wait_sum_ns: u64 = stats.wait_ns.sum,
        wait_max_ns: u64 = stats.wait_ns.max,
        wait_buckets: Buckets = Buckets::of(&stats.wait_ns),
    } -> (WaitCell, WaitStats) = (
        WaitCell { owner, target: place, access },
        WaitStats { wait_ns: wait_buckets.with(wait_sum_ns, wait_max_ns), sized, sized_bytes, files },
    )
}

table! {
    TransferSums((cell, sums) => (&'a WaitCell, &'a Transfers)) {
        owner: OwnerId = cell.owner,
        place: WaitTarget = cell.target,
        access: Access = cell.access,
    } {
        bytes: u64 = sums.bytes,
        requests: u64 = sums.requests,
        first_byte_us: u64 = sums.first_byte_ns / 1000,
        fills: u64 = sums.fills,
        scattered_fills: u64 = sums.scattered_fills,
        files: u64 = sums.files,
        file_bytes: u64 = sums.file_bytes,
        small_file_us: u64 = sums.small_file_ns / 1000,
    } -> (WaitCell, Transfers) = (
        WaitCell { owner, target: place, access },
        Transfers {
            bytes, requests, fills, scattered_fills, files, file_bytes,
            first_byte_ns: first_byte_us.saturating_mul(1000),
            small_file_ns: small_file_us.saturating_mul(1000),
        },
    )
}

table! {
    Threads((id, activity) => (&'a ThreadId, &'a Activity)) {
        owner: OwnerId = id.owner,
        tid: u32 = id.tid,
    } {
        running_ns: u64 = activity.running_ns,
        queued_ns: u64 = activity.queued_ns,
        device_ns: u64 = activity.device_ns,
        filesystem_ns: u64 = activity.filesystem_ns,
        socket_ns: u64 = activity.socket_ns,
        unknown_ns: u64 = activity.unknown_ns,
        paused_ns: u64 = activity.paused_ns,
        helped_ns: u64 = activity.helped_ns,
        writing_ns: u64 = activity.writing_ns,
        asked_bytes: u64 = activity.asked_bytes,
        fetched_bytes: u64 = activity.fetched_bytes,
        filled_bytes: u64 = activity.filled_bytes,
        sleeps: u64 = activity.sleeps,
        preemptions: u64 = activity.preemptions,
        deliveries: u64 = activity.deliveries,
        exits: u64 = activity.exits,
    } -> (ThreadId, Activity) = (
        ThreadId { owner, tid },
        Activity {
            running_ns, queued_ns, device_ns, filesystem_ns, socket_ns, unknown_ns, paused_ns,
            helped_ns, writing_ns, asked_bytes, fetched_bytes, filled_bytes, sleeps, preemptions,
            deliveries, exits,
        },
    )
}

table! {
    Stretches(stretch => &'a Stretch) {
        owner: OwnerId = stretch.thread.owner,
        tid: u32 = stretch.thread.tid,
        end_us: u64 = stretch.end_ns / 1000,
        ending: SleepEnd = stretch.ending,
    } {
        running_us: u64 = stretch.running_ns / 1000,
        queued_us: u64 = stretch.queued_ns / 1000,
        storage_us: u64 = stretch.storage_ns / 1000,
        storage_place: Option<WaitTarget> = stretch.storage.map(|(target, _)| target),
        storage_access: Option<Access> = stretch.storage.map(|(_, access)| access),
        sleep_us: u64 = stretch.sleep_ns / 1000,
        waker_owner: Option<OwnerId> = stretch.waker.map(|waker| waker.owner),
        waker_tid: Option<u32> = stretch.waker.map(|waker| waker.tid),
        peer_place: Option<WaitTarget> = stretch.peer.map(|(target, _)| target),
        peer_access: Option<Access> = stretch.peer.map(|(_, access)| access),
    } -> Stretch = Stretch {
        thread: ThreadId { owner, tid },
        end_ns: end_us.saturating_mul(1000),
        running_ns: running_us.saturating_mul(1000),
        queued_ns: queued_us.saturating_mul(1000),
        storage_ns: storage_us.saturating_mul(1000),
        storage: storage_place.zip(storage_access),
        sleep_ns: sleep_us.saturating_mul(1000),
        ending,
        waker: waker_owner.zip(waker_tid).map(|(owner, tid)| ThreadId { owner, tid }),
        peer: peer_place.zip(peer_access),
    }
}

table! {
    CudaCalls((cell, stats) => (&'a CudaCell, &'a CudaStats)) {
        owner: OwnerId = cell.owner,
        call: CudaCall = cell.call,
    } {
        watched_ns: u64 = stats.watched_ns,
        calls: u64 = stats.calls,
        bytes: u64 = stats.bytes,
        timed: u64 = stats.timed,
        time_ns: u64 = stats.time_ns,
        blocking_ns: u64 = stats.blocking_ns,
        probe_ns: u64 = stats.probe_ns,
        latency_sum_ns: u64 = stats.latency_ns.sum,
        latency_max_ns: u64 = stats.latency_ns.max,
        latency_buckets: Buckets = Buckets::of(&stats.latency_ns),
    } -> (CudaCell, CudaStats) = (
        CudaCell { owner, call },
        CudaStats {
            watched_ns, calls, bytes, timed, time_ns, blocking_ns, probe_ns,
            latency_ns: latency_buckets.with(latency_sum_ns, latency_max_ns),
        },
    )
}

table! {
    Arrivals(arrival => &'a Arrival) {
        owner: OwnerId = arrival.owner,
        arrived_ns: u64 = arrival.arrived_ns,
        waited_ns: u64 = arrival.released_ns - arrival.arrived_ns,
    } {} -> Arrival = Arrival { owner, arrived_ns, released_ns: arrived_ns.saturating_add(waited_ns) }
}

table! {
    Stacks(sample => &'a StackSample) {
        owner: OwnerId = sample.thread.owner,
        tid: u32 = sample.thread.tid,
        at_us: u64 = sample.at_ns / 1000,
        weight_us: u64 = sample.weight_ns / 1000,
        frame: FrameId = sample.frame,
    } {
        state: RunState = sample.state,
        holds_gil: bool = sample.holds_gil,
    } -> StackSample = StackSample {
        thread: ThreadId { owner, tid },
        at_ns: at_us.saturating_mul(1000),
        weight_ns: weight_us.saturating_mul(1000),
        frame, state, holds_gil,
    }
}

table! {
    Frames((id, frame) => (&'a FrameId, &'a Frame)) {
        frame: FrameId = *id,
        caller: Option<FrameId> = frame.caller,
        function: String = frame.function.clone(),
        file: String = frame.file.clone(),
        line: u32 = frame.line,
    } {
        kind: FrameKind = frame.kind,
    } -> (FrameId, Frame) = (frame, Frame { caller, function, file, line, kind })
}

table! {
    FileCosts((key, cost) => (&'a FileKey, &'a FileCost)) {
        owner: OwnerId = key.owner,
        place: WaitTarget = key.target,
        is_directory: bool = key.is_directory,
        path: FilePath = key.path.clone(),
    } {
        blocked_ns: u64 = cost.blocked_ns,
        waits: u64 = cost.waits,
    } -> (FileKey, FileCost) = (
        FileKey { owner, target: place, is_directory, path },
        FileCost { blocked_ns, waits },
    )
}

table! {
    GpuSamples(sample => &'a GpuSample) {
        gpu: u32 = sample.gpu,
        signal: GpuSignal = sample.signal,
        start_ns: u64 = sample.start_ns,
        length_ns: u64 = sample.end_ns - sample.start_ns,
        value: u64 = sample.value,
    } {} -> GpuSample = GpuSample {
        gpu, signal, start_ns, end_ns: start_ns.saturating_add(length_ns), value,
    }
}

table! {
    Owners((id, described) => (&'a OwnerId, &'a Owner)) {
        owner: OwnerId = *id,
        facts: Owner = described.clone(),
    } {} -> (OwnerId, Owner) = (owner, facts)
}
