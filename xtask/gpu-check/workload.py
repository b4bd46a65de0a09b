"""The process that uses the GPU: `workload.py LOG wave|work|spin|VARIANT [ARGUMENT]`.

It writes a line to LOG for each step, which begins with the time. GPU_CHECK_DEVICE names
another module than `device`, for a simulated GPU.
"""

import importlib
import os
import sys
import time
import urllib.request
from collections.abc import Iterator
from typing import Any, TextIO

import torch

BATCH_BYTES = 4 << 20
WAVE_SECONDS = 0.7
PINNED = ("pinned", "ahead", "resnet", "graph", "ddp")


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Each batch takes one small read of a file or a URL. From memory it takes none."""

    def __init__(self, source: str) -> None:
        self.source = source

    def __iter__(self) -> Iterator[Any]:
        while True:
            if self.source.startswith("http:"):
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                direct.open(self.source).read()
            elif self.source != "memory":
                with open(self.source, "rb", buffering=0) as file:
                    file.read(4096)
            yield torch.ones(BATCH_BYTES, dtype=torch.uint8)


def train(device: Any, log: TextIO, variant: str, source: str) -> None:
    step = device.trainer(variant)
    batch = next(iter(Batches("memory")))
    for _ in range(3):
        step(batch)
    counts = device.profile(step, batch) if os.environ.get("PROFILE") else ()
    loader = torch.utils.data.DataLoader(
        Batches(source),
        batch_size=None,
        num_workers=2,
        pin_memory=variant in PINNED and torch.cuda.is_available(),
    )
    for batch in loader:
        step(batch)
        print(time.monotonic(), *counts, file=log)


def main(path: str, kind: str, argument: str = "") -> None:
    torch.set_num_threads(1)
    module = importlib.import_module(os.environ.get("GPU_CHECK_DEVICE", "device"))
    device = module.Device()
    with open(path, "w", buffering=1) as log:
        if kind not in ("wave", "work", "spin"):
            train(device, log, kind, argument)
        duty = float(argument or 1)
        while True:
            started = time.monotonic()
            (device.spin if kind == "spin" else device.work)(duty * WAVE_SECONDS)
            print(time.monotonic(), started, file=log)
            time.sleep((1 - duty) * WAVE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
