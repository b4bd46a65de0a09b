"""WebDataset, from files and through curl."""

import os

import webdataset

from . import samples
from .pytorch import data_loader, to_tensor
from .trainer import train

# Few, or the steps would come in bursts as long as the measurement.
BATCHES_IN_SHARD = 3
SHARDS = samples.STEPS // BATCHES_IN_SHARD


def write(job):
    original = f"{job.scratch}/original"
    with webdataset.TarWriter(original) as shard:
        for index in range(BATCHES_IN_SHARD * job.batch):
            shard.write({"__key__": str(index), "jpg": samples.jpeg(), "cls": index})
    samples.multiply(original, job.folder, (f"{i}.tar" for i in range(SHARDS)))


def run(job, prefix, waits_for_shard):
    urls = [f"{prefix}/{i}.tar" for i in range(SHARDS)]
    shards = webdataset.WebDataset(urls, shardshuffle=SHARDS, seed=job.seed)
    dataset = shards.to_tuple("jpg", "cls").map_tuple(to_tensor, int)
    waits = waits_for_shard / BATCHES_IN_SHARD / job.workers
    # Deep enough to hide the start of a shard.
    train(job, data_loader(job, dataset, prefetch_factor=BATCHES_IN_SHARD), waits)


def files(job):
    run(job, job.mount, 4)


def curl(job):
    run(job, f"pipe:curl -sf {job.endpoint}/data", 1)


def https(job):
    os.environ["CURL_CA_BUNDLE"] = job.certificate
    # The handshake, and the request.
    run(job, f"{job.endpoint}/data", 2)
