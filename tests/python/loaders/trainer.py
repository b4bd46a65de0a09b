"""The training loop that the loaders feed, and its dealings with the benchmark."""

import json
import os
import time
from pathlib import Path

from .gpu import Gpu

# Forward, backward and the optimizer.
KERNEL_SHARES = (0.3, 0.6, 0.1)


def await_delay(job, waits, overlaps=True, step_ms=None):
    """Says what the benchmark needs to size the delay, and returns once that is set.

    `waits` is how many delays a step takes, divided among the loader's parallel
    readers. If it `overlaps`, they pass while the job computes.
    """
    pace = {"waits": waits, "overlaps": overlaps, "step_ms": step_ms or job.step_ms}
    draft = Path(job.scratch, f"pace-{os.getpid()}")
    draft.write_text(json.dumps(pace))
    draft.rename(f"{job.scratch}/pace")
    while not Path(job.scratch, "go").exists():
        time.sleep(0.01)


class StepLog:
    def __init__(self, job, rank=0):
        self.file = os.open(f"{job.scratch}/steps-{rank}", os.O_WRONLY | os.O_CREAT)

    def add(self):
        os.write(self.file, f"{time.monotonic_ns()}\n".encode())


class Trainer:
    def __init__(self, job, rank=0):
        self.job, self.gpu, self.steps = job, Gpu(job, rank), StepLog(job, rank)

    def step(self, after_launch=lambda: None):
        # A copy of the batch to the GPU synchronizes here, and `loss.item()` below.
        if self.job.synchronizes_after_fetch:
            self.gpu.synchronize()
        for share in KERNEL_SHARES:
            self.gpu.launch(share * self.job.step_ms)
        after_launch()
        if not self.job.synchronizes_after_fetch:
            self.gpu.synchronize()
        self.steps.add()


def train(job, batches, waits):
    trainer = Trainer(job)
    await_delay(job, waits)
    while True:
        for _ in batches:
            trainer.step()
