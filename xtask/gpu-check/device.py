"""All that the check does on the real GPU 0."""

import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[Any], None]
WIDTH = 4096
LAYERS = 8
# Each row of a batch is repeated, so that a step takes tens of milliseconds.
REPEATS = 2


class Device:
    def __init__(self) -> None:
        self.matrix = torch.randn(WIDTH, WIDTH, device="cuda")
        self.work(0.2)

    def work(self, seconds: float) -> None:
        """Keeps all multiprocessors busy. Each product takes a few milliseconds."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            torch.mm(self.matrix, self.matrix)
            torch.cuda.synchronize()

    def spin(self, seconds: float) -> None:
        """Keeps one thread of the GPU busy, much as a wait in NCCL does."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            torch.cuda._sleep(50_000_000)
            torch.cuda.synchronize()

    def trainer(self, variant: str) -> Step:
        if variant == "jax":
            return jax_trainer()
        # Narrow layers make kernels so short that their launches are the limit.
        width, layers = (16, 100) if variant == "launches" else (WIDTH, LAYERS)
        model: Any = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, width),
            *(torch.nn.Linear(width, width) for _ in range(layers)),
        ).cuda()
        if variant == "compiled":
            model = torch.compile(model)
        elif variant == "fsdp":
            model = sharded(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

        def step(batch: Any) -> None:
            rows = batch.to("cuda", non_blocking=variant == "pinned")
            loss = model(rows.view(-1, WIDTH).float().repeat(REPEATS, 1)).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

        return step

    def profile(self, step: Step, batch: Any) -> tuple[int, int]:
        """A step's kernels as torch.profiler counts them, and its bytes to the GPU."""
        with torch.profiler.profile() as profile:
            step(batch)
        on_gpu = torch.autograd.DeviceType.CUDA
        names = [one.name for one in profile.events() if one.device_type == on_gpu]
        others = ("Memcpy", "Memset", "Optimizer")
        return sum(not name.startswith(others) for name in names), batch.nbytes


def sharded(model: Any) -> Any:
    from torch.distributed.fsdp import FullyShardedDataParallel

    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{tempfile.mkdtemp()}/meeting"
    torch.distributed.init_process_group("nccl", meeting, world_size=1, rank=0)
    return FullyShardedDataParallel(model, device_id=0)


def jax_trainer() -> Step:
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.5"
    import jax

    def loss(weights: Any, rows: Any) -> Any:
        rows = jax.numpy.tile(rows.reshape(-1, WIDTH).astype("float32"), (REPEATS, 1))
        for _ in range(LAYERS):
            rows = jax.numpy.matmul(rows, weights, precision="highest")
        return rows.mean()

    gradient, weights = jax.jit(jax.grad(loss)), jax.numpy.eye(WIDTH)

    def step(batch: Any) -> None:
        gradient(weights, batch.numpy()).block_until_ready()

    return step
