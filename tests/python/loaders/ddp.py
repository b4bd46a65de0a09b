"""Two ranks under torchrun, over gloo. Only one of them reads from the slow mount."""

import json
import os
import signal
import socket
import sys
from types import SimpleNamespace

from .samples import write_images

RANKS = 2

write = write_images


def torchrun(job):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options = f"--nproc-per-node={RANKS} --master-addr=127.0.0.1 --master-port={port}"
    command = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    os.execv(sys.executable, [*command, "-m", __name__, json.dumps(vars(job))])


def rank(job):
    # Here, because the process that becomes torchrun has no use for them.
    import torch

    from . import images
    from .__main__ import LIFETIME_S
    from .trainer import Trainer, await_delay

    signal.alarm(LIFETIME_S)
    torch.distributed.init_process_group("gloo")
    number = torch.distributed.get_rank()
    batches = images.load(job, job.mount if number == job.seed % RANKS else job.folder)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 4))
    trainer = Trainer(job, number)
    torch.distributed.barrier()
    await_delay(job, images.waits(job))
    while True:
        for pixels, _ in batches:
            # The backward pass ends in an all-reduce.
            trainer.step(model(pixels).sum().backward)


if __name__ == "__main__":
    rank(SimpleNamespace(**json.loads(sys.argv[1])))
