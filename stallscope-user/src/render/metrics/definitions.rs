//! Every metric. Their names and labels are an interface, which docs/metrics.md lists.

use super::registry::{Kind, Metric};

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $help:literal;)*) => {
        $(pub const $constant: Metric = Metric { name: $name, kind: Kind::$kind, help: $help };)*
    };
}

metrics! {
    IO_LATENCY: Histogram "io_latency_seconds" "Latency of block I/O, from submission to completion, on the device at the top of its stack.";
    IOS: Counter "ios_total" "Block I/Os that ended, timed or not.";
    IO_BYTES: Counter "io_bytes_total" "Bytes moved by block I/O that succeeded.";
    IO_ERRORS: Counter "io_errors_total" "Block I/Os that failed.";
    DEVICE_LATENCY: Histogram "device_latency_seconds" "Time of requests with the driver of a disk or path.";
    WAITS: Histogram "wait_seconds" "Length of each sleep of a thread on a mount or a network peer.";
    STALL: Counter "stall_seconds_total" "Time that the job on a GPU would have saved without a delay. Causes can overlap.";
    DATA_STALL: Counter "data_stall_seconds_total" "Time that the job on a GPU would have saved with instant storage and an instant network.";
    UNEXPLAINED: Counter "unexplained_seconds_total" "Time in which the job on a GPU idled for no reason that was seen.";
    STEPS: Counter "steps_total" "Steps of the job on a GPU, while they have a rhythm.";
    JUDGED: Counter "judged_seconds_total" "Time for which the job on a GPU has a verdict.";
    LAST: Counter "last_rank_seconds_total" "Judged time, times the share of the job's collectives that the rank on a GPU reached last.";
    CUDA_CALLS: Counter "cuda_calls_total" "A rank's calls into libcuda, libnccl and libcufile, while they were watched.";
    CUDA_BYTES: Counter "cuda_bytes_total" "Bytes that those calls asked to copy, read or write.";
    CUDA_TIME: Counter "cuda_call_seconds_total" "Time of a rank's threads in those calls.";
    CUDA_WATCHED: Counter "cuda_watched_seconds_total" "Time in which those calls were counted.";
    GPU_IDLE: Counter "gpu_idle_seconds_total" "Time in which no kernel ran on a GPU.";
    GPU_MEASURED: Counter "gpu_measured_seconds_total" "Time for which the activity of a GPU is known.";
    NVME_ERRORS: Counter "nvme_errors_total" "NVMe requests that failed, or that a retry or another path recovered.";
    NVME_EVENTS: Counter "nvme_events_total" "Failovers, outages and changes of state.";
    PATH_UP: Gauge "nvme_path_up" "1 if an NVMe path or disk can take I/O.";
    PATH_STATE: Gauge "nvme_path_state" "1 for the state that an NVMe path or disk is in.";
    HUNG: Gauge "hung_ios" "I/Os that have been in flight for over a second, up to 32 a device.";
    BLOCKED: Gauge "blocked_threads" "Threads that have waited on storage for over a second, up to 64.";
    LOST: Counter "lost_total" "Events that the tracer could not record.";
    UNATTRIBUTED: Counter "unattributed_requests_total" "Requests whose submitter was not seen.";
    CPU: Counter "process_cpu_seconds_total" "CPU time of the tracer in user space and system calls, without its kernel programs.";
    MEMORY: Gauge "process_resident_memory_bytes" "Resident memory of the tracer.";
    SERIES: Gauge "series" "Series that are exported.";
    OVERFLOWS: Counter "series_overflows_total" "Updates that were summed under the overflow label, for want of room.";
    RECORDING_ERRORS: Counter "recording_errors_total" "Times that the flight recorder failed to write.";
    RECORDING_BLOCKED: Gauge "recording_blocked_seconds" "Time for which the flight recorder's disk has not answered.";
    BUILD: Gauge "build_info" "1, with the version and the host as labels.";
}
