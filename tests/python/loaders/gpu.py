"""A simulated GPU that is a queue, as a CUDA stream is."""

import ctypes
import os
import time
from pathlib import Path


class Gpu:
    def __init__(self, job, index):
        Path(job.gpus, f"context-{index}-{os.getpid()}").write_text(str(30 << 30))
        self.kernels = os.open(f"{job.gpus}/busy-{index}", os.O_WRONLY | os.O_CREAT)
        self.spin_until = ctypes.CDLL(job.spin_library).spin_until
        self.drained_ns = 0

    def launch(self, milliseconds):
        start = max(time.monotonic_ns(), self.drained_ns)
        self.drained_ns = start + int(milliseconds * 1e6)
        os.write(self.kernels, f"{start} {self.drained_ns}\n".encode())

    def synchronize(self):
        self.spin_until(ctypes.c_longlong(self.drained_ns))
