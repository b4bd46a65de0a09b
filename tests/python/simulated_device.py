"""What the GPU check does with a real GPU, on the doubles."""

import os
import time

from cuda_doubles import Cuda

KERNELS = 20


class Device:
    def __init__(self):
        self.gpu = Cuda(os.environ["CUDA_DOUBLES"])

    def work(self, seconds):
        self.gpu.launch(1000 * seconds)
        self.gpu.synchronize()

    def spin(self, seconds):
        start = time.monotonic_ns()
        with open(f"{os.environ['NVML_DOUBLE_DIR']}/spin-0", "a") as log:
            log.write(f"{start} {start + int(seconds * 1e9)}\n")
        time.sleep(seconds)

    def trainer(self, variant):
        if variant == "jax":
            raise ModuleNotFoundError("No module named 'jax'")

        def step(batch):
            self.gpu.copy(batch.nbytes, variant == "pinned")
            self.gpu.launch(30, KERNELS)
            self.gpu.synchronize()

        return step

    def profile(self, step, batch):
        return KERNELS, batch.nbytes
