"""Hugging Face datasets: mapped Arrow files, and Parquet streamed from an object store."""

import random

import datasets
import torch

from . import samples
from .pytorch import data_loader, to_tensor
from .trainer import train

# So many that a shuffled row is seldom in the page cache.
ARROW_FILES, ARROW_ROWS = 256, 4096
BATCHES_IN_PARQUET = 3
PARQUET_FILES = samples.STEPS // BATCHES_IN_PARQUET


def write(job):
    if job.loader == "arrow":
        rows = {"text": [random.randbytes(2048).hex()] * ARROW_ROWS}
        datasets.Dataset.from_dict(rows).save_to_disk(f"{job.scratch}/saved")
        original = f"{job.scratch}/saved/data-00000-of-00001.arrow"
        names = (f"{i}.arrow" for i in range(ARROW_FILES))
    else:
        rows = {"jpeg": [samples.jpeg() for _ in range(BATCHES_IN_PARQUET * job.batch)]}
        original = f"{job.scratch}/original"
        datasets.Dataset.from_dict(rows).to_parquet(original)
        names = (f"{i}.parquet" for i in range(PARQUET_FILES))
    samples.multiply(original, job.folder, names)


def tokenize(rows):
    return torch.tensor([list(row["text"].encode()[::64]) for row in rows])


def arrow(job):
    dataset = datasets.concatenate_datasets(
        [
            datasets.Dataset.from_file(f"{job.mount}/{i}.arrow")
            for i in range(ARROW_FILES)
        ]
    )
    batches = data_loader(job, dataset, shuffle=True, collate_fn=tokenize)
    train(job, batches, job.batch / job.workers)


def decode(rows):
    return torch.stack([to_tensor(row["jpeg"]) for row in rows])


def parquet(job):
    dataset = datasets.load_dataset(
        "parquet",
        data_files="s3://data/*.parquet",
        storage_options={"endpoint_url": job.endpoint},
        cache_dir=job.scratch,
        split="train",
        streaming=True,
    )
    batches = data_loader(
        job, dataset, collate_fn=decode, prefetch_factor=BATCHES_IN_PARQUET
    )
    train(job, batches, 3 / BATCHES_IN_PARQUET / job.workers)
