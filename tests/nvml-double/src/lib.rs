//! A stand-in for `libnvidia-ml.so.1`, written from NVIDIA's header. It has never been compared
//! with a real driver.
#![allow(non_snake_case, non_upper_case_globals, reason = "the names are NVML's")]

mod simulation;

use std::{
    ffi::{c_char, c_uint},
    mem, slice, thread,
};

use nvml_wrapper_sys::bindings::*;
use rustix::time::ClockId;

use crate::simulation::{Kernels, PERIOD_NS, Scenario, contexts, log_handle, now_ns, scenario};

const SUCCESS: nvmlReturn_t = nvmlReturn_enum_NVML_SUCCESS;
const NOT_SUPPORTED: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
const NOT_FOUND: nvmlReturn_t = nvmlReturn_enum_NVML_ERROR_NOT_FOUND;
const SAMPLES_KEPT: u64 = 72;
const PCIE_RX_BYTES_PER_SECOND: u64 = 1 << 30;

/// The opaque `nvmlGpmSample_t`.
pub struct GpmSample {
    gpu: u32,
    at_ns: u64,
}

fn hang() -> ! {
    loop {
        thread::park();
    }
}

/// Runs a call on one GPU, with the faults that the scenario gives it. A handle is index + 1.
fn on_gpu(device: usize, call: impl FnOnce(u32, Scenario) -> nvmlReturn_t) -> nvmlReturn_t {
    let (gpu, scenario) = (device as u32 - 1, scenario());
    if scenario.hanging_gpu == Some(gpu) {
        hang();
    }
    if scenario.lost_gpu == Some(gpu) {
        nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST
    } else {
        call(gpu, scenario)
    }
}

/// NVML's convention for lists: `count` is the room on the way in, and the length on the way out.
fn give<T: Copy>(items: &[T], count: &mut c_uint, buffer: Option<&mut T>) -> nvmlReturn_t {
    let room = mem::replace(count, items.len() as c_uint) as usize;
    match buffer {
        _ if items.is_empty() => SUCCESS,
        Some(first) if room >= items.len() => {
            // SAFETY: the caller said that the buffer has this much room.
            unsafe { slice::from_raw_parts_mut(first, items.len()) }.copy_from_slice(items);
            SUCCESS
        }
        _ => nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE,
    }
}

fn give_text(text: &str, buffer: Option<&mut c_char>, mut room: c_uint) -> nvmlReturn_t {
    let characters: Vec<c_char> = text.bytes().chain([0]).map(|byte| byte as c_char).collect();
    give(&characters, &mut room, buffer)
}

fn timestamp_us(monotonic_ns: u64, scenario: &Scenario) -> u64 {
    let clock = if scenario.boot_clock { ClockId::Boottime } else { ClockId::Realtime };
    (monotonic_ns + now_ns(clock) - now_ns(ClockId::Monotonic)) / 1000
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> nvmlReturn_t {
    let scenario = scenario();
    if scenario.init_hangs {
        hang()
    }
    if scenario.init_error == SUCCESS {
        log_handle("open");
    }
    scenario.init_error
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> nvmlReturn_t {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> nvmlReturn_t {
    log_handle("closed");
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut c_uint) -> nvmlReturn_t {
    *count = scenario().gpus;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: &mut usize) -> nvmlReturn_t {
    *device = index as usize + 1;
    on_gpu(*device, |_, _| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetName(
    device: usize,
    name: Option<&mut c_char>,
    room: c_uint,
) -> nvmlReturn_t {
    on_gpu(device, |_, _| give_text("Simulated GPU", name, room))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUUID(
    device: usize,
    uuid: Option<&mut c_char>,
    room: c_uint,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, _| {
        give_text(&format!("GPU-00000000-0000-0000-0000-{gpu:012}"), uuid, room)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(
    device: usize,
    rates: &mut nvmlUtilization_t,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, scenario| {
        let end_ns = now_ns(ClockId::Monotonic) / PERIOD_NS * PERIOD_NS;
        rates.gpu = Kernels::read(gpu, end_ns - PERIOD_NS).busy_percent(end_ns - PERIOD_NS, end_ns);
        rates.memory = rates.gpu / 2;
        if scenario.mig { NOT_SUPPORTED } else { SUCCESS }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    device: usize,
    reasons: &mut u64,
) -> nvmlReturn_t {
    on_gpu(device, |_, scenario| {
        *reasons = scenario.throttle_reasons;
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetSamples(
    device: usize,
    kind: nvmlSamplingType_t,
    after_us: u64,
    value_type: &mut nvmlValueType_t,
    count: &mut c_uint,
    buffer: Option<&mut nvmlSample_t>,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, scenario| {
        *value_type = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        let divisor =
            if kind == nvmlSamplingType_enum_NVML_MEMORY_UTILIZATION_SAMPLES { 2 } else { 1 };
        let now = now_ns(ClockId::Monotonic);
        let sample = |at_us, percent: u32| nvmlSample_t {
            timeStamp: at_us,
            sampleValue: nvmlValue_t { ullVal: percent.into() },
        };
        let ends: Vec<(u64, u64)> = ((now / PERIOD_NS).saturating_sub(SAMPLES_KEPT) + 1
            ..=now / PERIOD_NS)
            .map(|period| (period * PERIOD_NS, timestamp_us(period * PERIOD_NS, &scenario)))
            .filter(|(_, at_us)| *at_us > after_us)
            .collect();
        let kernels = Kernels::read(gpu, ends.first().map_or(now, |(end, _)| end - PERIOD_NS));
        let mut samples: Vec<nvmlSample_t> = ends
            .into_iter()
            .map(|(end, at_us)| sample(at_us, kernels.busy_percent(end - PERIOD_NS, end) / divisor))
            .collect();
        // SAFETY: each was made with that member.
        samples.retain(|sample| !scenario.skips_idle || unsafe { sample.sampleValue.ullVal } != 0);
        if scenario.junk {
            let now_us = timestamp_us(now, &scenario);
            samples.extend([
                sample(0, 50),
                sample(u64::MAX, 50),
                sample(now_us + 3_600_000_000, 50),
                sample(now_us, 4_000_000),
            ]);
            samples.extend_from_within(..);
            samples.reverse();
        }
        match buffer {
            _ if scenario.mig => NOT_SUPPORTED,
            _ if scenario.no_samples || samples.is_empty() => NOT_FOUND,
            None => {
                *count = samples.len() as c_uint;
                SUCCESS
            }
            buffer => give(&samples, count, buffer),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: usize,
    count: &mut c_uint,
    buffer: Option<&mut nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    nvmlDeviceGetComputeRunningProcesses_v2(device, count, buffer)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeRunningProcesses_v2(
    device: usize,
    count: &mut c_uint,
    buffer: Option<&mut nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    list_holders("context", device, count, buffer)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
    device: usize,
    count: &mut c_uint,
    buffer: Option<&mut nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    list_holders("mps", device, count, buffer)
}

fn list_holders(
    kind: &str,
    device: usize,
    count: &mut c_uint,
    buffer: Option<&mut nvmlProcessInfo_t>,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, scenario| {
        if scenario.hides_holders {
            return nvmlReturn_enum_NVML_ERROR_NO_PERMISSION;
        }
        let instance = if scenario.mig { 1 } else { c_uint::MAX };
        let info = |(pid, bytes)| nvmlProcessInfo_t {
            pid,
            usedGpuMemory: bytes,
            gpuInstanceId: instance,
            computeInstanceId: instance,
        };
        give(&Vec::from_iter(contexts(kind, gpu).into_iter().map(info)), count, buffer)
    })
}

/// Only ever junk: every holder of a context is said to be busy on it.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetProcessUtilization(
    device: usize,
    buffer: Option<&mut nvmlProcessUtilizationSample_t>,
    count: &mut c_uint,
    _after_us: u64,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, scenario| {
        let at_us = timestamp_us(now_ns(ClockId::Monotonic), &scenario);
        let row = |pid| nvmlProcessUtilizationSample_t {
            pid,
            timeStamp: at_us,
            smUtil: 90,
            memUtil: 0,
            encUtil: 0,
            decUtil: 0,
        };
        let rows: Vec<_> =
            contexts("context", gpu).into_iter().map(|(pid, _)| pid).chain([0]).map(row).collect();
        if scenario.junk { give(&rows, count, buffer) } else { NOT_FOUND }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPcieThroughput(
    device: usize,
    counter: nvmlPcieUtilCounter_t,
    kilobytes: &mut c_uint,
) -> nvmlReturn_t {
    let divisor = if counter == nvmlPcieUtilCounter_enum_NVML_PCIE_UTIL_RX_BYTES { 1 } else { 16 };
    *kilobytes = (PCIE_RX_BYTES_PER_SECOND / 1024 / divisor) as c_uint;
    on_gpu(device, |_, _| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmQueryDeviceSupport(
    device: usize,
    support: &mut nvmlGpmSupport_t,
) -> nvmlReturn_t {
    on_gpu(device, |_, scenario| {
        support.isSupportedDevice = (!scenario.old).into();
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleAlloc(sample: &mut *mut GpmSample) -> nvmlReturn_t {
    *sample = Box::into_raw(Box::new(GpmSample { gpu: 0, at_ns: 0 }));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleFree(_sample: Box<GpmSample>) -> nvmlReturn_t {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmSampleGet(device: usize, sample: &mut GpmSample) -> nvmlReturn_t {
    if scenario().mig { NOT_SUPPORTED } else { nvmlGpmMigSampleGet(device, 0, sample) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMigSampleGet(
    device: usize,
    _instance: c_uint,
    sample: &mut GpmSample,
) -> nvmlReturn_t {
    on_gpu(device, |gpu, _| {
        *sample = GpmSample { gpu, at_ns: now_ns(ClockId::Monotonic) };
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlGpmMetricsGet(request: &mut nvmlGpmMetricsGet_t) -> nvmlReturn_t {
    // SAFETY: both came from `nvmlGpmSampleAlloc`.
    let [first, second] =
        [request.sample1, request.sample2].map(|sample| unsafe { &*sample.cast::<GpmSample>() });
    let mebibytes = (PCIE_RX_BYTES_PER_SECOND >> 20) as f64;
    for metric in &mut request.metrics[..request.numMetrics as usize] {
        let value = match metric.metricId {
            nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL => {
                Some(Kernels::read(first.gpu, first.at_ns).sm_percent(first.at_ns, second.at_ns))
            }
            nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC => Some(mebibytes),
            nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC => Some(mebibytes / 16.0),
            _ => None,
        };
        (metric.nvmlReturn, metric.value) =
            value.map_or((NOT_SUPPORTED, 0.0), |value| (SUCCESS, value));
        let name = c"sm_util".as_ptr().cast_mut();
        (metric.metricInfo.shortName, metric.metricInfo.longName, metric.metricInfo.unit) =
            (name, name, name);
    }
    SUCCESS
}
