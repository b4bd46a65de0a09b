"""All that the check does on the real GPU 0."""

import os
import tempfile
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from workload import BATCH_BYTES

Step = Callable[[Any], None]
WIDTH = 4096
LAYERS = 8
# Each row of a batch is repeated, so that a step takes tens of milliseconds.
REPEATS = 2
IMAGES = 128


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
        if variant == "resnet":
            return resnet_trainer()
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
        elif variant == "ddp":
            join_group()
            model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[0])
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

        def learn(rows: Any) -> Any:
            loss = model(rows.view(-1, WIDTH).float().repeat(REPEATS, 1)).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        if variant == "graph":
            return graph_trainer(learn)

        def step(batch: Any) -> None:
            loss = learn(batch.to("cuda", non_blocking=batch.is_pinned()))
            # Without it, only a full queue of kernels holds the trainer back.
            if variant != "ahead":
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


def join_group() -> None:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{tempfile.mkdtemp()}/meeting"
    torch.distributed.init_process_group("nccl", meeting, world_size=1, rank=0)


def sharded(model: Any) -> Any:
    from torch.distributed.fsdp import FullyShardedDataParallel

    join_group()
    return FullyShardedDataParallel(model, device_id=0)


def graph_trainer(learn: Callable[[Any], Any]) -> Step:
    """The whole step is one launch of a CUDA graph."""
    rows = torch.ones(BATCH_BYTES, dtype=torch.uint8, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        learn(rows)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        loss = learn(rows)

    def step(batch: Any) -> None:
        rows.copy_(batch, non_blocking=True)
        graph.replay()
        loss.item()

    return step


def resnet_trainer() -> Step:
    """ResNet-50 in mixed precision, which reads its loss only for a log."""
    from torchvision.models import resnet50

    model = resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)
    labels, steps = torch.zeros(IMAGES, dtype=torch.long, device="cuda"), count()

    def step(batch: Any) -> None:
        image = batch.to("cuda", non_blocking=True)[: 3 * 224 * 224]
        images = image.view(1, 224, 224, 3).repeat(IMAGES, 1, 1, 1).permute(0, 3, 1, 2)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images.float()), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if next(steps) % 20 == 0:
            loss.item()

    return step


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
