"""Jobs whose input is in memory, and whose checkpoints go to the slow store."""

import io
import itertools

import boto3
import safetensors.torch
import torch
import torch.distributed.checkpoint

from .pytorch import data_loader
from .trainer import Trainer, await_delay

TENSORS = 8


def write(job):
    """There is nothing to read."""


def run(job, save, waits_for_checkpoint, overlaps=False):
    state = {f"layer-{i}": torch.rand(128, 256) for i in range(TENSORS)}
    inputs = torch.utils.data.TensorDataset(torch.rand(1 << 14, 16))
    batches, trainer = data_loader(job, inputs), Trainer(job)
    # The first one imports and connects.
    save(state, "first")
    await_delay(job, waits_for_checkpoint / job.checkpoint_every, overlaps)
    epochs = itertools.chain.from_iterable(itertools.repeat(batches))
    for step, _ in enumerate(epochs, 1):
        trainer.step()
        if step % job.checkpoint_every == 0:
            # As the copy of the weights from the GPU does.
            trainer.gpu.synchronize()
            save(state, f"step-{step}")


def torch_save(job):
    run(job, lambda state, name: torch.save(state, f"{job.mount}/{name}.pt"), 17)


def with_safetensors(job):
    def save(state, name):
        safetensors.torch.save_file(state, f"{job.mount}/{name}.safetensors")

    run(job, save, 4)


def asynchronous(job):
    saving = None

    def save(state, name):
        nonlocal saving
        if saving:
            saving.result()
        saving = torch.distributed.checkpoint.async_save(
            state, checkpoint_id=f"{job.mount}/{name}", no_dist=True
        )
        if name == "first":
            saving.result()

    run(job, save, 40, overlaps=True)


def to_s3(job):
    client = boto3.client("s3", endpoint_url=job.endpoint)

    def save(state, name):
        file = io.BytesIO()
        torch.save(state, file)
        file.seek(0)
        client.upload_fileobj(file, "data", f"{name}.pt")

    # The body is sent only once the server has said to continue.
    run(job, save, 2)
