"""MosaicML Streaming: threads in each worker download shards, and the readers poll for them."""

import json
import os
import shutil
from pathlib import Path

from streaming import MDSWriter, StreamingDataset

from . import samples
from .pytorch import data_loader, to_tensor
from .trainer import train

BATCHES_IN_SHARD = 2


def write(job):
    written = Path(job.scratch, "written")
    with MDSWriter(out=str(written), columns={"jpeg": "bytes"}) as writer:
        for _ in range(BATCHES_IN_SHARD * job.batch):
            writer.write({"jpeg": samples.jpeg()})
    index = json.loads((written / "index.json").read_text())
    [shard] = index["shards"]
    names = [f"shard.{i:05}.mds" for i in range(samples.STEPS // BATCHES_IN_SHARD)]
    samples.multiply(written / shard["raw_data"]["basename"], job.folder, names)
    index["shards"] = [
        shard | {"raw_data": shard["raw_data"] | {"basename": name}} for name in names
    ]
    Path(job.folder, "index.json").write_text(json.dumps(index))


class Images(StreamingDataset):
    def __getitem__(self, index):
        return to_tensor(super().__getitem__(index)["jpeg"])


def from_s3(job):
    os.environ["S3_ENDPOINT_URL"] = job.endpoint
    # If it fetched the index itself, the workers would inherit that connection and share it.
    cache = Path(job.scratch, "cache")
    cache.mkdir()
    shutil.copy(f"{job.folder}/index.json", cache)
    dataset = Images(remote="s3://data", local=str(cache), batch_size=job.batch)
    # A download asks for the size first.
    train(job, data_loader(job, dataset), 2 / BATCHES_IN_SHARD / job.workers)
