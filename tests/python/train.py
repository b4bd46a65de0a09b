"""A real PyTorch DataLoader job, which reads a block device directly.

Usage: train.py DEVICE START_METHOD STEP_MS. With NVML_DOUBLE_DIR set, its GPU is the
simulated GPU 1; otherwise it is the first real one. Each step keeps it busy for STEP_MS.
"""

import mmap
import os
import sys
import time
from pathlib import Path

import torch

SAMPLE_BYTES = 65536


class Samples(torch.utils.data.Dataset):
    def __init__(self, device):
        self.device = device

    def __len__(self):
        return 256

    def __getitem__(self, index):
        buffer = mmap.mmap(-1, SAMPLE_BYTES)
        descriptor = os.open(self.device, os.O_RDONLY | os.O_DIRECT)
        os.preadv(descriptor, [buffer], index * SAMPLE_BYTES)
        os.close(descriptor)
        return torch.frombuffer(bytearray(buffer[:256]), dtype=torch.uint8).float()


def simulated_step(folder, step_ns):
    start = time.monotonic_ns()
    with (folder / "busy-1").open("a") as log:
        log.write(f"{start} {start + step_ns}\n")
    time.sleep(step_ns / 1e9)


def real_step(step_ns):
    """The products are large, so that the gaps between them do not count."""
    end = time.monotonic_ns() + step_ns
    matrix = torch.ones(4096, 4096, device="cuda")
    while time.monotonic_ns() < end:
        torch.mm(matrix, matrix)
        torch.cuda.synchronize()


def main(device, start_method, step_ms):
    folder, step_ns = os.environ.get("NVML_DOUBLE_DIR"), int(step_ms) * 1_000_000
    if folder:
        Path(folder, f"context-1-{os.getpid()}").write_text(str(30 << 30))
    torch_device = "cpu" if folder else "cuda"
    model = torch.nn.Linear(256, 16).to(torch_device)

    def step(batch):
        model(batch.to(torch_device)).sum().backward()
        if folder:
            simulated_step(Path(folder), step_ns)
        else:
            real_step(step_ns)

    # CUDA loads its kernels at their first use, and the GPU would idle in the trace.
    if not folder:
        step(torch.zeros(8, 256))
    loader = torch.utils.data.DataLoader(
        Samples(device),
        batch_size=8,
        shuffle=True,
        num_workers=2,
        multiprocessing_context=start_method,
    )
    # Until standard input closes, so that the workers are shut down in order.
    os.set_blocking(0, False)
    while sys.stdin.buffer.read(1) != b"":
        for batch in loader:
            step(batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
