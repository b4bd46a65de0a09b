"""Reads GPU 0's buffer of samples straight from NVML, so that it needs no eBPF."""

import ctypes
from ctypes import byref, c_int, c_uint, c_ulonglong, c_void_p

UTILIZATION_SAMPLES = 1
NOT_FOUND = 6
ROOM = 4096


class Sample(ctypes.Structure):
    _fields_ = (("at_us", c_ulonglong), ("percent", c_uint), ("unused", c_uint))


def utilization_samples() -> list[tuple[int, int]]:
    """Each one's time in microseconds and its percentage, as the driver gives them."""
    library, gpu = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
    samples, count = (Sample * ROOM)(), c_uint(ROOM)
    status = (
        library.nvmlInit_v2()
        or library.nvmlDeviceGetHandleByIndex_v2(0, byref(gpu))
        or library.nvmlDeviceGetSamples(
            gpu,
            UTILIZATION_SAMPLES,
            c_ulonglong(0),
            byref(c_int()),
            byref(count),
            samples,
        )
    )
    if status == NOT_FOUND:
        return []
    if status != 0:
        raise RuntimeError(f"NVML's error {status}")
    return [(sample.at_us, sample.percent) for sample in samples[: count.value]]
