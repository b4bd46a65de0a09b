"""Grain: a file for each sample, read by a pool of threads in the trainer's process."""

from pathlib import Path

import grain
import numpy as np

from .samples import decode, image_names, write_images
from .trainer import train

write = write_images


def files(job):
    paths = [Path(job.mount, name) for name in image_names(job)]
    shuffled = grain.MapDataset.source(paths).shuffle(seed=job.seed)
    images = shuffled.map(lambda path: np.array(decode(path.read_bytes())))
    options = grain.ReadOptions(job.workers, prefetch_buffer_size=4 * job.batch)
    batches = images.to_iter_dataset(options).batch(job.batch)
    # An open and a read for each sample.
    train(job, batches, 2 * job.batch / job.workers)
