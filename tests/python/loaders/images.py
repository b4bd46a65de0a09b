"""torchvision's ImageFolder: a file for each sample."""

import statistics
import time

import torch
from torchvision import datasets, models, transforms

from .pytorch import data_loader
from .samples import write_images
from .trainer import StepLog, await_delay, train

write = write_images


def load(job, root):
    steps = [transforms.RandomCrop(32), transforms.ToTensor()]
    dataset = datasets.ImageFolder(root, transforms.Compose(steps))
    return data_loader(job, dataset, shuffle=True)


def waits(job):
    """An open and a read for each sample."""
    return 2 * job.batch / job.workers


def imagefolder(job):
    train(job, load(job, job.mount), waits(job))


def resnet18(job):
    """A real model on the CPU, with no simulated GPU."""
    model = models.resnet18(num_classes=100)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def step(images, labels):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    def trial_ms():
        start = time.monotonic()
        step(torch.rand(job.batch, 3, 32, 32), torch.arange(job.batch))
        return 1000 * (time.monotonic() - start)

    batches, steps = load(job, job.mount), StepLog(job)
    step_ms = statistics.median(trial_ms() for _ in range(7))
    await_delay(job, waits(job), step_ms=step_ms)
    while True:
        for batch in batches:
            step(*batch)
            steps.add()
